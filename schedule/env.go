package schedule

import (
	"context"
	"encoding/json"
	"time"

	"github.com/ttlbridge/ttlbridge/config"
	"github.com/ttlbridge/ttlbridge/ledger"
)

// rememberedFor is how long a schedule that has left the environment can return with its pause, rhythm and past runs.
const rememberedFor = 24 * time.Hour

// retired is the stored form of such a schedule.
type retired struct {
	At         int64      `json:"at"`
	Definition definition `json:"definition"`
	Progress   []byte     `json:"progress"`
}

// adoptEnv makes the stored schedules of the environment equal to those in force.
func (s *Scheduler) adoptEnv(ctx context.Context) error {
	now, err := s.now(ctx)
	if err != nil {
		return err
	}
	var change ledger.Change
	remembered, err := s.remembered(ctx, now, &change)
	if err != nil {
		return err
	}
	wanted := map[string]bool{}
	for _, spec := range s.Env {
		wanted[spec.Name] = true
		old := s.agenda.byName[spec.Name]
		if old != nil && old.Source == SourceEnv && old.Spec == spec {
			continue
		}
		timing, err := spec.Check()
		if err != nil { // it comes from an instance of a later release
			s.Log.Error("a schedule does not run", "schedule", spec.Name, "error", err)
			continue
		}
		returns := old == nil && remembered[spec.Name] != nil
		if returns {
			old = remembered[spec.Name]
		}
		e := redefine(old, spec, timing, SourceEnv, now)
		if timing.Cron != nil && e.after(now) == never {
			s.Log.Warn("a schedule will never run: its last date has passed", "schedule", spec.Name)
		}
		if returns {
			e.resumeAfterAbsence(now)
			change.SetProgress(spec.Name, e.progress.encode())
			change.ForgetRetired(spec.Name)
		}
		change.Define(spec.Name, e.definition.encode())
		s.put(spec.Name, e)
	}
	for name, e := range s.agenda.byName {
		if e.Source == SourceEnv && !wanted[name] {
			change.Retire(name, e.retire(now))
			change.Define(name, "")
			s.put(name, nil)
		}
	}
	return s.commit(ctx, &change)
}

// remembered returns the retired schedules that may still return, and adds the removal of the others to change.
func (s *Scheduler) remembered(ctx context.Context, now int64, change *ledger.Change) (map[string]*entry, error) {
	stored, err := s.Term.RetiredSchedules(ctx)
	entries := map[string]*entry{}
	for name, text := range stored {
		if e := recall(name, text, now); e != nil {
			entries[name] = e
		} else if s.agenda.byName[name] == nil { // else this change may be about to retire it again
			change.ForgetRetired(name)
		}
	}
	return entries, err
}

// retire returns what is remembered of a schedule. Its payload comes back with it.
func (e *entry) retire(now int64) []byte {
	r := retired{At: now, Definition: e.definition, Progress: e.progress.encode()}
	r.Definition.Spec.Payload = ""
	encoded, _ := json.Marshal(r)
	return encoded
}

// recall returns nil for a schedule that was retired too long ago, or cannot be read.
func recall(name, text string, now int64) *entry {
	var r retired
	if json.Unmarshal([]byte(text), &r) != nil || now-r.At > rememberedFor.Milliseconds() {
		return nil
	}
	e, _ := decode(ledger.StoredSchedule{Name: name, Definition: r.Definition.encode(), Progress: string(r.Progress)})
	return e
}

// resumeAfterAbsence applies the policy for missed runs to those that fell due while no instance had the schedule.
func (e *entry) resumeAfterAbsence(now int64) {
	if planned := e.planned(); e.start(planned) < now {
		e.dropMissed(planned, now)
	}
}

// StoredEnv returns the stored schedules that come from the environment, in the order of their names.
func (s Store) StoredEnv(ctx context.Context) (specs []config.Schedule, err error) {
	err = s.eachDefinition(ctx, func(d definition) {
		if d.Source == SourceEnv {
			specs = append(specs, d.Spec)
		}
	})
	return specs, err
}

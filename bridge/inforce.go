package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ttlbridge/ttlbridge/ledger"
	"github.com/ttlbridge/ttlbridge/settings"
)

// natsTenure is how long the bridge's NATS stays that after the last instance which used it. Within that time
// a restarted instance gets the lease back from one that has been left running with another NATS.
const natsTenure = time.Minute

// follow acts on the instances that run, and on the settings in force.
func (b *bridge) follow(ctx context.Context, l *lease) error {
	running := l.roster.running()
	changed, err := l.agreement.update(ctx, l.state, running)
	if err != nil {
		return err
	}
	if l.writer != nil {
		l.writer.want(l.agreement.wanted)
	} else if changed {
		b.listening.tune(l.agreement.heard())
	}
	nats := l.state.NATS
	if anyUses(running, nats) {
		l.natsUsed = time.Now()
	} else if i := slices.IndexFunc(running, func(i ledger.Instance) bool { return !i.Legacy() }); i >= 0 {
		nats = running[i].NATS
	}
	if nats != l.nats {
		l.nats, l.natsChanged = nats, time.Now()
	}
	me := b.me(l)
	if l.roster.inDoubt(me) {
		return nil
	}
	stream := streamInForce(running, nats, b.cfg.Stream.Name)
	if l.stream != "" && l.stream != stream {
		b.log.Info("the settings in force have changed", "added", "stream "+stream, "removed", "stream "+l.stream)
	}
	l.stream = stream
	b.destination.require(needs{
		subjects: l.agreement.subjects, stream: stream, nats: nats,
		disputed: nats.Stream == "" && len(running) > 1 || slices.ContainsFunc(running, func(i ledger.Instance) bool {
			return !i.Legacy() && i.NATS != nats
		}),
	})
	b.logDisputes(l, running)
	return nil
}

// streamInForce returns the stream of the oldest instance that uses the bridge's NATS.
func streamInForce(running []ledger.Instance, nats ledger.NATS, own string) string {
	for _, instance := range running {
		if !instance.Legacy() && instance.NATS == nats {
			return instance.Stream
		}
	}
	return own
}

// logDisputes logs each disagreement once.
func (b *bridge) logDisputes(l *lease, running []ledger.Instance) {
	disputes := maps.Clone(l.agreement.disputes)
	for _, i := range running {
		if i.Legacy() {
			continue
		}
		if i.NATS == l.nats && i.Stream != l.stream {
			disputes[dispute{settings.Disagreement{Overruled: "stream " + i.Stream, InForce: "stream " + l.stream}, i.ID, i.Host}] = true
		}
		// A moment after the bridge's NATS has changed, the records still name the one before.
		if i.NATS != l.nats && i.Publishes && time.Since(l.natsChanged) > interruption {
			disputes[dispute{settings.Disagreement{Overruled: "another NATS", InForce: "the writer's NATS"}, i.ID, i.Host}] = true
		}
	}
	for d := range disputes {
		if !l.logged[d] {
			b.log.Warn("instances disagree; the oldest wins until it stops",
				"in_force", d.InForce, "overruled", d.Overruled, "of_instance", d.instance, "on_host", d.host, "this_instance", b.identity.ID)
		}
	}
	l.logged = disputes
}

// enforce records what the writer serves by now.
func (b *bridge) enforce(ctx context.Context, l *lease) error {
	serving, nats := l.writer.serving.Load(), b.natsToRecord(l)
	if serving == nil || serving.ID == l.state.Settings && l.state.Stores(serving.ID) && nats == l.state.NATS {
		return nil
	}
	err := l.term.Enforce(ctx, serving, nats)
	if err == nil || errors.Is(err, ledger.ErrLeaseLost) { // the next beat finds that out
		b.leaseNews.Raise()
		return nil
	}
	return err
}

// natsToRecord returns the bridge's NATS, which becomes the writer's only where there is no other claim.
func (b *bridge) natsToRecord(l *lease) ledger.NATS {
	recorded, own := l.state.NATS, b.destination.own()
	if b.destination.survey.Load() == nil { // its URL may lead nowhere
		return recorded
	}
	unnamed := recorded == ledger.NATS{}
	knownOnlyByURL := recorded.Stream == "" && recorded.Address == own.Address
	// A bare `ttlbridge` is more likely a mistake than a move to another NATS, however long it runs alone.
	abandoned := time.Since(l.natsUsed) > natsTenure && len(b.cfg.Subjects()) > 0
	if unnamed || knownOnlyByURL || abandoned {
		return own
	}
	return recorded
}

// unready returns why a key set now would not be safe, as far as the lease and the settings are concerned.
func (b *bridge) unready(l *lease, beatErr error) error {
	if beatErr != nil {
		return fmt.Errorf("cannot reach the ledger: %w", beatErr)
	}
	me, a := b.me(l), l.agreement
	// Standbys must listen for an addition too, or a takeover would lose its first timers.
	behind := slices.ContainsFunc(l.state.Instances, func(i ledger.Instance) bool { return !i.Legacy() && i.Follows != l.state.Settings })
	l.admitted = l.admitted || a.inForce.ID == a.wanted.ID && !behind && !l.roster.inDoubt(me)
	if !l.admitted || !a.served {
		return errors.New("waiting for this instance's routes, queues and schedules to come into force")
	}
	// Once ready, an instance without routes is not made unready by the routes of another.
	if b.listening.current.Load() == nil || l.wasReady && a.own.Routes.Len() == 0 {
		l.wasReady = true
		return nil
	}
	// A writer with a gap yields only to a standby that it knows to have none.
	if !me.Whole || !l.announced.Whole {
		return cmp.Or(b.listening.hearing(), errors.New("waiting for the writer to commit, or for its lease to run out"))
	}
	l.wasReady = true
	return nil
}

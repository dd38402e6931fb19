package recorder

import (
	"context"

	"github.com/ttlbridge/ttlbridge/ledger"
	"github.com/ttlbridge/ttlbridge/subscriber"
	"github.com/ttlbridge/ttlbridge/topology"
)

// passage is a run of events from one stream.
type passage struct {
	node    *topology.Node
	events  []subscriber.Event
	vouched int64 // up to this Seq, the node is known to have been a primary
}

// batch is what one commit applies: events in their order, then what the look found.
// Its memory serves one commit after another.
type batch struct {
	passages []passage
	places   []int // of each event's key

	keys   []string
	sheets []sheet // one for each key
	index  map[string]int
}

// sheet is a batch's work on one key.
type sheet struct {
	after                            ledger.Timer
	probe                            *probe
	heard, touched, spent, bodyFired bool
}

func (b *batch) reset() {
	clear(b.passages)
	clear(b.keys)
	clear(b.sheets)
	b.passages, b.places, b.keys, b.sheets = b.passages[:0], b.places[:0], b.keys[:0], b.sheets[:0]
	if len(b.index) < batchSize/10 { // clearing a map takes as long as it has ever been large
		b.index = map[string]int{}
	}
	clear(b.index)
}

func (b *batch) place(key string) int {
	i, ok := b.index[key]
	if !ok {
		i, b.index[key] = len(b.keys), len(b.keys)
		b.keys, b.sheets = append(b.keys, key), append(b.sheets, sheet{})
	}
	return i
}

func (b *batch) addEvents(p passage) {
	b.passages = append(b.passages, p)
	for i := range p.events {
		at := b.place(p.events[i].Key)
		b.places, b.sheets[at].heard = append(b.places, at), true
	}
}

func (b *batch) addLook(touched []string, readings map[string]*probe) {
	for _, key := range touched {
		at := b.place(key)
		b.sheets[at].touched = true
	}
	for key, p := range readings {
		at := b.place(key)
		b.sheets[at].probe = p
	}
}

// commit decides what the batch means for each key, and writes that together with the cursor.
func (r *Recorder) commit(ctx context.Context, w *world) error {
	b := &r.batch
	defer b.reset()
	before, err := r.Term.Load(ctx, b.keys, r.agenda.Memo, r.agenda.MayBeUnread)
	if err != nil {
		return err
	}
	for i, key := range b.keys {
		if b.sheets[i].spent = r.agenda.Memo.IsSpent(key, &before[i]); !b.sheets[i].spent {
			b.sheets[i].after = before[i]
		}
	}
	var change ledger.Change
	emit := func(i int, f ledger.Firing) {
		route, _ := r.Routes.Match(b.keys[i])
		f.Key, b.sheets[i].bodyFired = b.keys[i], b.sheets[i].bodyFired || f.Body == before[i].Body
		change.Fire(route.Subject, f)
	}
	r.applyEvents(w, emit)

	unrouted := 0
	for i, key := range b.keys {
		s := &b.sheets[i]
		t := &s.after
		if !s.heard && !r.IsTimer(key) {
			unrouted += w.abandon(t)
		} else if s.probe != nil {
			if f, fired := w.read(t, &s.probe.reading); fired {
				emit(i, f)
			} else if s.probe.asked && s.probe.presence == expiring {
				r.arrivals.note(s.probe.from.stream.Node, key, w.now)
			}
		}
		if s.touched {
			w.park(t, 0)
		} else if s.probe != nil && before[i].Hints&ledger.Parked != 0 {
			w.park(t, 1) // its own server's clock has not reached the deadline yet
		}
		if s.touched && !s.heard && !before[i].Recorded && !t.Recorded {
			change.Unlist(key)
		}
		if ends := !t.Recorded && !t.Unread; !r.agenda.LeaveSpent(&change, key, &before[i], s.spent, ends) {
			change.Update(key, &before[i], t, s.bodyFired)
		}
		if t.Unread {
			r.agenda.NoteUnread(key)
		}
	}
	r.agenda.EndSweep(&change)

	if err := r.Term.Advance(ctx, &change, &r.cursor); err != nil {
		return err
	}
	r.Committed(&change)
	r.Metrics.Unrouted.Add(float64(unrouted))
	return nil
}

func (r *Recorder) applyEvents(w *world, emit func(place int, f ledger.Firing)) {
	places := r.batch.places
	for _, p := range r.batch.passages {
		for i := range p.events {
			t, e := &r.batch.sheets[places[i]].after, &p.events[i]
			if w.migrating && e.Kind == subscriber.Expired && t.Due >= w.after && r.arrivals.elsewhere(p.node, e.Key) {
				t.Hints &^= ledger.DeadlineChanged // that happened on the target, and cannot explain an expiry here
			}
			if f, fired := w.hear(t, e, e.Seq > p.vouched); fired {
				emit(places[i], f)
			}
		}
		places = places[len(p.events):]
	}
}

package recorder

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// batchSize is the measure for the events, touches and reads of one commit, and so for how long it blocks Redis.
const batchSize = 1000

// migrationMemory is how long after an ASK redirection a slot is taken to be migrating.
const migrationMemory = 5 * time.Minute

// round looks at the keys that need it, and commits that and everything heard until then.
func (r *Recorder) round(ctx context.Context) error {
	streams := r.streams()
	l := r.newLook(streams)
	if r.mayBeStale() && len(l.visits) > 0 {
		keys, err := r.refresher.due(ctx, r.Term.Ledger, r.agenda.Upcoming())
		if err != nil {
			return err
		}
		l.read(keys)
	} else {
		r.refresher = refresher{}
	}
	overdue := r.agenda.Overdue() // the agenda moves on, so those that cannot be touched now are parked
	l.touch(overdue)
	if len(l.visits) > 0 || r.Subscriber == nil {
		for _, v := range l.visits {
			l.read(v.stream.Hinted(max(1, r.readLimit/len(l.visits))))
		}
		l.read(r.agenda.Unread()[:min(r.readLimit, len(r.agenda.Unread()))])
		l.read(r.scan.take())
	}
	l.run(ctx)
	if len(l.probes) > 0 {
		r.reads.Report(ctx, l.failure)
		r.denied = nil
		if redis.IsPermissionError(l.failure) {
			r.denied = l.failure
		}
	}
	// Asking for more long values than fit the budget only costs time.
	r.readLimit = min(2*r.readLimit, batchSize)
	if l.deferred > 0 {
		r.readLimit = min(max(8, len(l.probes)-l.deferred), batchSize)
	}

	reaches, w, err := r.locate(ctx, l, streams)
	if err != nil {
		return err
	}
	if len(reaches) == 0 && r.Subscriber != nil {
		return errDeaf
	}
	readings := l.readings()
	for _, reach := range reaches {
		if err := r.apply(ctx, reach, w); err != nil {
			return err
		}
	}
	r.batch.addLook(overdue, readings)
	if r.scan.settled() {
		r.cursor.Settled, r.cursor.Adopting = true, false
	}
	if err := r.commit(ctx, w); err != nil {
		return err
	}

	if r.scan.settled() {
		r.arrivals.keep(l.layout.Primaries)
	}
	r.scan.committed()
	for _, reach := range reaches {
		if reach.ended {
			r.Subscriber.Forget(reach.stream)
			continue
		}
		reach.stream.Seek(r.cursor.Positions[reach.stream.Node.ID])
		if w.wantsProof {
			reach.stream.Prove()
		}
	}
	r.unexplained = w.unexplained
	if w.lost > 0 {
		r.Metrics.EvictedUnread.Add(float64(w.lost))
		r.evictions.Do(func() {
			r.Log.Error("Redis evicted keys before their deadlines could be read; they will not fire", "keys", w.lost)
		})
	}
	return nil
}

// apply adds a stream's events to the batch and moves the cursor past them. It commits whenever the batch is full.
func (r *Recorder) apply(ctx context.Context, reach reach, w *world) error {
	stream := reach.stream
	id := stream.Node.ID
	moveTo := func(seq, notBefore, notAfter int64) {
		position := reach.mark.At(seq)
		position.NotBefore, position.NotAfter = notBefore, notAfter
		r.cursor.Positions[id] = position
	}
	for events := range stream.Events(0, reach.seq) {
		if len(r.batch.places)+len(events) > 2*batchSize {
			if err := r.commit(ctx, w); err != nil {
				return err
			}
			stream.Seek(r.cursor.Positions[id]) // frees the events
		}
		r.batch.addEvents(passage{stream.Node, events, stream.Vouched(), stream.Demoted(), reach.gap})
		last := &events[len(events)-1]
		moveTo(last.Seq, r.cursor.Positions[id].NotBefore, max(last.At, reach.mark.Time))
	}
	if !reach.ended {
		moveTo(reach.seq, reach.mark.Time, reach.mark.Time)
	}
	return nil
}

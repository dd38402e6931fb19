package recorder

import (
	"context"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ttlbridge/ttlbridge/ledger"
	"github.com/ttlbridge/ttlbridge/subscriber"
	"github.com/ttlbridge/ttlbridge/topology"
)

// batchSize is the measure for the events, touches and reads of one commit, and so for how long it blocks Redis.
const batchSize = 1000

// migrationMemory is how long after an ASK redirection a slot is taken to be migrating.
const migrationMemory = 5 * time.Minute

// reach is how far a round applies a stream.
type reach struct {
	stream *subscriber.Stream
	mark   *subscriber.Mark
	seq    int64
	ended  bool
}

// round looks at the keys that need it, and commits that and everything heard until then.
func (r *Recorder) round(ctx context.Context) error {
	streams := r.streams()
	l := r.newLook(streams)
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
		if r.denied = nil; redis.IsPermissionError(l.failure) {
			r.denied = l.failure
		}
	}
	// Asking for more long values than fit the budget only costs time.
	if r.readLimit = min(2*r.readLimit, batchSize); l.deferred > 0 {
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
		id := reach.stream.Node.ID
		for events := range reach.stream.Events(0, reach.seq) {
			if len(r.batch.places)+len(events) > 2*batchSize {
				if err := r.commit(ctx, w); err != nil {
					return err
				}
				reach.stream.Seek(r.cursor.Positions[id]) // frees the events
			}
			r.batch.addEvents(passage{reach.stream.Node, events, reach.stream.Vouched()})
			r.cursor.Positions[id] = reach.mark.At(events[len(events)-1].Seq)
		}
		r.cursor.Positions[id] = reach.mark.At(reach.seq)
	}
	r.batch.addLook(overdue, readings)
	r.cursor.Settled = r.cursor.Settled || r.scan.settled()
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
		if reach.stream.Seek(r.cursor.Positions[reach.stream.Node.ID]); w.wantsProof {
			reach.stream.Prove()
		}
	}
	if r.unexplained = w.unexplained; w.lost > 0 {
		r.Metrics.EvictedUnread.Add(float64(w.lost))
		r.evictions.Do(func() {
			r.Log.Error("Redis evicted keys before their deadlines could be read; they will not fire", "keys", w.lost)
		})
	}
	return nil
}

// locate finds the cursor in each stream, and returns how far to apply each and what the streams say of the world.
// A live stream that does not reach back to the cursor means a gap. Ended streams come first, as their events are older.
func (r *Recorder) locate(ctx context.Context, l *look, streams []*subscriber.Stream) ([]reach, *world, error) {
	w := &world{now: r.Term.Clock().Now(), before: math.MaxInt64, provenAt: math.MaxInt64, trusted: true}
	w.migrating = time.Since(r.lastAsk) < migrationMemory
	var reaches []reach
	gapEnd, cause := int64(0), ""
	gap := func(end int64, why string) { gapEnd, cause = max(gapEnd, end), why }
	for _, stream := range streams {
		positioned, health := stream.Positioned(), stream.Health()
		proofAge := time.Since(health.ProvenAt).Milliseconds() + 1
		found := stream.Seek(r.cursor.Positions[stream.Node.ID])
		i := slices.IndexFunc(l.visits, func(v *visit) bool { return v.stream == stream && !v.failed })
		if i < 0 && found {
			mark, seq := stream.Remainder()
			reaches = slices.Insert(reaches, 0, reach{stream, mark, seq, true})
			continue
		} else if i < 0 {
			r.Subscriber.Forget(stream)
			continue
		}
		v := l.visits[i]
		reaches = append(reaches, reach{stream, v.closed, v.closed.Seq, false})
		w.after, w.provenAt = max(w.after, v.closed.Time), min(w.provenAt, w.now-proofAge)
		w.trusted = w.trusted && health.HearsWrites
		if v.opened != nil {
			w.before = min(w.before, v.opened.Time)
		}
		if health.DoubtedAt > r.cursor.GapEnd {
			gap(health.DoubtedAt, "notifications were turned off")
		}
		if !found && positioned {
			gap(v.closed.Time, "the ledger went back in time")
		} else if !found {
			gap(health.Since, "no instance was listening to "+stream.Node.Addr)
		}
	}
	if w.after == 0 {
		w.after = w.now
	}
	if r.unexplained {
		gap(w.after, "a timer vanished without an event")
	}
	if cause != "" {
		if r.Outdone(ctx) {
			return nil, nil, ledger.ErrLeaseLost
		}
		r.openGap(gapEnd, cause)
	}
	maps.DeleteFunc(r.cursor.Positions, func(id string, _ topology.Position) bool {
		return r.Subscriber == nil || !slices.ContainsFunc(l.layout.Primaries, func(node *topology.Node) bool { return node.ID == id })
	})
	w.gapEnd, w.trusted = r.cursor.GapEnd, w.trusted && r.cursor.Settled
	return reaches, w, nil
}

// openGap notes a gap in the cursor, to be stored by the next commit, and starts the scan that settles it.
func (r *Recorder) openGap(end int64, cause string) {
	if r.cursor.Commits > 0 { // before the first commit there was nothing to miss
		r.cursor.Gaps++
		r.Metrics.Gaps.Inc()
		r.Log.Warn("a gap has ended; checking every timer", "cause", cause, "end", time.UnixMilli(end).UTC())
	}
	r.cursor.GapEnd, r.cursor.Settled, r.unexplained = max(r.cursor.GapEnd, end), false, false
	r.scan.restart(true)
}

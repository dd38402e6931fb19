package dispatch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/ttlbridge/ttlbridge/internal/loop"
	"github.com/ttlbridge/ttlbridge/ledger"
)

const (
	// A lane sends its next parcel before the last is acknowledged, so that JetStream never waits for Redis.
	// It stops well short of the window, which leaves room for other subjects even if its own answers never come.
	laneParcels, laneFirings, laneBytes = 6, windowFirings * 2 / 3, windowBytes / 2
	parcelFirings, parcelBytes          = 1200, 512 << 10

	minPause = 50 * time.Millisecond
	maxPause = 2 * time.Second
)

// lane publishes the firings of one subject, oldest first. While it is failing it sends one message
// at a time, so that plain subscribers are not flooded with retries.
type lane struct {
	*Dispatcher
	subject   string
	waiting   bool // the outbox may hold batches that are not under way
	underWay  []*ledger.Parcel
	load      ledger.Load // of those
	latest    *Flight     // of the last of those
	preparing bool

	failing bool
	failure error // the latest, until the lane has paused for it
	pause   time.Duration
	trouble *loop.Trouble
	noted   string // the error that the ledger has

	// What partly failed parcels have achieved, by firing. A retry then sends only the rest.
	// While there are any, every message gets an answer of its own.
	outcomes map[firingID]outcome
}

type firingID struct {
	id  uint64
	due int64
}

type outcome struct {
	stored bool
	cut    cut
}

func (l *lane) outcome(f *ledger.Firing) outcome { return l.outcomes[firingID{f.ID, f.Due}] }

// ready reports whether the lane wants a parcel now.
func (l *lane) ready() bool {
	room := len(l.underWay) < laneParcels && l.load.Firings < laneFirings && l.load.Bytes < laneBytes
	free := len(l.underWay) == 0 || room && !l.failing
	return l.waiting && free && !l.preparing && l.failure == nil && l.publisher.conn.IsConnected() && l.streams.Known(l.subject)
}

func (l *lane) order() ledger.Order {
	o := ledger.Order{Subject: l.subject, Most: ledger.Load{Firings: parcelFirings, Bytes: parcelBytes}}
	if l.failing {
		o.Most.Firings = 1
	}
	for _, parcel := range l.underWay {
		o.Taken.Add(parcel.Receipt)
	}
	return o
}

// send publishes what is not stored yet of a parcel.
func (l *lane) send(ctx context.Context, parcel ledger.Parcel) {
	if l.waiting = parcel.More; parcel.Receipt.Empty() {
		l.fail(parcel.Err)
		return
	}
	sending := make([]*ledger.Firing, 0, len(parcel.Firings))
	for i := range parcel.Firings {
		if f := &parcel.Firings[i]; !l.outcome(f).stored {
			sending = append(sending, f)
		}
	}
	probe, whole, w := l.failing, !l.failing || len(sending) <= 1, l.window
	if probe {
		sending, w = sending[:min(1, len(sending))], &window{publisher: l.publisher} // it may wait in vain, so it takes no room
	}
	flight := l.publisher.Send(l.subject, len(sending), len(l.outcomes) == 0, func(i int) *nats.Msg {
		return l.composer.compose(l.subject, sending[i], l.outcome(sending[i]).cut)
	})
	for i := range parcel.Firings {
		parcel.Firings[i].Body.Data = "" // long bodies must not outlive the window
	}
	load, ahead := ledger.Load{Firings: len(sending), Bytes: parcel.Bytes}, l.latest
	w.add(load)
	l.underWay, l.load, l.latest = append(l.underWay, &parcel), l.load.Plus(load), flight
	l.waiters.Go(func() {
		results := flight.Wait(ctx, ahead)
		l.post(func() {
			w.add(load.Negated())
			if l.load = l.load.Plus(load.Negated()); l.latest == flight {
				l.latest = nil
			}
			l.land(&parcel, sending, results, whole)
			if probe && l.failure == nil {
				l.mend(ctx)
			}
		})
	})
}

// land takes the answers to the messages sent of a parcel. whole says that no others were left to send.
func (l *lane) land(parcel *ledger.Parcel, sent []*ledger.Firing, results []error, whole bool) {
	l.underWay = slices.DeleteFunc(l.underWay, func(other *ledger.Parcel) bool { return other == parcel })
	l.count(sent, results)
	if whole && cmp.Or(results...) == nil {
		l.done.Add(parcel.Receipt)
		for i := 0; i < len(parcel.Firings) && len(l.outcomes) > 0; i++ {
			delete(l.outcomes, firingID{parcel.Firings[i].ID, parcel.Firings[i].Due})
		}
		return
	}
	l.waiting = true
	for i, result := range results {
		o := l.outcome(sent[i])
		switch {
		case result == nil:
			o.stored = true
		case errors.Is(result, errOneTooLarge): // the retry tells which
		case isTooLarge(result) && o.cut < cutKey:
			o.cut++
		default:
			l.fail(result)
		}
		l.outcomes[firingID{sent[i].ID, sent[i].Due}] = o
	}
}

// count updates the metrics for the messages that were stored.
func (l *lane) count(sent []*ledger.Firing, results []error) {
	now := l.term.Clock().Now()
	var byCause [ledger.CauseReplay + 1]int
	for i, f := range sent {
		if results[i] != nil {
			continue
		}
		byCause[f.Cause]++
		if f.Due > 0 { // a queue's score of 0 means "now", not 1970
			l.metrics.Lateness.Observe(float64(now-f.Due) / 1000)
		}
		if payload := l.outcome(f).cut.apply(f.Body).Payload; payload != ledger.Present {
			l.metrics.MissedPayloads.WithLabelValues(payload.String()).Inc()
		}
	}
	for cause, n := range byCause {
		if n > 0 {
			l.metrics.Firings.WithLabelValues(l.subject, ledger.Cause(cause).String()).Add(float64(n))
		}
	}
}

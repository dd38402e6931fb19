package bridge

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ttlbridge/ttlbridge/dispatch"
	"github.com/ttlbridge/ttlbridge/internal/loop"
	"github.com/ttlbridge/ttlbridge/ledger"
	"github.com/ttlbridge/ttlbridge/queue"
	"github.com/ttlbridge/ttlbridge/recorder"
	"github.com/ttlbridge/ttlbridge/schedule"
)

// unknownMaxPayload stands in for NATS's limit until a server has been reached. It is the most that NATS advises.
const unknownMaxPayload = 8 << 20

// writer is the work of one term: the sources of firings, and the dispatcher that they feed.
type writer struct {
	bridge                    *bridge
	dispatcher                *dispatch.Dispatcher
	scheduler                 *schedule.Scheduler
	stopSources, stopDispatch context.CancelFunc
	sources, dispatching      sync.WaitGroup
	lost                      atomic.Bool
}

func (b *bridge) startWriter(term *ledger.Term) *writer {
	b.metrics.LeaseHeld.Set(1)
	w := &writer{bridge: b, dispatcher: dispatch.New(term, b.publisher, b.streams, b.metrics, b.log)}
	var sourcesCtx, dispatchCtx context.Context
	sourcesCtx, w.stopSources = context.WithCancel(context.Background())
	dispatchCtx, w.stopDispatch = context.WithCancel(context.Background())
	w.dispatching.Go(func() { w.dispatcher.Run(dispatchCtx) })

	start := func(run func(context.Context) error) {
		w.sources.Go(func() {
			if errors.Is(run(sourcesCtx), ledger.ErrLeaseLost) {
				w.lost.Store(true)
				b.leaseNews.Raise()
			}
		})
	}
	start(b.newRecorder(term, w.dispatcher).Run)
	for _, q := range b.cfg.Queues {
		start((&queue.Runner{
			Queue: q, Poll: queue.PollInterval(len(b.cfg.Queues)), Term: term, Servers: b.servers, Committed: w.dispatcher.Announce, Log: b.log,
		}).Run)
	}
	w.scheduler = &schedule.Scheduler{
		Term: term, Env: b.cfg.Schedules, Started: b.identity.Started, Streams: b.streams,
		Committed: w.dispatcher.Announce, Metrics: b.metrics, Log: b.log, News: loop.NewSignal(),
		InForce: func(ctx context.Context) error {
			defer b.leaseNews.Raise()
			return term.Enforce(ctx, b.identity.Settings, b.cfg.Routes)
		},
	}
	start(w.scheduler.Run)
	w.sources.Go(func() { b.metrics.KeepHistory(sourcesCtx, term) })
	return w
}

func (b *bridge) newRecorder(term *ledger.Term, dispatcher *dispatch.Dispatcher) *recorder.Recorder {
	return &recorder.Recorder{
		Term: term, Servers: b.servers, Subscriber: b.subscriber,
		Routes: b.cfg.Routes, RoutesID: fingerprint(b.cfg.Routes.All()), IsTimer: b.isTimer,
		ScanInterval: b.cfg.BackstopInterval, Committed: dispatcher.Announce, Publishing: dispatcher.Busy, Metrics: b.metrics, Log: b.log,
		MaxPayload: func() int { return int(cmp.Or(b.nats.MaxPayload(), unknownMaxPayload)) },
		Problem:    func(err error) { b.health.set(func() { b.health.recording = err }) },
		Outdone: func(ctx context.Context) bool {
			state, err := term.State(ctx)
			return err == nil && outdone(b.me(), state.Instances)
		},
	}
}

// failed reports whether a source has found the term over.
func (w *writer) failed() bool { return w.lost.Load() }

// stop ends the sources first, so that all they have heard is in the outbox, and then gives the dispatcher
// a moment to empty it. What is left there goes out in the next term.
func (w *writer) stop(ctx context.Context) {
	w.stopSources()
	w.sources.Wait()
	w.drain(ctx, handoverDrain)
	w.stopDispatch()
	w.dispatching.Wait()
	w.bridge.metrics.LeaseHeld.Set(0)
	w.bridge.health.set(func() { w.bridge.health.recording = nil })
}

func (w *writer) drain(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	w.dispatcher.Drain(ctx)
}

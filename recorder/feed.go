package recorder

import (
	"context"
	"slices"
	"sync"

	"github.com/ttlbridge/ttlbridge/backstop"
	"github.com/ttlbridge/ttlbridge/internal/loop"
)

const (
	feedDepth = 4             // how many batches the scanner may be ahead
	feedKeys  = batchSize / 2 // for one round; recording them blocks Redis for under 2 ms
)

// feed runs the scanner beside the rounds, and gives each round some of its batches.
type feed struct {
	scanner *backstop.Scanner // nil without routes
	news    loop.Signal

	urgent  []string // to be read before any batch
	batches chan backstop.Batch
	cancel  context.CancelFunc
	running sync.WaitGroup

	held    backstop.Batch // for the next commit
	begun   *look          // of the held keys
	looking sync.WaitGroup
}

// restart drops the scan under way and begins another.
func (f *feed) restart(settle bool, urgent []string) {
	if f.cancel != nil {
		f.cancel()
	}
	ctx, cancel := context.WithCancel(context.Background())
	batches := make(chan backstop.Batch, feedDepth)
	f.urgent, f.batches, f.cancel = urgent, batches, cancel
	f.held, f.begun = backstop.Batch{}, nil
	if f.scanner == nil {
		return
	}
	f.running.Go(func() {
		f.scanner.Run(ctx, settle, func(b backstop.Batch) {
			select {
			case batches <- b:
				f.news.Raise()
			case <-ctx.Done():
			}
		})
	})
}

func (f *feed) stop() {
	if f.cancel != nil {
		f.cancel()
	}
	f.running.Wait()
	f.looking.Wait()
}

// begin takes the keys for the next round and starts to read them, so that Redis has work while this round decides.
func (f *feed) begin(ctx context.Context, newLook func() *look) {
	n := min(len(f.urgent), feedKeys)
	if f.held, f.urgent = (backstop.Batch{Keys: f.urgent[:n:n]}), f.urgent[n:]; n+len(f.batches) == 0 {
		return
	}
	for len(f.batches) > 0 && len(f.held.Keys) < feedKeys && !f.held.Settled {
		b := <-f.batches
		f.held = backstop.Batch{Keys: append(f.held.Keys, b.Keys...), Settled: b.Settled}
	}
	l, keys := newLook(), f.held.Keys
	f.looking.Go(func() {
		l.read(keys)
		l.run(ctx)
	})
	f.begun = l
	f.news.Raise()
}

// resume returns the look that was begun if it has the same primaries and streams as fresh,
// and otherwise fresh with the held keys to read.
func (f *feed) resume(fresh *look) *look {
	f.looking.Wait()
	l := f.begun
	if f.begun = nil; l == nil || l.layout != fresh.layout || !slices.Equal(l.streams, fresh.streams) {
		fresh.read(f.held.Keys)
		return fresh
	}
	l.nextStage()
	return l
}

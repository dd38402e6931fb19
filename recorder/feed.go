package recorder

import (
	"context"
	"slices"
	"sync"

	"github.com/ttlbridge/ttlbridge/backstop"
	"github.com/ttlbridge/ttlbridge/internal/loop"
)

// feedDepth is how many batches the scanner may be ahead.
const feedDepth = 4

// feed runs the scanner beside the rounds, and gives each round some of its batches.
type feed struct {
	scanner *backstop.Scanner // nil without routes
	news    loop.Signal

	batches chan backstop.Batch
	cancel  context.CancelFunc
	running sync.WaitGroup

	held    backstop.Batch // for the next commit
	begun   *look          // of the held keys
	looking sync.WaitGroup
}

// restart drops the scan under way and begins another, which hands over the urgent keys first.
func (f *feed) restart(settle bool, urgent []string) {
	if f.cancel != nil {
		f.cancel()
	}
	ctx, cancel := context.WithCancel(context.Background())
	batches := make(chan backstop.Batch, feedDepth)
	f.batches, f.held, f.begun, f.cancel = batches, backstop.Batch{}, nil, cancel
	if f.scanner == nil {
		return
	}
	f.running.Go(func() {
		found := func(b backstop.Batch) {
			select {
			case batches <- b:
				f.news.Raise()
			case <-ctx.Done():
			}
		}
		for keys := range slices.Chunk(urgent, batchSize/2) {
			found(backstop.Batch{Keys: keys})
		}
		f.scanner.Run(ctx, settle, found)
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
	if f.held = (backstop.Batch{}); len(f.batches) == 0 {
		return
	}
	for len(f.batches) > 0 && len(f.held.Keys) < batchSize/2 && !f.held.Settled {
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

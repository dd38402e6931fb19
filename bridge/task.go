package bridge

import (
	"context"
	"sync"
	"time"
)

// task is a goroutine that can be stopped by itself. A nil task is one that has stopped.
type task struct {
	cancel context.CancelFunc
	done   chan struct{}
}

// startTask starts run in group, which so can wait for it even where stopWithin has not.
func startTask(group *sync.WaitGroup, run func(context.Context)) *task {
	ctx, cancel := context.WithCancel(context.Background())
	t := &task{cancel, make(chan struct{})}
	group.Go(func() {
		defer close(t.done)
		run(ctx)
	})
	return t
}

func (t *task) stop() {
	if t != nil {
		t.cancel()
		<-t.done
	}
}

// stopWithin is stop, but returns after limit at the latest.
func (t *task) stopWithin(limit time.Duration) {
	if t == nil {
		return
	}
	t.cancel()
	select {
	case <-t.done:
	case <-time.After(limit):
	}
}

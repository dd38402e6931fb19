package dispatch

import (
	"sync"
	"sync/atomic"
	"time"
)

// The NATS client holds one lock while it writes to its socket or waits for a server's greeting. If the server
// has stopped reading, every call of the client blocks for seconds, whatever its context says.

const (
	// stopPatience is how long a goroutine that has been told to stop is waited for.
	stopPatience = 150 * time.Millisecond
	// hungAfter is far longer than it takes to write a full window to a server that reads.
	hungAfter = time.Second
)

// WaitUnlessHung waits for goroutines that use NATS and have been told to stop. One that is stuck in the client
// is left behind, and ends when the client gives up on the server or is closed.
func WaitUnlessHung(goroutines *sync.WaitGroup) {
	ended := make(chan struct{})
	go func() {
		goroutines.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(stopPatience):
	}
}

// callWatch tells others whether a goroutine is stuck in the client.
type callWatch struct {
	since atomic.Pointer[time.Time] // nil while it does something else
}

func (w *callWatch) begin() { w.since.Store(new(time.Now())) }

func (w *callWatch) end() { w.since.Store(nil) }

func (w *callWatch) hung() bool {
	since := w.since.Load()
	return since != nil && time.Since(*since) > hungAfter
}

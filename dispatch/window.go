package dispatch

import (
	"time"

	"github.com/ttlbridge/ttlbridge/ledger"
)

const (
	windowFirings = 8000 // NATS 2.11 drops what exceeds 10,000 waiting messages
	windowBytes   = 4 << 20
	// windowPatience is how long a full window may stand still. Its answers may never come, so a new one then takes its place.
	windowPatience = 50 * time.Millisecond
)

// window is what has been sent and awaits an answer, over all subjects. Its size bounds memory.
type window struct {
	used  ledger.Load
	moved time.Time
}

func (w *window) add(firings, bytes int) {
	w.used, w.moved = ledger.Load{Firings: w.used.Firings + firings, Bytes: w.used.Bytes + bytes}, time.Now()
}

func (w *window) room() ledger.Load {
	return ledger.Load{Firings: windowFirings - w.used.Firings, Bytes: windowBytes - w.used.Bytes}
}

func (w *window) full() bool { return w.room().Firings <= 0 || w.room().Bytes <= 0 }

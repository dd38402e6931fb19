package subscriber

import (
	"context"
	"maps"
	"math"
	"slices"
	"sync"

	"github.com/ttlbridge/ttlbridge/topology"
)

// maxTail bounds the bytes of a tail. With short keys that is over 10,000 events.
const maxTail = 256 << 10

// tail is the last that was heard from a primary of a cluster, committed or not.
//
// A replica that lagged still holds the keys that its primary expired last, and once promoted expires them again.
// Such an echo cannot be told from the expiry of a next life that was set in the gap. So the subscriber has
// the successor expire those keys before it listens there, and every expiry that is heard can fire.
type tail struct {
	mu     sync.Mutex
	count  int64
	buffer buffer
}

func (t *tail) add(event Event) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.count++
	event.Seq = t.count // a tail outlasts its streams
	for t.buffer.add(event); t.buffer.size > maxTail; {
		t.buffer.forget(t.buffer.packs[0].last)
	}
}

// expired returns the keys whose last event is an expiry.
func (t *tail) expired() []string {
	t.mu.Lock()
	defer t.mu.Unlock()
	keys := map[string]bool{}
	for after := t.buffer.floor; after < t.count; {
		for _, event := range t.buffer.between(after, math.MaxInt64) {
			if after, keys[event.Key] = event.Seq, true; event.Kind != Expired {
				delete(keys, event.Key)
			}
		}
	}
	return slices.Collect(maps.Keys(keys))
}

// silence makes node expire those of the keys that are overdue. If that fails, a key only fires once more.
func silence(ctx context.Context, node *topology.Node, keys []string) {
	pipe := node.Client.Pipeline()
	for _, key := range keys {
		pipe.Exists(ctx, key)
	}
	_, _ = pipe.Exec(ctx)
}

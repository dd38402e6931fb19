package subscriber

import (
	"context"
	"fmt"
	"iter"
	"strings"
	"sync"
	"time"

	"github.com/ttlbridge/ttlbridge/internal/loop"
	"github.com/ttlbridge/ttlbridge/topology"
)

// maxBuffered bounds the memory of events that the writer has not committed yet.
const maxBuffered = 64 << 20

// Stream is what one subscription to one primary has heard and the ledger does not hold yet.
// It has no holes: when its connection is lost it ends, and a new stream starts.
type Stream struct {
	Node *topology.Node

	sub                *Subscriber
	tail               *tail
	id                 string
	markChannel, ownCh string
	hurry              loop.Signal
	ended              context.Context
	end                context.CancelCauseFunc

	mu         sync.Mutex
	seq        int64 // notifications heard so far
	vouched    int64
	buffer     buffer
	marks      []heardMark
	markCount  int64
	awaited    map[string]chan int64
	positioned bool
	health     Health
	canary     canary
}

// Health is what is known of a stream's reliability. Numbers are Redis's milliseconds.
type Health struct {
	Since       int64     // every expiry from then on was heard, unless DoubtedAt is later
	DoubtedAt   int64     // when some instance last found flags missing and restored them
	ProvenAt    time.Time // when the last canary that was heard to expire was set
	HearsWrites bool      // whether that canary's writes were heard too
}

// Health returns the stream's reliability.
func (s *Stream) Health() Health {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.health
}

// Err returns why the stream has ended, or nil while it is live.
func (s *Stream) Err() error { return context.Cause(s.ended) }

// Events yields, a few at a time, the buffered events with a Seq above after and up to until.
// The caller must not change them.
func (s *Stream) Events(after, until int64) iter.Seq[[]Event] {
	return func(yield func([]Event) bool) {
		for {
			s.mu.Lock()
			events := s.buffer.between(after, until)
			s.mu.Unlock()
			if len(events) == 0 || !yield(events) {
				return
			}
			after = events[len(events)-1].Seq
		}
	}
}

// Hinted returns the keys of the hints among the latest events, looking at no more than limit.
func (s *Stream) Hinted(limit int) (keys []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, event := range s.buffer.newest(limit) {
		if event.Kind != Expired {
			keys = append(keys, event.Key)
		}
	}
	return keys
}

func (s *Stream) subscribe(ctx context.Context) (*wire, error) {
	channels := []string{s.markChannel, s.ownCh}
	for name := range kinds {
		channels = append(channels, s.sub.channelPrefix+name)
	}
	w, err := dial(ctx, s.Node.Client.Options(), channels)
	if err != nil {
		return nil, fmt.Errorf("subscribe: %w", err)
	}
	return w, nil
}

// receive fills the buffer until the stream ends.
func (s *Stream) receive(w *wire) {
	context.AfterFunc(s.ended, func() { _ = w.Close() }) // nothing else interrupts a read
	for s.Err() == nil {
		messages, err := w.next()
		if s.hear(messages); err != nil {
			s.end(fmt.Errorf("the subscription was lost: %w", err))
		}
	}
}

func (s *Stream) hear(messages []message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Err() != nil {
		return // the writer may be applying what an ended stream holds
	}
	now, news := s.Node.Clock.Now(), false
	for _, m := range messages {
		name, isEvent := strings.CutPrefix(m.channel, s.sub.channelPrefix)
		if !isEvent {
			s.heardMark(strings.Clone(m.payload))
		} else if s.seq++; s.sub.isTimer(m.payload) {
			s.heardEvent(m.payload, kinds[name], now)
			news = true
		} else if m.payload == s.canary.key {
			s.canary.heard = append(s.canary.heard, name)
		}
	}
	if news {
		s.sub.News.Raise()
	}
	if s.buffer.size > maxBuffered {
		s.end(fmt.Errorf("over %d MiB of events are waiting to be recorded", maxBuffered>>20))
	}
}

func (s *Stream) heardEvent(key string, kind Kind, now int64) {
	// SET with a TTL is two events. An event before the last mark may be in use, so it stays as it is.
	if n := len(s.buffer.latest); n > 0 && len(s.marks) > 0 {
		last := &s.buffer.latest[n-1]
		if (last.Kind|kind)&^(Value|Deadline) == 0 && last.Key == key && last.Seq > s.marks[len(s.marks)-1].seq {
			last.Kind |= kind
			last.Seq = s.seq
			return
		}
	}
	event := Event{Key: strings.Clone(key), Kind: kind, At: now, Seq: s.seq}
	if s.buffer.add(event); s.sub.servers.Layout().Cluster() {
		s.tail.add(event)
	}
}

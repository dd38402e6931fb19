// Package subscriber listens to the key events of every Redis primary.
//
// Each subscription fills a Stream. Every instance listens, and keeps the events that lie after the
// ledger's cursor: the writer to apply them, a standby to apply them should it take over.
// A canary key proves every second that a stream is alive and that Redis still sends what is needed.
package subscriber

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/ttlbridge/ttlbridge/internal/loop"
	"github.com/ttlbridge/ttlbridge/topology"
)

var (
	errStarting   = errors.New("not subscribed yet")
	errNotPrimary = errors.New("the server is no longer a primary")
)

// Subscriber keeps one live stream for each primary.
type Subscriber struct {
	// News is raised when there is something to commit.
	News loop.Signal

	servers       *topology.Servers
	name          string
	isTimer       func(key string) bool
	channelPrefix string
	log           *slog.Logger

	mu       sync.Mutex
	streams  []*Stream // oldest first, ended ones too
	problems map[*topology.Node]error
}

// New returns a subscriber that keeps the events of the keys that isTimer accepts.
func New(servers *topology.Servers, name string, isTimer func(key string) bool, log *slog.Logger) *Subscriber {
	return &Subscriber{
		News: loop.NewSignal(), servers: servers, name: name, isTimer: isTimer, log: log,
		channelPrefix: ChannelPrefix(servers.DB()), problems: map[*topology.Node]error{},
	}
}

// listener is what outlasts the streams of one primary.
type listener struct {
	stop context.CancelCauseFunc
	tail tail
}

// Run listens until ctx ends.
func (s *Subscriber) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	listeners := map[*topology.Node]*listener{}
	var pending echoes
	for ctx.Err() == nil {
		layout := s.servers.Layout()
		for node, l := range listeners {
			if !slices.Contains(layout.Primaries, node) {
				l.stop(errNotPrimary)
				delete(listeners, node)
			}
			if !layout.Serves(node) {
				pending = append(pending, l.tail.expired()...)
			}
		}
		for _, node := range layout.Primaries {
			if listeners[node] == nil {
				nodeCtx, stop := context.WithCancelCause(ctx)
				l := &listener{stop: stop}
				listeners[node] = l
				keys := pending.on(node, layout.Owner)
				running.Go(func() { s.listen(nodeCtx, node, &l.tail, keys) })
			}
		}
		pending = pending.on(nil, layout.Owner)
		select {
		case <-layout.Outdated:
		case <-ctx.Done():
		}
	}
}

// Streams returns the live streams, and before them the ended ones that may still hold uncommitted events.
func (s *Subscriber) Streams() []*Stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.streams)
}

// Forget drops an ended stream.
func (s *Subscriber) Forget(stream *Stream) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = slices.DeleteFunc(s.streams, func(other *Stream) bool { return other == stream })
}

// Follow is what a standby does with the cursor: it forgets the events that the writer has committed.
func (s *Subscriber) Follow(cursor map[string]topology.Position) {
	for _, stream := range s.Streams() {
		if ended := stream.Err() != nil; !stream.Seek(cursor[stream.Node.ID]) && ended {
			s.Forget(stream)
		}
	}
}

// Hearing returns an error unless every primary with slots is heard. It also reports whether they have
// all been heard since the cursor, so that this instance could write without a gap.
func (s *Subscriber) Hearing() (whole bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	layout := s.servers.Layout()
	whole = true
	for _, node := range layout.Primaries {
		i := slices.IndexFunc(s.streams, func(stream *Stream) bool { return stream.Node == node && stream.Err() == nil })
		if i >= 0 {
			whole = whole && s.streams[i].Positioned()
		} else if layout.Serves(node) {
			return false, fmt.Errorf("not hearing Redis at %s: %w", node.Addr, cmp.Or(s.problems[node], errStarting))
		}
	}
	return whole, nil
}

// listen runs one stream after another on node. keys are those that its predecessor expired last.
func (s *Subscriber) listen(ctx context.Context, node *topology.Node, t *tail, keys echoes) {
	trouble := loop.Trouble{Log: s.log.With("server", node.Addr), Failing: "not hearing Redis", Fixed: "hearing Redis again"}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.problems, node)
	}()
	for pause := time.Duration(0); loop.Sleep(ctx, pause); {
		pause = min(2*pause+10*time.Millisecond, CanaryInterval/2)
		keys = keys.silence(ctx, node)
		err := s.runStream(ctx, node, t, func() {
			trouble.Report(ctx, nil)
			pause, keys = 0, nil
		})
		trouble.Report(ctx, err)
		s.mu.Lock()
		s.problems[node] = err
		s.mu.Unlock()
		s.servers.Doubt()
		s.News.Raise()
	}
}

// runStream returns why the stream ended. Others see the stream only once a canary has proven it.
func (s *Subscriber) runStream(ctx context.Context, node *topology.Node, t *tail, proven func()) error {
	stream := &Stream{Node: node, sub: s, tail: t, id: rand.Text()[:12], awaited: map[string]chan int64{}, hurry: loop.NewSignal()}
	stream.markChannel = topology.OwnKey(s.name, "marks:"+node.ID)
	stream.ownCh = topology.OwnKey(s.name, "listener:"+stream.id)
	stream.ended, stream.end = context.WithCancelCause(ctx)

	var receiver sync.WaitGroup
	defer receiver.Wait()
	var w *wire
	_, err := node.Time(ctx) // events are stamped by the node's clock from the first on
	if err == nil {
		w, err = stream.subscribe(ctx)
	}
	if err == nil {
		receiver.Go(func() { stream.receive(w) })
		err = stream.check(ctx)
	}
	if err == nil {
		s.mu.Lock()
		s.streams = append(s.streams, stream)
		s.mu.Unlock()
		s.News.Raise()
		proven()
	}
	// The pause comes second: a proof counts only if it is clearly later than the round that asked for it.
	for err == nil && stream.hurry.Wait(stream.ended, CanaryInterval) && loop.Sleep(stream.ended, CanaryInterval/50) {
		err = stream.check(ctx)
	}
	stream.end(err)
	return stream.Err()
}

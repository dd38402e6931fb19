package dispatch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// ackTimeout is how long JetStream may stay silent before the unanswered messages are sent again.
	ackTimeout = 3 * time.Second
	// NATS looks up each new reply subject at length, which is a sixth of its work on a message.
	// So in a flight of at least crowd messages, sharedBy of them have the same.
	crowd, sharedBy = 256, 32
)

var (
	errUnanswered  = fmt.Errorf("JetStream has not acknowledged within %s", ackTimeout)
	errOneTooLarge = errors.New("this message or one beside it is too large")
)

// Flight is some messages to one subject that are under way.
type Flight struct {
	subject   string
	groupSize int
	landed    chan struct{}
	forget    func()
	silent    bool // it has been given up for lack of answers; set before it lands

	mu      sync.Mutex
	results []error // errUnanswered until the message's group is settled
	groups  []group
	open    int // groups
}

// group is the messages with one reply subject. They count as stored when one stream has named as many
// different places as there are messages: a new leader may repeat an answer, and a stream in another domain may answer too.
type group struct {
	missing int // answers; 0 once it is settled
	stream  uint64
	seqs    []uint64
}

func newFlight(subject string, count int, share bool) *Flight {
	f := &Flight{subject: subject, groupSize: 1, landed: make(chan struct{}), results: slices.Repeat([]error{errUnanswered}, count)}
	if share && count >= crowd {
		f.groupSize = sharedBy
	}
	f.open = (count + f.groupSize - 1) / f.groupSize
	f.groups = make([]group, 0, f.open)
	for seqs := range slices.Chunk(make([]uint64, count), f.groupSize) {
		f.groups = append(f.groups, group{missing: len(seqs), seqs: seqs[:0]})
	}
	if count == 0 {
		close(f.landed)
	}
	return f
}

// Wait returns each message's outcome: nil where JetStream has stored it, now or earlier.
// ahead, if not nil, is the subject's previous flight, which someone waits for. Until that has landed, no answer is overdue.
func (f *Flight) Wait(ctx context.Context, ahead *Flight) []error {
	defer f.forget()
	if ahead != nil {
		select {
		case <-f.landed:
		case <-ahead.landed:
			if ahead.silent {
				f.fail(errUnanswered)
			}
		}
	}
	for last := len(f.groups); ; {
		select {
		case <-f.landed:
			return f.results
		case <-ctx.Done():
		case <-time.After(ackTimeout):
		}
		f.mu.Lock()
		open := f.open
		f.mu.Unlock()
		if open == last || ctx.Err() != nil {
			f.fail(errUnanswered)
		}
		last = open
	}
}

// hear takes an answer to the reply subject of group i.
func (f *Flight) hear(i int, a answer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i >= len(f.groups) {
		return
	}
	switch g := &f.groups[i]; {
	case f.groupSize > 1 && a.err != nil && isTooLarge(a.err):
		f.settle(i, g.missing, errOneTooLarge)
	case a.err != nil:
		f.settle(i, g.missing, a.err)
	case g.missing > 0 && (len(g.seqs) == 0 || g.stream == a.stream && !slices.Contains(g.seqs, a.seq)):
		g.stream, g.seqs = a.stream, append(g.seqs, a.seq)
		f.settle(i, 1, nil)
	}
}

// withhold says that message i was not sent, and why.
func (f *Flight) withhold(i int, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.groups[i/f.groupSize].missing > 0 {
		f.results[i] = err
		f.settle(i/f.groupSize, 1, nil)
	}
}

// fail gives up on every message that is not settled.
func (f *Flight) fail(err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open > 0 {
		f.silent = errors.Is(err, errUnanswered)
	}
	for i := range f.groups {
		f.settle(i, f.groups[i].missing, err)
	}
}

// settle counts answers for group i. After the last, result is that of all its messages.
func (f *Flight) settle(i, answers int, result error) {
	g := &f.groups[i]
	if g.missing -= answers; g.missing > 0 || answers == 0 {
		return
	}
	results := f.results[i*f.groupSize:]
	for j, earlier := range results[:min(f.groupSize, len(results))] {
		if errors.Is(earlier, errUnanswered) {
			results[j] = result
		}
	}
	if f.open--; f.open == 0 {
		close(f.landed)
	}
}

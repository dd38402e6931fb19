package subscriber

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ttlbridge/ttlbridge/topology"
)

//go:embed mark.lua
var markScript string

const (
	// beatSuffix ends the marks that follow canaries. They make the writer commit, which moves the cursor
	// into the stream of a standby that has just started.
	beatSuffix = ".beat"
	// doubtNotice and a time, on the channel for marks, say that flags were missing until then.
	doubtNotice = "doubt "
	// maxMarks bounds the marks kept while no writer commits.
	maxMarks = 1 << 20
)

var errSilent = fmt.Errorf("the subscription has been silent for %s", topology.Timeout)

type heardMark struct {
	id  string
	seq int64 // the notifications before it
}

// Mark is a message that an instance sends through a primary to its own subscription. It shows where
// in the stream a command ran, and that nothing before it was lost.
type Mark struct {
	Seq  int64 // the notifications before it; set by Await
	Time int64 // Redis's milliseconds; set by Await

	id    string
	sent  time.Time
	cmd   *redis.Cmd
	heard chan int64
}

// At returns the position after the notification seq.
func (m *Mark) At(seq int64) topology.Position {
	return topology.Position{Mark: m.id, Offset: seq - m.Seq}
}

// Mark adds a mark to pipe, which must be a pipeline of the stream's node. Await must follow.
func (s *Stream) Mark(ctx context.Context, pipe redis.Pipeliner) *Mark { return s.mark(ctx, pipe, "") }

func (s *Stream) mark(ctx context.Context, pipe redis.Pipeliner, suffix string) *Mark {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.markCount++
	m := &Mark{id: s.id + "." + strconv.FormatInt(s.markCount, 36) + suffix, sent: time.Now(), heard: make(chan int64, 1)}
	s.awaited[m.id] = m.heard
	m.cmd = pipe.Eval(ctx, markScript, nil, s.markChannel, m.id, s.ownCh)
	return m
}

// Await waits until a mark, whose pipeline has run, is heard. A mark that fails ends the stream.
func (s *Stream) Await(m *Mark) error {
	micros, err := m.cmd.Int64()
	if redis.IsReadOnlyError(err) {
		err = errors.New("the server has become a replica")
	}
	if err != nil {
		s.end(err)
		return s.Err()
	}
	s.Node.Clock.Observe(m.sent, micros)
	m.Time = micros / 1000
	// A long backlog is not silence: the wait goes on as long as notifications arrive.
	for last := int64(-1); ; {
		select {
		case m.Seq = <-m.heard:
			return nil
		case <-s.ended.Done():
			return s.Err()
		case <-time.After(topology.Timeout / 2):
		}
		s.mu.Lock()
		if s.seq == last {
			s.end(errSilent)
		}
		last = s.seq
		s.mu.Unlock()
	}
}

// Remainder returns the mark that Seek last found, and the number of notifications heard.
// A later mark would not do for an ended stream: it may have been relayed from a new primary, and hide the gap.
func (s *Stream) Remainder() (*Mark, int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &Mark{id: s.marks[0].id, Seq: s.marks[0].seq}, s.seq
}

// Vouched returns how many notifications lie before the last of this stream's own marks, which only a primary sends.
func (s *Stream) Vouched() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.vouched
}

// Seek forgets what lies before p, and reports whether the stream has everything after it.
func (s *Stream) Seek(p topology.Position) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.marks, func(m heardMark) bool { return m.id == p.Mark })
	if i < 0 || s.marks[i].seq+p.Offset < 0 {
		return false
	}
	s.buffer.forget(s.marks[i].seq + p.Offset)
	s.marks, s.positioned = s.marks[i:], true
	return true
}

// Positioned reports whether Seek has ever succeeded.
func (s *Stream) Positioned() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.positioned
}

func (s *Stream) heardMark(id string) {
	if at, ok := strings.CutPrefix(id, doubtNotice); ok {
		s.health.DoubtedAt, _ = strconv.ParseInt(at, 10, 64)
		s.sub.News.Raise()
		return
	}
	if len(s.marks) == maxMarks {
		s.end(errors.New("no instance commits what it hears"))
	}
	s.marks = append(s.marks, heardMark{id, s.seq})
	if heard, ok := s.awaited[id]; ok {
		heard <- s.seq
		s.vouched = s.seq
		delete(s.awaited, id)
	}
	if strings.HasSuffix(id, beatSuffix) {
		s.sub.News.Raise()
	}
}

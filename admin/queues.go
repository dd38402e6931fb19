package admin

import (
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/ttlbridge/ttlbridge/config"
	"github.com/ttlbridge/ttlbridge/queue"
)

// Queue is a delay queue and its depth.
type Queue struct {
	config.Queue
	Depth   int64     `json:"depth"`
	NextDue time.Time `json:"next_due,omitzero"`
	Error   string    `json:"error,omitempty"`
}

// Queues reads the queues in force.
func (s *Service) Queues(ctx context.Context) []Queue {
	inForce := s.queues(ctx)
	pipe := s.Servers.Client().Pipeline()
	type answers struct {
		depth  *redis.IntCmd
		firsts [2]*redis.ZSliceCmd // in seconds and in milliseconds
	}
	all := make([]answers, len(inForce))
	for i, q := range inForce {
		all[i].depth = pipe.ZCard(ctx, q.Key)
		for j, from := range []string{"-inf", strconv.Itoa(queue.MillisFrom)} {
			all[i].firsts[j] = pipe.ZRangeArgsWithScores(ctx, redis.ZRangeArgs{Key: q.Key, Start: from, Stop: "+inf", ByScore: true, Count: 1})
		}
	}
	_, _ = pipe.Exec(ctx) // each queue shows its own error
	queues := make([]Queue, len(all))
	for i, a := range all {
		q := &queues[i]
		q.Queue, q.Depth = inForce[i], a.depth.Val()
		if err := queue.Explain(a.depth.Err()); err != nil {
			q.Error = err.Error()
		}
		for _, first := range slices.Concat(a.firsts[0].Val(), a.firsts[1].Val()) {
			if due := instant(queue.Due(first.Score)); q.NextDue.IsZero() || due.Before(q.NextDue) {
				q.NextDue = due
			}
		}
	}
	return queues
}

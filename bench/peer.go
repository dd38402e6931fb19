package main

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// streamName is ttlbridge's default, and the other peers use it too.
const streamName = "TTLBRIDGE"

// A peer is one way to get a message at a deadline.
type peer struct {
	name  string
	start func(context.Context, *rig) (driver, error)
}

// A driver is a running peer.
type driver struct {
	// set returns once the peer has accepted the timers.
	set func(context.Context, []timer) error
	// recorded counts pending timers, for a peer that learns of them only after set.
	recorded func(context.Context) (int64, error)
	// storedUnder matches the fired messages in the stream, for a peer that stores them.
	storedUnder string
	// giveUpAfter ends the wait for a flow, for a peer that promises no bound on lateness.
	giveUpAfter time.Duration
	// instance is set for ttlbridge.
	instance *instance
}

var (
	bridge      = peer{"ttlbridge", func(ctx context.Context, r *rig) (driver, error) { return startBridge(ctx, r) }}
	schedules   = peer{"nats", startSchedules}
	bullMQ      = peer{"bullmq", startTunedBullMQ}
	stockBullMQ = peer{"stock-bullmq", startBullMQ}
	textbook    = peer{"textbook", startTextbook}
	limit       = peer{"limit", startLimit}

	peers = []peer{bridge, schedules, bullMQ, stockBullMQ, textbook, limit}
)

// setKeys sets each timer as a Redis key with a deadline.
func (r *rig) setKeys(ctx context.Context, timers []timer) error {
	return r.pipeline(ctx, len(timers), func(i int) []any {
		return []any{"set", timers[i].key, timers[i].payload, "pxat", timers[i].due.UnixMilli()}
	})
}

// pipeline sends count commands in one round trip.
func (r *rig) pipeline(ctx context.Context, count int, command func(i int) []any) error {
	_, err := r.redis.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for i := range count {
			pipe.Do(ctx, command(i)...)
		}
		return nil
	})
	return err
}

package recorder

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ttlbridge/ttlbridge/config"
	"github.com/ttlbridge/ttlbridge/internal/testkit"
	"github.com/ttlbridge/ttlbridge/subscriber"
	"github.com/ttlbridge/ttlbridge/topology"
)

func TestAnEarlyReadCountsOnlyIfItsKeyHasNotChangedSince(t *testing.T) {
	server, ctx := testkit.StartRedis(t), t.Context()
	cfg, err := config.ParseRedisURL(server.URL())
	require.NoError(t, err)
	servers, err := topology.Connect(ctx, cfg)
	require.NoError(t, err)
	t.Cleanup(servers.Close)
	r := &Recorder{Servers: servers, IsTimer: func(key string) bool { return !topology.IsOwnKey("test", key) }}
	r.Subscriber = subscriber.New(servers, "test", r.IsTimer, slog.New(slog.DiscardHandler))
	go r.Subscriber.Run(ctx)
	testkit.Eventually(t, func() bool { return len(r.streams()) == 1 }, "a stream")

	keys := []string{"same", "changed", "changed and read again"}
	for _, key := range keys {
		server.Do("SET", key, "old", "EX", 3600)
	}
	l := r.newLook()
	l.read(keys)
	l.run(ctx)
	for _, key := range keys[1:] {
		server.Do("SET", key, "new", "KEEPTTL")
	}
	l.nextStage()
	l.read(keys[2:])
	l.run(ctx)

	values := map[string]string{}
	for key, p := range l.readings() {
		values[key] = p.value
	}
	assert.Equal(t, map[string]string{"same": "old", "changed and read again": "new"}, values)
}

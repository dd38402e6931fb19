package testkit

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Redis is a Redis server. It saves nothing unless its arguments or a SAVE say so.
type Redis struct {
	*Process
	// Addr is Host and Port together.
	Addr, Host, Port string
	// Client talks to database 0, and goes on working after a restart.
	Client *redis.Client
}

// StartRedis starts a server with extra arguments, such as "--appendonly", "yes".
func StartRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	r := NewRedis(t, args...)
	r.Start()
	return r
}

// NewRedis is StartRedis without the start.
func NewRedis(t testing.TB, args ...string) *Redis {
	t.Helper()
	// Redis would otherwise keep a new replica waiting for five seconds.
	return newRedis(t, "Redis", nil, append([]string{"--save", "", "--repl-diskless-sync-delay", "0"}, args...))
}

// newRedis puts first before all other arguments, which is where a configuration file has to be.
func newRedis(t testing.TB, kind string, first, args []string) *Redis {
	t.Helper()
	r := &Redis{Addr: FreeAddr(t)}
	host, port, err := net.SplitHostPort(r.Addr)
	require.NoError(t, err)
	r.Host, r.Port = host, port
	program := cmp.Or(os.Getenv("TEST_REDIS_SERVER"), "redis-server")
	argv := slices.Concat([]string{program}, first, []string{"--bind", host, "--port", port, "--dir", t.TempDir()}, args)
	r.Process = newProcess(t, kind+" at "+r.Addr, nil, argv...)
	r.Client = r.DB(0)
	return r
}

// Start runs the server, always on the same port and data, and waits until it has loaded them.
func (r *Redis) Start() {
	r.t.Helper()
	const ready = "Ready to accept connections"
	before := r.LogCount(ready)
	r.start()
	r.await(func() bool { return r.LogCount(ready) > before }, "accept connections")
}

// URL returns the server's address as TTLBRIDGE_REDIS_URL takes it.
func (r *Redis) URL() string { return "redis://" + r.Addr }

// DB returns a new client for database n.
func (r *Redis) DB(n int) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: r.Addr, DB: n, ReadTimeout: Patience})
	r.t.Cleanup(func() { _ = client.Close() })
	return client
}

// Do runs a command that must succeed, and returns its reply.
func (r *Redis) Do(args ...any) any {
	r.t.Helper()
	reply, err := r.Client.Do(context.Background(), args...).Result()
	if err != redis.Nil { //nolint:errorlint // go-redis never wraps it.
		require.NoError(r.t, err, "%.80q", args)
	}
	return reply
}

// Atomically runs commands in one transaction, so that nobody can read between them.
func (r *Redis) Atomically(commands ...[]any) {
	r.t.Helper()
	pipe := r.Client.TxPipeline()
	for _, args := range commands {
		pipe.Do(r.t.Context(), args...)
	}
	_, err := pipe.Exec(r.t.Context())
	require.NoError(r.t, err)
}

// Now returns the server's time, cut to the milliseconds in which it keeps deadlines.
func (r *Redis) Now() time.Time {
	r.t.Helper()
	now, err := r.Client.Time(r.t.Context()).Result()
	require.NoError(r.t, err)
	return now.Truncate(time.Millisecond).UTC()
}

// WaitPast waits until the server's clock has passed when.
func (r *Redis) WaitPast(when time.Time) {
	r.t.Helper()
	Eventually(r.t, func() bool { return r.Now().After(when) }, "the time to pass %s", when)
}

// Flags returns notify-keyspace-events, with A spelt out.
func (r *Redis) Flags() string {
	r.t.Helper()
	const setting = "notify-keyspace-events"
	values, err := r.Client.ConfigGet(r.t.Context(), setting).Result()
	require.NoError(r.t, err)
	return strings.ReplaceAll(values[setting], "A", "g$lshzxetd")
}

// IsPrimary reports whether the server runs and says that it is a primary.
func (r *Redis) IsPrimary() bool { return r.says("role:master", "INFO", "replication") }

// WaitPrimary waits until the server has been promoted.
func (r *Redis) WaitPrimary() {
	r.t.Helper()
	Eventually(r.t, r.IsPrimary, "%s to become a primary", r.name)
}

// Follow makes the server a replica, and waits until it has the primary's data.
func (r *Redis) Follow(primary *Redis) {
	r.t.Helper()
	r.Do("REPLICAOF", primary.Host, primary.Port)
	r.WaitInSync(primary)
}

// WaitInSync waits until the server is a replica of primary and has all that was written there so far.
func (r *Redis) WaitInSync(primary *Redis) {
	r.t.Helper()
	var written int64
	Eventually(r.t, func() bool {
		theirs, _ := primary.Client.Do(r.t.Context(), "ROLE").Slice()
		mine, _ := r.Client.Do(r.t.Context(), "ROLE").Slice()
		if len(theirs) != 3 || len(mine) != 5 || fmt.Sprint(mine[2]) != primary.Port || mine[3] != "connected" {
			return false
		}
		offset, _ := theirs[1].(int64)
		written = cmp.Or(written, offset)
		received, _ := mine[4].(int64)
		return received >= written && primary.says("port="+r.Port+",state=online", "INFO", "replication")
	}, "%s to catch up with %s", r.name, primary.name)
}

// HandOver swaps roles with a replica by FAILOVER, which closes no client's connection.
func (r *Redis) HandOver(replica *Redis) {
	r.t.Helper()
	replica.WaitInSync(r)
	r.Do("FAILOVER", "TO", replica.Host, replica.Port)
	r.WaitInSync(replica)
}

// says reports whether the server runs, answers soon, and has text in its reply to a command.
func (r *Redis) says(text string, command ...any) bool {
	return strings.Contains(r.ask(command...), text)
}

// ask returns the reply to a command as text, or nothing if the server is down or frozen.
func (r *Redis) ask(command ...any) string {
	if !r.Running() {
		return ""
	}
	reply, err := r.Client.WithTimeout(2*time.Second).Do(r.t.Context(), command...).Result()
	if err != nil {
		return ""
	}
	return fmt.Sprint(reply)
}

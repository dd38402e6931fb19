package testkit

import (
	"os"
	"path/filepath"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// These keep a Redis from working while its connections stay open. Each returns what ends that, or waits for its end.

// Sleep blocks the server for d by DEBUG SLEEP. It needs the arguments "--enable-debug-command", "local".
func (r *Redis) Sleep(d time.Duration) (wait func()) {
	woke := r.inBackground("DEBUG", "SLEEP", d.Seconds())
	return func() {
		r.t.Helper()
		require.NoError(r.t, <-woke)
	}
}

// Busy runs an endless script, and waits until the server answers BUSY.
func (r *Redis) Busy() (end func()) {
	r.t.Helper()
	r.Do("CONFIG", "SET", "busy-reply-threshold", 200)
	killed := r.inBackground("EVAL", "while true do end", 0)
	r.waitRefusal("BUSY")
	return func() {
		r.t.Helper()
		r.Do("SCRIPT", "KILL")
		require.ErrorContains(r.t, <-killed, "killed")
		r.Do("CONFIG", "SET", "busy-reply-threshold", 5000)
	}
}

// PauseWrites holds back every command that may write, and every expiry, by CLIENT PAUSE WRITE.
func (r *Redis) PauseWrites() (end func()) {
	r.t.Helper()
	r.Do("CLIENT", "PAUSE", Patience.Milliseconds(), "WRITE")
	return func() { r.Do("CLIENT", "UNPAUSE") }
}

// LackReplicas has the server refuse writes with NOREPLICAS.
func (r *Redis) LackReplicas() (end func()) {
	r.t.Helper()
	r.Do("CONFIG", "SET", "min-replicas-to-write", 99)
	return func() { r.Do("CONFIG", "SET", "min-replicas-to-write", 0) }
}

// FailSnapshots has the server refuse writes with MISCONF. It loses its snapshot, if it has one.
func (r *Redis) FailSnapshots() (end func()) {
	r.t.Helper()
	config, err := r.Client.ConfigGet(r.t.Context(), "dir").Result()
	require.NoError(r.t, err)
	// Not even root can rename a file to the name of a directory.
	snapshot := filepath.Join(config["dir"], "dump.rdb")
	require.NoError(r.t, os.RemoveAll(snapshot))
	require.NoError(r.t, os.Mkdir(snapshot, 0o750))
	r.Do("CONFIG", "SET", "save", "86400 1")
	if !r.says("rdb_last_bgsave_status:err", "INFO", "persistence") {
		r.Do("BGSAVE", "SCHEDULE")
	}
	r.waitRefusal("MISCONF")
	return func() {
		r.t.Helper()
		r.Do("CONFIG", "SET", "save", "")
		require.NoError(r.t, os.Remove(snapshot))
	}
}

// inBackground sends a command once, and delivers its error when it has ended.
func (r *Redis) inBackground(command ...any) <-chan error {
	ended := make(chan error, 1)
	client := redis.NewClient(&redis.Options{Addr: r.Addr, MaxRetries: -1, ReadTimeout: Patience})
	go func() {
		defer func() { _ = client.Close() }()
		ended <- client.Do(r.t.Context(), command...).Err()
	}()
	return ended
}

func (r *Redis) waitRefusal(prefix string) {
	r.t.Helper()
	Eventually(r.t, func() bool {
		return redis.HasErrorPrefix(r.Client.Ping(r.t.Context()).Err(), prefix)
	}, "%s to answer %s", r.name, prefix)
}

package testkit

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const masterName = "timers"

// Sentinel is a primary and a replica, watched by three Sentinels that fail over after a second's silence.
type Sentinel struct {
	// Nodes are the two data servers. One that is started again becomes the other's replica.
	Nodes     []*Redis
	Sentinels []*Redis
	// Client follows the primary.
	Client *redis.Client

	t testing.TB
}

// StartSentinel starts the servers, the data servers with extra arguments, and waits until they could fail over.
func StartSentinel(t testing.TB, args ...string) *Sentinel {
	t.Helper()
	primary, replica := StartRedis(t, args...), StartRedis(t, args...)
	replica.Follow(primary)
	s := &Sentinel{t: t, Nodes: []*Redis{primary, replica}}
	config := fmt.Sprintf("sentinel monitor %[1]s %[2]s %[3]s 2\nsentinel down-after-milliseconds %[1]s 1000\n"+
		"sentinel failover-timeout %[1]s 2000\n", masterName, primary.Host, primary.Port)
	var addrs []string
	for range 3 {
		file := filepath.Join(t.TempDir(), "sentinel.conf")
		require.NoError(t, os.WriteFile(file, []byte(config), 0o600))
		sentinel := newRedis(t, "Sentinel", []string{file, "--sentinel"}, nil)
		sentinel.start()
		sentinel.WaitLog("+monitor")
		// By default they ask and tell at intervals of seconds, and stand still for 30 s after a stall.
		sentinel.Do("SENTINEL", "DEBUG", "INFO-PERIOD", 200, "PING-PERIOD", 200, "ASK-PERIOD", 200,
			"PUBLISH-PERIOD", 300, "TILT-PERIOD", 500)
		s.Sentinels, addrs = append(s.Sentinels, sentinel), append(addrs, sentinel.Addr)
	}
	s.Client = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: masterName, SentinelAddrs: addrs, ReadTimeout: Patience})
	t.Cleanup(func() { _ = s.Client.Close() })
	s.WaitHealthy()
	return s
}

// URL names the Sentinels as TTLBRIDGE_REDIS_URL takes them.
func (s *Sentinel) URL() string {
	url := s.Sentinels[0].URL() + "?master_name=" + masterName
	for _, other := range s.Sentinels[1:] {
		url += "&addr=" + other.Addr
	}
	return url
}

// Primary waits until the running Sentinels agree on a primary that runs and knows its role, and returns it.
func (s *Sentinel) Primary() (primary *Redis) {
	s.t.Helper()
	Eventually(s.t, func() bool {
		for _, primary = range s.Nodes {
			if allSay(s.Sentinels, primary.Port, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", masterName) && primary.IsPrimary() {
				return true
			}
		}
		return false
	}, "the Sentinels to agree on a primary")
	return primary
}

// Replica returns the data server that is not the primary. It may be down.
func (s *Sentinel) Replica() *Redis {
	s.t.Helper()
	return s.Nodes[1-slices.Index(s.Nodes, s.Primary())]
}

// WaitHealthy waits until the replica has all that was written so far, and the Sentinels could promote it.
func (s *Sentinel) WaitHealthy() {
	s.t.Helper()
	s.Replica().WaitInSync(s.Primary())
	Eventually(s.t, func() bool {
		return allSay(s.Sentinels, "status=ok", "INFO", "sentinel") && allSay(s.Sentinels, "slaves=1,sentinels=3", "INFO", "sentinel") &&
			allSay(s.Sentinels, "master-link-status:ok", "SENTINEL", "REPLICAS", masterName) &&
			allSay(s.Sentinels, "flags:slave ", "SENTINEL", "REPLICAS", masterName)
	}, "the Sentinels to know each other and the replica")
}

// Failover has a Sentinel promote the replica, and waits until the old primary follows it.
// What the old primary takes in the meantime is lost.
func (s *Sentinel) Failover() {
	s.t.Helper()
	s.WaitHealthy()
	old, next := s.Primary(), s.Replica()
	Eventually(s.t, func() bool {
		return slices.ContainsFunc(s.Sentinels, func(sentinel *Redis) bool { return sentinel.says("OK", "SENTINEL", "FAILOVER", masterName) })
	}, "a Sentinel to start the failover")
	old.WaitInSync(next)
	s.WaitHealthy()
}

// allSay reports whether each of the servers that run has text in its reply to a command.
func allSay(servers []*Redis, text string, command ...any) bool {
	return !slices.ContainsFunc(servers, func(r *Redis) bool { return r.Running() && !strings.Contains(r.ask(command...), text) })
}

// SuspendFailover has the Sentinels wait out any stall of the primary, until resume is called.
func (s *Sentinel) SuspendFailover() (resume func()) {
	s.t.Helper()
	downAfter := func(ms int64) {
		for _, sentinel := range s.Sentinels {
			sentinel.Do("SENTINEL", "SET", masterName, "down-after-milliseconds", ms)
		}
	}
	downAfter(Patience.Milliseconds())
	return func() {
		// A Sentinel that has yet to get an answer would count the stall after all.
		Eventually(s.t, func() bool {
			return allSay(s.Sentinels, "last-ping-sent:0 ", "SENTINEL", "MASTER", masterName)
		}, "the Sentinels to hear the primary")
		downAfter(1000)
	}
}

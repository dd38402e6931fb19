package deploy_test

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ttlbridge/ttlbridge/internal/loop"
	"github.com/ttlbridge/ttlbridge/internal/testkit"
)

const (
	first   = "ttlbridge.service"
	standby = "ttlbridge-standby.service"
	renewal = "ttlbridge-renew-standby.service"

	settingsFile = "/etc/ttlbridge/ttlbridge.env"
	standbyFile  = "/etc/ttlbridge/standby.env"
)

// site is a host with its servers. Some settings are in ttlbridge.env, and some in a drop-in.
type site struct {
	*host
	redis  *testkit.Redis
	nats   *testkit.NATS
	stream *testkit.Stream
	addr   string
}

func newSite(t *testing.T) *site {
	s := &site{host: newHost(t), redis: testkit.StartRedis(t), nats: testkit.StartNATS(t), addr: testkit.FreeAddr(t)}
	s.stream = s.nats.ReadStream("TTLBRIDGE")
	s.configure()
	s.write(standbyFile, "TTLBRIDGE_HTTP_ADDR="+testkit.FreeAddr(t))
	s.write("/etc/ttlbridge/more.env", "TTLBRIDGE_HTTP_ADDR="+s.addr)
	s.write("/etc/systemd/system/ttlbridge.service.d/override.conf",
		"[Service]\nEnvironment=TTLBRIDGE_NATS_URL="+s.nats.URL()+"\nEnvironmentFile=/etc/ttlbridge/more.env\n")
	return s
}

func (s *site) configure(changes ...string) {
	settings := []string{"TTLBRIDGE_ROUTES='t:=timers.old'", "TTLBRIDGE_REDIS_URL=" + s.redis.URL(), "TTLBRIDGE_HTTP_ADDR=" + s.addr}
	s.write(settingsFile, strings.Join(append(settings, changes...), "\n"))
}

// install does what dpkg does, over the given earlier version if any. It returns what was printed.
func (h *host) install(earlier string) string {
	h.t.Helper()
	for _, file := range find(h.t, regexp.MustCompile(`src: deploy/(\S+), dst: (/usr/\S+),`), "deb/nfpm.yaml") {
		h.write(file[2], readFile(h.t, file[1]))
	}
	return h.run(0, "deb/postinst", "configure", earlier)
}

// awaitSettled waits until both instances are ready, and nothing more is going to be restarted.
func (s *site) awaitSettled() {
	s.t.Helper()
	s.await(func() bool {
		return s.running[renewal] == nil && s.property(first, "StatusText") == "ready" && s.property(standby, "StatusText") == "ready"
	}, "both instances to be ready")
}

// setTimers keeps setting timers so short that the least gap would lose some. check stops that, and requires them all.
func (s *site) setTimers() (check func()) {
	ctx, stop := context.WithCancel(s.t.Context())
	var keys []string
	var setter sync.WaitGroup
	setter.Go(func() {
		for loop.Sleep(ctx, 5*time.Millisecond) {
			key := fmt.Sprint("t:", len(keys))
			pipe := s.redis.Client.Pipeline()
			pipe.Set(ctx, key, "x", 2*time.Millisecond)
			pipe.Exists(ctx, fmt.Sprint("t:", len(keys)-1)) // makes it expire, whether or not a bridge does
			if _, err := pipe.Exec(ctx); err == nil {
				keys = append(keys, key)
			}
		}
	})
	return func() {
		s.t.Helper()
		stop()
		setter.Wait()
		require.NotEmpty(s.t, keys)
		for _, key := range keys {
			s.stream.Want(key)
		}
	}
}

func TestUpgradesAndRestartsLeaveNoGap(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("/usr/lib/systemd/system/"+first, readFile(t, "testdata/single.service"))
	s.systemctl("enable", "--now", first)
	s.running[first].bridge.WaitReady()
	wantAllTimers := s.setTimers()

	for _, earlier := range []string{"the release with one unit", "a release with a standby"} {
		before := s.starts
		assert.Contains(t, s.install(earlier), "Both instances")
		assert.Greater(t, s.running[first].started, before)
		assert.Greater(t, s.running[standby].started, before)
		s.awaitSettled()
		s.running[first].bridge.WaitMetric(1, "ttlbridge_lease_held")
		assert.Equal(t, s.addr, s.running[first].bridge.Addr)
	}

	s.configure("TTLBRIDGE_ROUTES='t:=timers.new'")
	s.systemctl("restart", first)
	s.awaitSettled()
	assert.Greater(t, s.running[standby].started, s.running[first].started)
	s.redis.Do("SET", "t:changed", "x", "PX", 250)
	assert.Equal(t, "timers.new", s.stream.Want("t:changed").Subject)

	wantAllTimers()
	s.run(0, "deb/prerm", "remove")
	assert.Empty(t, s.running)
}

func TestTheOldInstanceStaysIfTheNewOneNeverGetsReady(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.install("")
	require.Empty(t, s.running, "a first install starts nothing")
	assert.Contains(t, s.install("1"), "not running")
	require.Empty(t, s.running, "nor does the upgrade of a stopped bridge")
	s.systemctl("enable", "--now", first)
	s.awaitSettled()
	s.running[first].bridge.WaitMetric(1, "ttlbridge_lease_held")
	wantAllTimers := s.setTimers()

	patience := s.patience
	s.patience = "1"
	old := s.running[first]
	s.configure("TTLBRIDGE_REDIS_URL=redis://" + testkit.FreeAddr(t)) // it runs, but is not ready
	assert.Contains(t, s.install("1"), standby+" did not become ready")
	s.configure("TTLBRIDGE_ROUTES=wrong") // it exits
	s.await(func() bool {
		return strings.HasPrefix(s.property(standby, "StatusText"), "not ready: waiting for Redis")
	}, "the reason")
	s.run(1, s.path("/bin/ttlbridge-restart"))
	s.running[standby].bridge.Wait()
	require.Same(t, old, s.running[first])

	s.patience = patience
	s.configure()
	s.run(0, s.path("/bin/ttlbridge-restart"))
	s.awaitSettled()

	// After a plain restart with a mistake, the standby is the one that has to stay.
	old = s.running[standby]
	s.configure("TTLBRIDGE_ROUTES=wrong")
	s.systemctl("restart", first)
	s.running[first].bridge.Wait()
	s.patience = "1"
	assert.Contains(t, s.run(1, s.path("/bin/ttlbridge-restart")), first+" did not become ready")
	require.Same(t, old, s.running[standby])

	wantAllTimers()
	s.systemctl("stop", first)
	assert.Empty(t, s.running)
}

func TestAnUpgradeWithTheStandbyMaskedStillRestartsAndSaysSo(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.install("")
	require.NoError(t, os.Symlink(os.DevNull, s.path("/etc/systemd/system/"+standby)))
	s.systemctl("enable", "--now", first)
	old := s.running[first]
	assert.Contains(t, s.install("1"), "This restart is a gap")
	assert.NotSame(t, old, s.running[first])
	assert.Nil(t, s.running[standby])
}

func TestTheStandbyGetsAPortOfItsOwnAndPurgeRemovesWhatWasAdded(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.write(settingsFile, "TTLBRIDGE_HTTP_ADDR='0.0.0.0:8723'\n")
	h.install("")
	assert.Regexp(t, `(?m)^TTLBRIDGE_HTTP_ADDR='127\.0\.0\.1:87(2[4-9]|[3-9]\d)'$`, readFile(t, h.path(standbyFile)))

	h.run(0, "deb/postrm", "purge")
	assert.NoFileExists(t, h.path(standbyFile))
	assert.NoFileExists(t, h.path("/etc/systemd/system/"+standby+".d"))
}

func TestBothUnitsRunTheSameService(t *testing.T) {
	section := func(name string) string {
		_, rest, _ := strings.Cut(readFile(t, "systemd/"+name), "\n[Service]\n")
		body, _, _ := strings.Cut(rest, "\n[")
		return body
	}
	require.Contains(t, section(first), "ExecStart=")
	assert.Equal(t, section(first), section(standby))
}

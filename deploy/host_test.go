package deploy_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/coreos/go-systemd/v22/unit"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ttlbridge/ttlbridge/internal/testkit"
)

// systemctl leaves its arguments in a file, and waits for host.step to answer them.
const systemctl = `#!/bin/sh
call=$(mktemp "$DPKG_ROOT/calls/XXXXXX")
echo "$*" >"$call" && mv "$call" "$call.asked"
until [ -e "$call.answered" ]; do sleep 0.01; done
cat "$call.answered"
`

// host is a directory that stands for a machine's root, with a small stand-in for systemd that runs real bridges.
// It knows drop-ins, Wants=, PartOf=, StopWhenUnneeded=, Environment=, EnvironmentFile= and NotifyAccess=.
type host struct {
	t        *testing.T
	root     string
	patience string // of ttlbridge-restart, in seconds
	running  map[string]*service
	starts   int // stands for the monotonic clock
}

// service is one run of a unit, which is a bridge or a script.
type service struct {
	started int
	bridge  *testkit.Bridge
	script  *script
	notices net.PacketConn
	status  string
}

type script struct {
	cmd    *exec.Cmd
	output strings.Builder
	done   chan struct{}
}

func newHost(t *testing.T) *host {
	root, err := os.MkdirTemp("", "host") // t.TempDir is too long for the path of a socket
	require.NoError(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	h := &host{t: t, root: root, patience: fmt.Sprint(int(testkit.Patience.Seconds())), running: map[string]*service{}}
	require.NoError(t, os.MkdirAll(h.path("/run/systemd/system"), 0o700))
	require.NoError(t, os.MkdirAll(h.path("/calls"), 0o700))
	h.write("/bin/systemctl", systemctl)
	h.write("/bin/ttlbridge-restart", "#!/bin/sh\nexec sh \"$DPKG_ROOT/usr/sbin/ttlbridge-restart\" \"$PATIENCE\"\n")
	return h
}

func (h *host) path(name string) string { return filepath.Join(h.root, name) }

func (h *host) write(name, content string) {
	require.NoError(h.t, os.MkdirAll(filepath.Dir(h.path(name)), 0o700))
	syscall.ForkLock.RLock() // a child that another test forks would keep the file busy
	defer syscall.ForkLock.RUnlock()
	require.NoError(h.t, os.WriteFile(h.path(name), []byte(content), 0o700))
}

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

// options returns each value of a setting of a unit, from its file and then from its drop-ins.
func (h *host) options(name, setting string) []string {
	dropIns := map[string]string{}
	for _, dir := range []string{"/usr/lib/systemd/system", "/etc/systemd/system"} {
		dir += "/" + name + ".d"
		if target, _ := os.Readlink(h.path(dir)); target != "" {
			dir = target // so only an absolute link works, as in systemd 252
		}
		paths, _ := filepath.Glob(h.path(dir + "/*.conf"))
		for _, path := range paths {
			dropIns[filepath.Base(path)] = path
		}
	}
	text := readFile(h.t, h.path("/usr/lib/systemd/system/"+name))
	for _, base := range slices.Sorted(maps.Keys(dropIns)) {
		text += readFile(h.t, dropIns[base])
	}
	options, err := unit.DeserializeOptions(strings.NewReader(text))
	require.NoError(h.t, err)
	var values []string
	for _, option := range options {
		if option.Name == setting {
			values = append(values, strings.Fields(option.Value)...)
		}
	}
	return values
}

func (h *host) masked(name string) bool {
	target, _ := os.Readlink(h.path("/etc/systemd/system/" + name))
	return target == os.DevNull
}

// start starts a unit unless it runs, and then those that it wants.
func (h *host) start(name string) {
	if !strings.HasSuffix(name, ".service") || h.masked(name) {
		return
	}
	if h.running[name] == nil {
		h.starts++
		s := &service{started: h.starts}
		if command := h.options(name, "ExecStart"); command[0] == "/usr/bin/ttlbridge" {
			h.startBridge(name, s)
		} else {
			s.script = h.launch(h.path(command[0]), command[1:]...)
		}
		h.running[name] = s
	}
	for _, wanted := range h.options(name, "Wants") {
		h.start(wanted)
	}
}

func (h *host) startBridge(name string, s *service) {
	env := h.options(name, "Environment")
	for _, file := range h.options(name, "EnvironmentFile") {
		for line := range strings.Lines(readFile(h.t, h.path(file))) {
			if strings.HasPrefix(line, "TTLBRIDGE_") {
				env = append(env, strings.TrimSpace(strings.ReplaceAll(line, "'", "")))
			}
		}
	}
	socket := ""
	if slices.Contains(h.options(name, "NotifyAccess"), "main") {
		socket = h.path(fmt.Sprint("notify", s.started))
		var err error
		s.notices, err = new(net.ListenConfig).ListenPacket(h.t.Context(), "unixgram", socket)
		require.NoError(h.t, err)
		h.t.Cleanup(func() { _ = s.notices.Close() })
	}
	// Nothing listens at these, so a unit that misses its settings cannot reach the machine's own servers.
	s.bridge = testkit.StartBridge(h.t, "redis://"+testkit.FreeAddr(h.t), "nats://"+testkit.FreeAddr(h.t), append(env, "NOTIFY_SOCKET="+socket)...)
	for _, setting := range env {
		if addr, found := strings.CutPrefix(setting, "TTLBRIDGE_HTTP_ADDR="); found {
			s.bridge.Addr = addr
		}
	}
}

// stop also requires that a bridge has seen no gap in its life.
func (h *host) stop(name string) {
	for other := range h.running {
		if slices.Contains(h.options(other, "PartOf"), name) {
			h.stop(other)
		}
	}
	s := h.running[name]
	delete(h.running, name)
	switch {
	case s == nil:
	case s.script != nil:
		s.script.kill()
	case s.bridge.Running():
		assert.Zero(h.t, s.bridge.Metric("ttlbridge_gaps_total"), "gaps of %s", name)
		s.bridge.Stop()
	}
}

// step does what systemd would have done since the last step.
func (h *host) step() {
	for name, s := range h.running {
		s.readNotices()
		if s.script != nil && s.script.ended() {
			require.True(h.t, s.script.cmd.ProcessState.Success(), "%s: %s", name, s.script.output.String())
			delete(h.running, name)
		}
	}
	calls, _ := filepath.Glob(h.path("/calls/*.asked"))
	for _, call := range calls {
		answer := h.systemctl(strings.Fields(readFile(h.t, call))...)
		require.NoError(h.t, os.WriteFile(call, []byte(answer), 0o600))
		require.NoError(h.t, os.Rename(call, strings.TrimSuffix(call, ".asked")+".answered"))
	}
}

func (s *service) readNotices() {
	for buffer := make([]byte, 4096); s.notices != nil; {
		_ = s.notices.SetReadDeadline(time.Now().Add(time.Millisecond))
		n, _, err := s.notices.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, s.status, _ = strings.Cut(string(buffer[:n]), "STATUS=")
	}
}

// systemctl returns what the command prints.
func (h *host) systemctl(args ...string) string {
	name := args[len(args)-1]
	switch verb := strings.Join(args[:len(args)-1], " "); {
	case name == "daemon-reload":
	case verb == "enable --now":
		h.start(name)
	case verb == "restart":
		h.stop(name)
		h.start(name)
	case verb == "stop", verb == "disable --now":
		h.stop(name)
	case args[0] == "show":
		return h.property(name, strings.TrimPrefix(args[1], "--property=")) + "\n"
	default:
		require.Fail(h.t, "the stand-in for systemctl lacks this command", "%q", args)
	}
	for name := range h.running {
		if slices.Contains(h.options(name, "StopWhenUnneeded"), "yes") && !h.wanted(name) {
			h.stop(name)
		}
	}
	return ""
}

func (h *host) wanted(name string) bool {
	for other := range h.running {
		if slices.Contains(h.options(other, "Wants"), name) {
			return true
		}
	}
	return false
}

func (h *host) property(name, property string) string {
	s := cmp.Or(h.running[name], &service{})
	properties := map[string]string{
		"LoadState": "loaded", "ActiveState": "active", "SubState": "running", "StatusText": s.status,
		"Wants": strings.Join(h.options(name, "Wants"), " "), "ExecMainStartTimestampMonotonic": fmt.Sprint(s.started),
	}
	if h.masked(name) {
		properties["LoadState"] = "masked"
	}
	if s.bridge == nil {
		properties["ActiveState"], properties["SubState"] = "inactive", "dead"
	} else if !s.bridge.Running() {
		properties["ActiveState"], properties["SubState"] = "activating", "auto-restart"
	}
	require.Contains(h.t, properties, property)
	return properties[property]
}

// await lets systemd work until done is true.
func (h *host) await(done func() bool, what string) {
	h.t.Helper()
	testkit.Eventually(h.t, func() bool {
		h.step()
		return done()
	}, "%s", what)
}

// run runs a shell script to its end, and returns its output.
func (h *host) run(wantStatus int, path string, args ...string) string {
	h.t.Helper()
	s := h.launch(path, args...)
	h.await(s.ended, path+" to end")
	require.Equal(h.t, wantStatus, s.cmd.ProcessState.ExitCode(), s.output.String())
	return s.output.String()
}

func (h *host) launch(path string, args ...string) *script {
	s := &script{cmd: exec.CommandContext(context.Background(), "sh", append([]string{path}, args...)...), done: make(chan struct{})}
	s.cmd.Env = []string{"DPKG_ROOT=" + h.root, "PATIENCE=" + h.patience, "PATH=" + h.path("/bin") + ":/usr/bin:/bin"}
	s.cmd.Stdout, s.cmd.Stderr = &s.output, &s.output
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(h.t, s.cmd.Start())
	go func() {
		defer close(s.done)
		_ = s.cmd.Wait() // ProcessState has the status
	}()
	h.t.Cleanup(s.kill)
	return s
}

func (s *script) ended() bool {
	select {
	case <-s.done:
		return true
	default:
		return false
	}
}

func (s *script) kill() {
	if !s.ended() {
		_ = syscall.Kill(-s.cmd.Process.Pid, syscall.SIGKILL) // the script and its children
	}
	<-s.done
}

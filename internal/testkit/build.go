package testkit

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

var moduleRoot = sync.OnceValues(func() (string, error) {
	out, err := exec.CommandContext(context.Background(), "go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find go.mod: %w", err)
	}
	return filepath.Dir(strings.TrimSpace(string(out))), nil
})

var natsProgram = sync.OnceValues(func() (string, error) {
	if program := os.Getenv("TEST_NATS_SERVER"); program != "" {
		return program, nil
	}
	return build("nats-server", "github.com/nats-io/nats-server/v2")
})

var (
	plainBridge = sync.OnceValues(func() (string, error) { return buildBridge("ttlbridge", ".") })
	raceBridge  = sync.OnceValues(func() (string, error) { return buildBridge("ttlbridge-race", "-race", ".") })
)

// Binary returns the path of ttlbridge, built once, with the race detector if the tests have it.
func Binary(t testing.TB) string {
	t.Helper()
	info, ok := debug.ReadBuildInfo()
	if !ok || !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return PlainBinary(t)
	}
	program, err := raceBridge()
	require.NoError(t, err)
	return program
}

// PlainBinary is Binary without the race detector, for a test that holds the bridge to bounds of time.
func PlainBinary(t testing.TB) string {
	t.Helper()
	program, err := plainBridge()
	require.NoError(t, err)
	return program
}

func buildBridge(name string, args ...string) (string, error) {
	if err := dependOnSources(); err != nil {
		return "", err
	}
	return build(name, args...)
}

// build compiles a program into .tools/test, where later runs find it up to date.
func build(name string, args ...string) (string, error) {
	root, err := moduleRoot()
	if err != nil {
		return "", err
	}
	program := filepath.Join(root, ".tools", "test", name)
	if err := os.MkdirAll(filepath.Dir(program), 0o750); err != nil {
		return "", fmt.Errorf("build %s: %w", name, err)
	}
	// Packages are tested side by side, and each may want the same program.
	lock, err := os.Create(filepath.Clean(program + ".lock"))
	if err != nil {
		return "", fmt.Errorf("build %s: %w", name, err)
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return "", fmt.Errorf("lock %s: %w", lock.Name(), err)
	}
	args = append([]string{"build", "-buildvcs=false", "-o", program}, args...)
	cmd := exec.CommandContext(context.Background(), "go", args...) //nolint:gosec // The arguments are ours.
	cmd.Dir = root
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, out)
	}
	return program, nil
}

// dependOnSources lists the module's directories. go test notes what a test reads, and
// would otherwise answer from its cache after a change to code that only the binary has.
func dependOnSources() error {
	root, err := moduleRoot()
	if err != nil {
		return err
	}
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root && (entry.Name() == "node_modules" || entry.Name()[0] == '.') {
			return filepath.SkipDir
		}
		return err
	})
}

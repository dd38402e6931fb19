// Package testkit runs real Redis, NATS and ttlbridge processes for tests.
//
// Everything listens on a loopback port reserved for the test, keeps its data in a
// temporary directory, and is killed when the test ends. Every wait has a deadline and
// fails the test when it passes, so call the helpers from the test's own goroutine.
//
// TEST_REDIS_SERVER and TEST_NATS_SERVER name other server programs to test against.
package testkit

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"syscall"
	"testing"
	"time"
)

// Patience bounds every wait. It is long because it only costs time when a test fails.
const Patience = 45 * time.Second

// Eventually polls done until it returns true. The format names what is awaited.
func Eventually(t testing.TB, done func() bool, format string, args ...any) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 50*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s in vain for %s", Patience, fmt.Sprintf(format, args...))
		}
		time.Sleep(pause)
	}
}

// FreeAddr reserves a loopback TCP address until the test ends.
//
// A stopped server must get its port back. So the port is below the range that the kernel
// gives to clients, and its UDP twin is held to keep other tests off it, in any process.
func FreeAddr(t testing.TB) string {
	t.Helper()
	var (
		addr   string
		listen net.ListenConfig
	)
	Eventually(t, func() bool {
		port := 20000 + rand.IntN(6000) //nolint:gosec // Not a secret.
		addr = fmt.Sprintf("127.0.0.1:%d", port)
		twin, err := listen.ListenPacket(t.Context(), "udp", addr)
		if err != nil {
			return false
		}
		t.Cleanup(func() { _ = twin.Close() })
		return bind(port) == nil
	}, "a free port")
	return addr
}

// bind tries a port without listening on it. A process that is being forked would keep a listener open for a moment.
func bind(port int) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	return errors.Join(
		syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_REUSEADDR, 1),
		syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}),
		syscall.Close(fd),
	)
}

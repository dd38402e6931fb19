// Package systemd tells the service manager whether the bridge is ready.
package systemd

import (
	"context"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/ttlbridge/ttlbridge/internal/loop"
)

const pollInterval = 100 * time.Millisecond

// ReportStatus keeps the unit's status text equal to the answer of ready until stop is called. Outside systemd it does nothing.
// `systemctl status` shows the text, and deploy/systemd/ttlbridge-restart waits for it to be "ready".
func ReportStatus(ready func() error) (stop func()) {
	if os.Getenv("NOTIFY_SOCKET") == "" {
		return func() {}
	}
	ctx, cancel := context.WithCancel(context.Background())
	var reporter sync.WaitGroup
	reporter.Go(func() {
		reported := ""
		for loop.Sleep(ctx, pollInterval) {
			message := describe(ready())
			if message == reported {
				continue
			}
			if _, err := daemon.SdNotify(false, message); err == nil { // else the next pass tries again
				reported = message
			}
		}
	})
	return func() {
		cancel()
		reporter.Wait()
	}
}

func describe(unready error) string {
	if unready == nil {
		return daemon.SdNotifyReady + "\nSTATUS=ready"
	}
	// systemd takes each line for a field of its own, and drops a text that is long or not UTF-8.
	const maxReason = 1000
	reason := strings.Join(strings.Fields(unready.Error()), " ")
	return "STATUS=not ready: " + strings.ToValidUTF8(reason[:min(len(reason), maxReason)], "")
}

package dispatch

import (
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/time/rate"

	"github.com/ttlbridge/ttlbridge/config"
)

// resubscribePause is how long a connection that may not subscribe to its inbox waits before it asks again.
const resubscribePause = 2 * time.Second

// Connect returns a connection that keeps trying for ever, also while NATS is away at the start.
func Connect(cfg config.NATS, log *slog.Logger) (*nats.Conn, error) {
	w := &watcher{log: log.With("url", cfg.Display), complaints: rate.Sometimes{Interval: time.Minute}}
	return nats.Connect(cfg.URL, append([]nats.Option{
		nats.Name("ttlbridge"),
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectJitter(50*time.Millisecond, 250*time.Millisecond),
		// The outbox is the buffer. One in the client would send old attempts beside new ones.
		nats.ReconnectBufSize(-1),
		nats.PingInterval(2 * time.Second), nats.FlusherTimeout(ackTimeout), nats.ReconnectOnFlusherError(),
		nats.ConnectHandler(w.connected), nats.ReconnectHandler(w.connected),
		nats.ReconnectErrHandler(w.failed), nats.DisconnectErrHandler(w.lost), nats.ErrorHandler(w.complained),
	}, cfg.Options...)...)
}

// WhyAway says why conn is not connected, as far as it knows.
func WhyAway(conn *nats.Conn) error {
	if err := conn.LastError(); err != nil {
		return fmt.Errorf("waiting for NATS: %w", Explain(err))
	}
	return errors.New("waiting for NATS")
}

// watcher logs what happens to a connection. nats.go calls its methods one at a time.
type watcher struct {
	log           *slog.Logger
	away, advised bool // what has been logged of this outage
	complaints    rate.Sometimes
	resubscribeAt time.Time
}

func (w *watcher) connected(*nats.Conn) {
	if w.away {
		w.log.Info("connected to NATS")
	}
	w.away, w.advised = false, false
}

// lost logs the start of an outage.
func (w *watcher) lost(conn *nats.Conn, err error) {
	if err != nil && !w.away && !conn.IsClosed() {
		w.log.Warn("waiting for NATS", "error", err)
		w.away = true
	}
}

// failed takes a failed attempt to connect. The first that needs the operator is logged even in the midst of an outage.
func (w *watcher) failed(conn *nats.Conn, err error) {
	explained := Explain(err)
	if !w.advised && !errors.Is(err, explained) {
		w.away, w.advised = false, true
	}
	w.lost(conn, explained)
}

func (w *watcher) complained(conn *nats.Conn, _ *nats.Subscription, err error) {
	switch {
	case deniedSubject.MatchString(err.Error()) && deniedRequest(err) == "": // the subject's lane reports that
		return
	case isDeniedInbox(err):
		// NATS forgets a subscription that it refuses, and only a new connection makes it again.
		if time.Now().After(w.resubscribeAt) {
			w.resubscribeAt = time.Now().Add(resubscribePause)
			time.AfterFunc(resubscribePause, func() { _ = conn.ForceReconnect() }) // fails only once closed
		}
	case !conn.IsConnected() || isBadLogin(err):
		w.failed(conn, err)
		return
	}
	w.complaints.Do(func() { w.log.Warn("NATS reports an error", "error", err) })
}

// Explain adds the variables to look at to a failure that waiting will not end.
func Explain(err error) error {
	if errors.Is(err, config.ErrCreds) {
		return fmt.Errorf("check TTLBRIDGE_NATS_CREDS: %w", err)
	}
	if isBadLogin(err) {
		return fmt.Errorf("check the login in TTLBRIDGE_NATS_USER and TTLBRIDGE_NATS_PASSWORD, TTLBRIDGE_NATS_TOKEN, TTLBRIDGE_NATS_CREDS or the URL: %w", err)
	}
	return config.ExplainTLS(err, "NATS")
}

func isBadLogin(err error) bool {
	return errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthExpired) || errors.Is(err, nats.ErrAuthRevoked)
}

// isDeniedInbox reports whether NATS has refused a subscription. The bridge subscribes only to its inboxes.
func isDeniedInbox(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), "for Subscription to")
}

// deniedRequest returns the request to JetStream that NATS has refused, such as STREAM.LIST, or else nothing.
func deniedRequest(err error) string {
	_, rest, _ := strings.Cut(err.Error(), `for Publish to "`+jetstream.DefaultAPIPrefix)
	request, _, _ := strings.Cut(rest, `"`)
	return request
}

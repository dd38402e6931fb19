// Package bridge wires one instance together, and starts and stops its parts in order.
//
// Every instance listens to Redis. The one that holds the lease also writes: it records timers and publishes
// firings. The lease is judged by Redis alone, in every script of the writer, so an instance that wrongly
// believes itself the writer can change nothing in the ledger.
package bridge

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"

	"github.com/ttlbridge/ttlbridge/admin"
	"github.com/ttlbridge/ttlbridge/api"
	"github.com/ttlbridge/ttlbridge/config"
	"github.com/ttlbridge/ttlbridge/dispatch"
	"github.com/ttlbridge/ttlbridge/internal/loop"
	"github.com/ttlbridge/ttlbridge/internal/systemd"
	"github.com/ttlbridge/ttlbridge/ledger"
	"github.com/ttlbridge/ttlbridge/metrics"
	"github.com/ttlbridge/ttlbridge/subscriber"
	"github.com/ttlbridge/ttlbridge/topology"
)

const (
	connectPause = 250 * time.Millisecond
	// The heap may grow by gcPercent between collections. That keeps a burst's peak low, but the live heap is
	// mostly so small that the collector would run hundreds of times a second. So heapFloor is held, and never touched.
	gcPercent, heapFloor = 25, 32 << 20
)

type bridge struct {
	cfg     *config.Config
	log     *slog.Logger
	metrics *metrics.Metrics
	health  *health

	nats      *nats.Conn
	publisher *dispatch.Publisher
	streams   *dispatch.Streams
	sawNATS   atomic.Pointer[time.Time]

	servers    *topology.Servers
	connected  time.Time
	ledger     *ledger.Ledger
	subscriber *subscriber.Subscriber // nil without routes

	service atomic.Pointer[admin.Service]

	identity  ledger.Instance
	enforced  bool // its settings have been in force
	leaseNews loop.Signal
	longKeys  rate.Sometimes
}

// Run is the life of an instance. It waits for servers that are away, and returns nil after ctx has ended
// and the instance has stopped.
func Run(ctx context.Context, cfg *config.Config, log *slog.Logger) error {
	b := &bridge{cfg: cfg, log: log, metrics: metrics.New(cfg.Subjects()), health: newHealth(), leaseNews: loop.NewSignal()}
	b.longKeys.Interval = time.Minute
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	defer runtime.KeepAlive(make([]byte, heapFloor))
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.HTTPAddr)
	if err != nil {
		return fmt.Errorf("TTLBRIDGE_HTTP_ADDR: %w", err)
	}
	server := api.NewServer(api.Backend{Token: cfg.AdminToken, Ready: b.health.ready, Metrics: b.metrics.Registry, Service: b.service.Load}, listener.Addr())
	go func() { _ = server.Serve(listener) }()
	defer func() { _ = server.Close() }()
	defer systemd.ReportStatus(b.health.ready)()
	log.Info("starting", "name", cfg.Name, "redis", cfg.Redis.Display, "nats", cfg.NATS.Display, "http", listener.Addr().String(),
		"routes", cfg.Routes.Len(), "queues", len(cfg.Queues), "schedules", len(cfg.Schedules))

	if b.nats, err = dispatch.Connect(cfg.NATS, log); err != nil {
		return fmt.Errorf("connect to NATS: %w", err)
	}
	defer b.nats.Close()
	b.nats.SetClosedHandler(func(conn *nats.Conn) { fail(fmt.Errorf("%w: %w", errNATSClosed, conn.LastError())) })
	if b.publisher, err = dispatch.NewPublisher(b.nats); err != nil {
		return err
	}
	b.streams = dispatch.NewStreams(b.nats, cfg.Stream, log)

	done := make(chan error, 1)
	go func() { done <- b.run(ctx) }()
	select {
	case err = <-done:
	case <-ctx.Done():
		select {
		case err = <-done:
		case <-time.After(cfg.ShutdownTimeout):
			log.Warn("stopped at TTLBRIDGE_SHUTDOWN_TIMEOUT; what was not acknowledged stays in Redis")
		}
	}
	if cause := context.Cause(ctx); errors.Is(cause, errNATSClosed) {
		return cause
	}
	return err
}

var errNATSClosed = errors.New("NATS has closed the connection for good")

// run stops in the reverse order of starting: the writer needs the subscriber and both servers to the end.
func (b *bridge) run(ctx context.Context) error {
	var helpers sync.WaitGroup
	helpersCtx, stopHelpers := context.WithCancel(context.WithoutCancel(ctx))
	defer func() {
		stopHelpers()
		if b.servers != nil {
			b.servers.Close()
		}
		helpers.Wait()
	}()
	helpers.Go(func() { b.ensureStream(helpersCtx) })

	if err := b.connectRedis(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	if err := b.checkEviction(ctx, nil); err != nil {
		return err
	}
	b.service.Store(admin.New(b.cfg, b.servers, b.nats))
	b.metrics.Registry.MustRegister(b.service.Load())
	helpers.Go(func() { b.servers.Watch(helpersCtx, b.log) })
	helpers.Go(func() { b.watchEviction(helpersCtx) })
	if b.cfg.Routes.Len() > 0 {
		b.subscriber = subscriber.New(b.servers, b.cfg.Name, b.isTimer, b.log)
		b.health.set(func() { b.health.hearing = b.subscriber.Hearing })
		helpers.Go(func() { b.subscriber.Run(helpersCtx) })
	}
	b.health.set(func() { b.health.redis = nil })
	return b.runLease(ctx)
}

// connectRedis waits until Redis and the ledger answer. It returns an error only where waiting cannot help.
func (b *bridge) connectRedis(ctx context.Context) error {
	trouble := loop.Trouble{Log: b.log.With("url", b.cfg.Redis.Display), Failing: "waiting for Redis", Fixed: "connected to Redis"}
	for pause := time.Duration(0); loop.Sleep(ctx, pause); pause = connectPause {
		servers, err := topology.Connect(ctx, b.cfg.Redis)
		var state ledger.State
		if err == nil {
			if state, err = ledger.Open(servers, b.cfg.Name).State(ctx); err != nil {
				servers.Close()
			}
		}
		if errors.Is(err, topology.ErrUnsupported) || errors.Is(err, ledger.ErrFormat) {
			return err
		}
		if trouble.Report(ctx, err); err != nil {
			b.health.set(func() { b.health.redis = fmt.Errorf("waiting for Redis: %w", err) })
			continue
		}
		host, _ := os.Hostname()
		b.servers, b.ledger, b.connected = servers, ledger.Open(servers, b.cfg.Name), time.Now()
		b.identity = ledger.Instance{
			ID: rand.Text()[:8], Host: host, Started: state.Now, Settings: fingerprint(b.cfg.Routes.All(), b.cfg.Queues, b.cfg.Schedules),
		}
		break
	}
	return nil
}

// ensureStream waits until a stream stores the subjects of the settings.
func (b *bridge) ensureStream(ctx context.Context) {
	trouble := loop.Trouble{Log: b.log, Failing: "cannot set up the stream", Fixed: "the stream is set up"}
	for pause := time.Duration(0); loop.Sleep(ctx, pause); pause = connectPause {
		if !b.nats.IsConnected() {
			away := dispatch.WhyAway(b.nats)
			b.health.set(func() { b.health.streams = away })
			continue // the connection logs that
		}
		err := b.streams.Ensure(ctx, b.cfg.Subjects()...)
		trouble.Report(ctx, err)
		if b.health.set(func() { b.health.streams = err }); err == nil {
			return
		}
	}
}

// isTimer reports whether a key would fire if it expired.
func (b *bridge) isTimer(key string) bool {
	if _, routed := b.cfg.Routes.Match(key); !routed {
		return false
	}
	if len(key) > config.MaxKeyLength {
		b.longKeys.Do(func() {
			b.log.Error("a key is too long to be a timer", "key", dispatch.EncodeKey(key[:64])+"...", "bytes", len(key), "limit", config.MaxKeyLength)
		})
	}
	return !topology.NeverFires(b.cfg.Name, key)
}

// fingerprint returns a short text that differs when the settings do.
func fingerprint(settings ...any) string {
	encoded, _ := json.Marshal(settings)
	sum := sha256.Sum256(encoded)
	return hex.EncodeToString(sum[:8])
}

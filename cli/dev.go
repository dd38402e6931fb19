package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/ttlbridge/ttlbridge/admin"
	"github.com/ttlbridge/ttlbridge/config"
	"github.com/ttlbridge/ttlbridge/internal/devserver"
	"github.com/ttlbridge/ttlbridge/internal/loop"
)

const defaultRedisPort = 6379

var demoRoute = config.Route{Prefix: "demo:", Subject: "demo.fired"}

func newDev(abort <-chan struct{}) *cobra.Command {
	var redisPort, natsPort uint16
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Try the bridge with a Redis and a NATS of its own",
		Long: "Runs the bridge on loopback with a redis-server and an embedded NATS server that it starts and stops,\n" +
			"and prints what fires. Their data goes when it stops. A port that is taken is replaced by a free one.\n" +
			"Without TTLBRIDGE_ROUTES it routes demo: to demo.fired. The variables for Redis and NATS are not used.",
		Example: "  ttlbridge dev\n  TTLBRIDGE_ROUTES='order:=orders.cancel' ttlbridge dev",
		Args:    takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			for _, pair := range os.Environ() { // a mistake in what is not used must not stop it
				if name, _, _ := strings.Cut(pair, "="); strings.HasPrefix(name, "TTLBRIDGE_REDIS_") || strings.HasPrefix(name, "TTLBRIDGE_NATS_") {
					_ = os.Unsetenv(name) // never fails on Unix
				}
			}
			cfg, err := config.Load()
			if err != nil {
				return err
			}
			// A closed pipe must come back as a write error, or the servers would not be cleaned up.
			signal.Ignore(syscall.SIGPIPE)
			servers, err := devserver.Start(int(redisPort), int(natsPort))
			if err != nil {
				return err
			}
			return errors.Join(runDev(cmd, abort, cfg, servers), servers.Stop())
		},
	}
	cmd.Flags().Uint16Var(&redisPort, "redis-port", defaultRedisPort, "port for Redis; 0 takes any free one")
	cmd.Flags().Uint16Var(&natsPort, "nats-port", nats.DefaultPort, "port for NATS; 0 takes any free one")
	return cmd
}

func runDev(cmd *cobra.Command, abort <-chan struct{}, cfg *config.Config, servers *devserver.Servers) error {
	if err := pointAt(cfg, servers); err != nil {
		return err
	}
	demo := cfg.Routes.Len() == 0
	if demo {
		cfg.Routes = config.NewRoutes(demoRoute)
	}
	log := setUpLogging(cmd.ErrOrStderr(), cfg)

	group, ctx := errgroup.WithContext(cmd.Context())
	group.Go(func() error { return runBridge(ctx, abort, cfg, log) })
	group.Go(func() error { return servers.Watch(ctx) })
	group.Go(func() error {
		err := present(ctx, cmd.OutOrStdout(), cfg, servers.RedisPort, demo)
		if ctx.Err() != nil {
			return nil
		}
		return err
	})
	return group.Wait()
}

// pointAt replaces every address in cfg, so that dev reaches only the servers it started.
func pointAt(cfg *config.Config, servers *devserver.Servers) error {
	wanted, err := net.LookupPort("tcp", cfg.HTTPAddr[strings.LastIndexByte(cfg.HTTPAddr, ':')+1:])
	if err != nil {
		return fmt.Errorf("read the HTTP port: %w", err)
	}
	port, err := devserver.FreePort(wanted)
	if err != nil {
		return err
	}
	cfg.HTTPAddr = devserver.Addr(port)
	cfg.NATS = config.NATS{URL: servers.NATSURL, Display: servers.NATSURL}
	cfg.Stream.Replicas = 1
	cfg.Redis, err = config.ParseRedisURL("redis://" + devserver.Addr(servers.RedisPort) + "/0")
	return err
}

// present waits for the bridge, says how to use it, and prints what fires until ctx ends.
func present(ctx context.Context, out io.Writer, cfg *config.Config, redisPort int, demo bool) error {
	if err := retry(ctx, func() bool { return isReady(ctx, cfg.HTTPAddr) }); err != nil {
		return err
	}
	if demo { // never on the user's own routes, whose workers would take it for real
		client := redis.NewClient(&redis.Options{Addr: cfg.Redis.Options.Addr})
		err := client.Set(ctx, demoRoute.Prefix+"sample", "it works", 500*time.Millisecond).Err()
		if err = errors.Join(err, client.Close()); err != nil {
			return fmt.Errorf("set the sample timer: %w", err)
		}
	}
	if _, err := io.WriteString(out, welcome(cfg, redisPort)); err != nil {
		return err
	}
	return printFirings(ctx, out, cfg)
}

func welcome(cfg *config.Config, redisPort int) string {
	var text strings.Builder
	fmt.Fprintf(&text, "\nttlbridge is ready. Ctrl-C stops it and discards its data.\n\n  Redis  %s\n  NATS   %s\n  HTTP   http://%s/  (the console)\n",
		cfg.Redis.Display, cfg.NATS.Display, cfg.HTTPAddr)
	routes := cfg.Routes.All()
	for _, route := range routes {
		fmt.Fprintf(&text, "  Route  %s* -> %s\n", route.Prefix, route.Subject)
	}
	client := "redis-cli"
	if redisPort != defaultRedisPort {
		client += " -p " + strconv.Itoa(redisPort)
	}
	fmt.Fprintf(&text, "\nSet a timer from another terminal, and it shows here two seconds later:\n\n  %s SET %s hello EX 2\n\n",
		client, shellWord(routes[0].Prefix+"1"))
	return text.String()
}

var plainWord = regexp.MustCompile(`^[\w:./@-]+$`)

// shellWord quotes word if a shell would otherwise change it.
func shellWord(word string) string {
	if plainWord.MatchString(word) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// printFirings reads the stream, not the subjects, so that a retried firing shows once.
func printFirings(ctx context.Context, out io.Writer, cfg *config.Config) error {
	conn, err := admin.DialNATS(cfg.NATS)
	if err != nil {
		return err
	}
	defer conn.Close()
	service := admin.New(cfg, nil, conn)
	show := func(m admin.Message) error {
		_, err := fmt.Fprintln(out, firingLine(m))
		return err
	}
	// The bridge can be ready, and record timers, before it has made the stream.
	stopped := retry(ctx, func() bool {
		err = service.Tail(ctx, time.Unix(0, 0), func([]error) {}, show)
		return !errors.Is(err, admin.ErrNoStream)
	})
	return cmp.Or(stopped, ctx.Err(), err)
}

func isReady(ctx context.Context, addr string) bool {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+addr+"/readyz", nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// retry calls done until it reports true or ctx ends.
func retry(ctx context.Context, done func() bool) error {
	for !done() {
		if !loop.Sleep(ctx, 25*time.Millisecond) {
			return ctx.Err()
		}
	}
	return nil
}

package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/ttlbridge/ttlbridge/dispatch"
	"github.com/ttlbridge/ttlbridge/topology"
)

var errRunning = errors.New("an instance with this name is running; stop all of them first")

// OwnKeys scans every primary for the bridge's keys. It calls progress after each step.
func (s *Service) OwnKeys(ctx context.Context, progress func(addr string)) ([]string, error) {
	keys := []string{}
	for _, node := range s.Servers.Layout().Primaries {
		for cursor, first := uint64(0), true; first || cursor != 0; first = false {
			found, next, err := node.Client.Scan(ctx, cursor, topology.OwnKeyPattern(s.Config.Name), 2000).Result()
			if err != nil {
				return nil, fmt.Errorf("scan %s: %w", node.Addr, err)
			}
			keys, cursor = append(keys, found...), next
			progress(node.Addr)
		}
	}
	keys = slices.DeleteFunc(keys, func(key string) bool { return topology.OwnerOf(key) != s.Config.Name })
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

// heldScript reads a queue's hand, unless the ledger has its token and so its members.
var heldScript = redis.NewScript(`
local hand = redis.call('HMGET', KEYS[1], 'token', 'members')
return hand[1] and hand[1] ~= ARGV[1] and cmsgpack.unpack(hand[2]) or {}`)

// Held is a member that a bridge took from its queue, and stopped before it had fired.
type Held struct {
	Queue  string `json:"queue"` // both percent-encoded
	Member string `json:"member"`
}

// HeldMembers returns those that lie in any of the keys of OwnKeys.
func (s *Service) HeldMembers(ctx context.Context, keys []string) (held []Held, _ error) {
	for _, key := range keys {
		queue, isHand := strings.CutPrefix(key[strings.IndexByte(key, '}'):], "}:ttlbridge.hand:")
		if !isHand {
			continue
		}
		token, err1 := s.Ledger.LastHandover(ctx, queue)
		pairs, err2 := heldScript.RunRO(ctx, s.Servers.Client(), []string{key}, token).StringSlice()
		if err := cmp.Or(err1, err2); err != nil {
			return nil, fmt.Errorf("read %s: %w", dispatch.EncodeKey(key), err)
		}
		for pair := range slices.Chunk(pairs, 2) {
			held = append(held, Held{dispatch.EncodeKey(queue), dispatch.EncodeKey(pair[0])})
		}
	}
	return held, nil
}

// CheckStopped returns an error while an instance runs.
func (s *Service) CheckStopped(ctx context.Context) error {
	state, err := s.Ledger.State(ctx)
	if err == nil && (len(state.Instances) > 0 || state.Writer != "") {
		return errRunning
	}
	return err
}

// Purge removes keys that OwnKeys has returned, unless an instance runs.
func (s *Service) Purge(ctx context.Context, keys []string) error {
	if err := s.CheckStopped(ctx); err != nil {
		return err
	}
	pipe := s.Servers.Client().Pipeline()
	for _, key := range keys {
		pipe.Unlink(ctx, key)
	}
	_, err := pipe.Exec(ctx)
	return err
}

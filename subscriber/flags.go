package subscriber

import (
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Flags is what notify-keyspace-events must hold: key events, for expiry, generic commands,
// strings, hashes and eviction.
const Flags = "Exg$he"

// FlagsSetting is the name under which Redis keeps the flags.
const FlagsSetting = "notify-keyspace-events"

// MissingFlags returns those of Flags that a value of notify-keyspace-events lacks.
func MissingFlags(have string) string {
	have = strings.ReplaceAll(have, "A", "xg$he")
	return strings.Map(func(flag rune) rune {
		if strings.ContainsRune(have, flag) {
			return -1
		}
		return flag
	}, Flags)
}

// mergeFlags adds the missing flags to the server's and keeps everyone else's. It reports whether any were missing.
func mergeFlags(ctx context.Context, client *redis.Client) (bool, error) {
	values, err := client.ConfigGet(ctx, FlagsSetting).Result()
	if err != nil {
		return false, fmt.Errorf("CONFIG GET: %w", err)
	}
	missing := MissingFlags(values[FlagsSetting])
	if missing == "" {
		return false, nil
	}
	if err := client.ConfigSet(ctx, FlagsSetting, values[FlagsSetting]+missing).Err(); err != nil {
		return false, fmt.Errorf("CONFIG SET: %w", err)
	}
	return true, nil
}

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheLongestPrefixChoosesTheSubject(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	for key, subject := range map[string]string{
		"t:1": "timers.t", "t:long": "timers.t", "t:long:1": "timers.long", "u:1": "timers.u",
	} {
		w.record(key, "v")
		assert.Equal(t, subject, w.fire(key).Subject, key)
	}
	unrouted := []string{"x:1", "t", "T:1", "xt:1"}
	w.each(unrouted, func(_ int, key string) command { return command{"SET", key, "v"} })
	w.expire(unrouted...)
	w.wantNone(unrouted...)
}

func TestTheRoutesAtTheDeadlineDecide(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.record("t:rerouted", "v")
	w.record("u:dropped", "v")
	w.redis.Do("SET", "new:adopted", "v", "EX", hour)
	due := w.recordSoon("u:due")
	w.bridge.Stop()
	w.stillBefore(due)
	w.startBridge("TTLBRIDGE_ROUTES=t:=changed.t,new:=added.new")

	w.ledger.WaitRecorded("new:adopted")
	assert.Equal(t, "added.new", w.fire("new:adopted").Subject)
	assert.Equal(t, "changed.t", w.fire("t:rerouted").Subject)
	w.redis.WaitPast(due)
	w.expire("u:dropped")
	w.wantNone("u:due", "u:dropped")
}

func TestAStarTakesEveryKeyButThoseOfBridges(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "TTLBRIDGE_ROUTES=*=all")
	// Getting ready, the second bridge lets a canary expire in the hearing of the first.
	w.launch("TTLBRIDGE_NAME=other", "TTLBRIDGE_ROUTES=*=others", "TTLBRIDGE_STREAM=OTHER").WaitReady()
	w.catchUp()
	for _, key := range w.redis.Client.Keys(t.Context(), "*").Val() {
		assert.True(t, strings.HasPrefix(key, "{ttlbridge}:") || strings.HasPrefix(key, "{other}:"), key)
	}

	keys := []string{"anything", "{user}:1", ""}
	for _, key := range keys {
		w.record(key, payloadOf(key))
	}
	assert.ElementsMatch(t, keys, w.ledger.Keys())
	w.expire(keys...)
	w.wantOnce(keys...)
	assert.ElementsMatch(t, keys, w.firedKeys())

	w.stream = w.nats.ReadStream("OTHER")
	w.fence()
	assert.ElementsMatch(t, keys, w.firedKeys())
}

func TestBridgesWithDifferentNamesEachFireTheSameTimer(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.launch("TTLBRIDGE_NAME=other").WaitReady()
	w.recordSoon("t:1")

	// They share a stream, which would drop the second if its id came from key and deadline.
	both := w.stream.WantN("t:1", 2)
	assert.NotEqual(t, both[0].ID, both[1].ID)
	assert.Equal(t, both[0].Due, both[1].Due)
}

package recorder

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/ttlbridge/ttlbridge/ledger"
	"github.com/ttlbridge/ttlbridge/subscriber"
	"github.com/ttlbridge/ttlbridge/topology"
)

func TestOnlyTheLastExpiriesOfAnotherNodeCountAsEchoes(t *testing.T) {
	old, promoted := &topology.Node{}, &topology.Node{}
	echoes := newSightings(echoSpan)
	for at, key := range []string{"long before", "before", "last"} {
		echoes.note(old, key, int64(at)*400)
	}
	assert.True(t, echoes.elsewhere(promoted, "last"))
	assert.False(t, echoes.elsewhere(promoted, "long before"), "set again in the gap, it must fire")
	assert.False(t, echoes.elsewhere(old, "last"))

	assert.ElementsMatch(t, []string{"before", "last"}, echoes.keys(), "a gap has these read first")

	echoes.age(old, 800+echoSpan)
	assert.True(t, echoes.elsewhere(promoted, "last"))
	echoes.age(old, 3000)
	assert.False(t, echoes.elsewhere(promoted, "last"), "the old primary was quiet for long, so its replica had this")
}

func TestASourcesExpiryDoesNotTakeTheBodyOfALifeThatWasJustMovedOnTheTarget(t *testing.T) {
	source, target := &topology.Node{}, &topology.Node{}
	for node, want := range map[*topology.Node]ledger.Body{source: missed, target: {Data: "v"}} {
		r, w := &Recorder{arrivals: newSightings(arrivalSpan)}, worldAt(2000)
		w.migrating = true
		r.arrivals.note(target, "k", 1990)
		r.batch.reset()
		r.batch.addEvents(passage{node: target, events: []subscriber.Event{{Key: "k", Kind: subscriber.Deadline}}})
		r.batch.addEvents(passage{node: node, events: []subscriber.Event{{Key: "k", Kind: subscriber.Expired}}})
		r.batch.sheets[0].after = recorded(5000)
		var bodies []ledger.Body
		r.applyEvents(w, false, func(_ int, f ledger.Firing) { bodies = append(bodies, f.Body) })
		assert.Equal(t, []ledger.Body{want}, bodies)
		assert.Equal(t, node == source, r.batch.sheets[0].after.Recorded)
	}
}

package backstop

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ttlbridge/ttlbridge/ledger"
)

func rushingAgenda() *Agenda {
	return &Agenda{Memo: ledger.NewMemo(), limit: 1000, phase: rushing, burstEnd: 100}
}

func dueTimer() *ledger.Timer {
	return &ledger.Timer{Recorded: true, Entry: ledger.Entry{ID: 1, Due: 100}}
}

func (a *Agenda) see(size int, page ...string) {
	a.known.BurstSize, a.burst = size, page
	a.turn(200)
}

func TestSpentTimersAreRememberedUntilASweepHasFoundNone(t *testing.T) {
	for _, page := range [][]string{nil, {"live"}} {
		a, change := rushingAgenda(), &ledger.Change{}
		for i := 0; !a.Memo.Full(); i++ {
			require.True(t, a.LeaveSpent(change, strconv.Itoa(i), dueTimer(), false, true))
		}
		a.see(a.left+1, page...)
		a.EndSweep(change)
		assert.True(t, a.Memo.IsSpent("0", dueTimer()), "it would fire again after the page %v", page)
	}
}

func TestARushEndsOnlyWhenEveryTimerOfTheBurstIsSpent(t *testing.T) {
	a, change := rushingAgenda(), &ledger.Change{}
	a.LeaveSpent(change, "a", dueTimer(), false, true)
	a.LeaveSpent(change, "b", dueTimer(), false, true)
	a.LeaveSpent(change, "b", dueTimer(), true, true)
	a.LeaveSpent(change, "a", dueTimer(), true, false) // set again, so it leaves the burst
	a.see(2, "b", "c")
	assert.Equal(t, rushing, a.phase)
	assert.Equal(t, []string{"c"}, a.burst)

	a.LeaveSpent(change, "c", dueTimer(), false, true)
	a.see(2, "b", "c")
	assert.Equal(t, resting, a.phase)
}

package chaos

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"
)

func did(a action, at, due int64, body string) op {
	return op{action: a, at: at, due: due, body: body, node: "old", outcome: acknowledged}
}

func (o op) but(result outcome) op {
	o.outcome = result
	return o
}

func expired(due, stored int64, body string) firing {
	if body == "" {
		return firing{cause: "expired", due: due, stored: stored, payload: "missed"}
	}
	return firing{cause: "expired", due: due, stored: stored, body: body}
}

func recovered(due, stored int64, body string) firing {
	return firing{cause: "recovered", due: due, stored: stored, body: body}
}

func TestCheckerExcusesOnlyWhatTheGuaranteesDo(t *testing.T) {
	var (
		during   = span{4000, 6000}
		calm     = fault{span: during} // it hits NATS or the standby
		covered  = fault{span: during, stall: during}
		gap      = fault{span: during, stall: during, gap: during}
		slowScan = fault{span: during, stall: during, gap: during, settling: span{6000, 8950}}
		failover = fault{span: during, stall: during, gap: during, rollback: span{4000, 4001}, deposed: "old"}
		reshard  = fault{span: during, moved: []int{0}}

		due5000, due9000 = did(set, 1000, 5000, "a"), did(set, 1000, 9000, "a")
		cancelAt4500     = did(cancel, 4500, -2, "a")
	)
	type (
		ops     = []op
		firings = []firing
	)
	for name, c := range map[string]struct {
		fault   fault
		ops     ops
		firings firings
		want    verdict
	}{
		"fired":                              {calm, ops{due5000}, firings{expired(5000, 5001, "a")}, nil},
		"fired late":                         {calm, ops{due5000}, firings{expired(5000, 90000, "a")}, nil},
		"cancelled":                          {calm, ops{due5000, cancelAt4500}, nil, nil},
		"lost":                               {calm, ops{due5000}, nil, verdict{lost}},
		"doubled":                            {gap, ops{due5000}, firings{expired(5000, 5001, "a"), expired(5002, 5003, "")}, verdict{doubled}},
		"never set":                          {gap, nil, firings{expired(5000, 5001, "a")}, verdict{doubled}},
		"early by a millisecond":             {gap, ops{due5000}, firings{expired(5000, 4999, "a")}, verdict{early}},
		"another body":                       {gap, ops{due5000}, firings{expired(5000, 5001, "b")}, verdict{wrongBody}},
		"another deadline":                   {calm, ops{due5000}, firings{expired(5001, 5002, "a")}, verdict{wrongDue}},
		"a deadline that migrated":           {reshard, ops{due5000}, firings{expired(5001, 5002, "a")}, nil},
		"missed in a migration":              {reshard, ops{due5000}, firings{expired(5300, 5301, "")}, verdict{missedMigrated}},
		"missed long after a migration":      {reshard, ops{due9000}, firings{expired(9000, 9001, "")}, verdict{wrongBody}},
		"missed while another slot migrated": {fault{span: during, moved: []int{1}}, ops{due5000}, firings{expired(5000, 5001, "")}, verdict{wrongBody}},
		"set again at once as a migration began": {reshard, ops{did(set, 1000, 3990, "a"), did(set, 4050, 9000, "b")},
			firings{expired(4500, 4501, ""), expired(9000, 9001, "b")}, verdict{missedMigrated}},
		"missed before a migration began": {reshard, ops{did(set, 1000, 3990, "a"), did(set, 4050, 9000, "b")},
			firings{expired(3990, 3991, ""), expired(9000, 9001, "b")}, verdict{wrongBody}},
		"missed before a migration, and set again late": {reshard, ops{did(set, 1000, 3800, "a"), did(set, 4050, 9000, "b")},
			firings{expired(4500, 4501, ""), expired(9000, 9001, "b")}, verdict{wrongBody}},

		"two lives":       {calm, ops{due5000, did(set, 5001, 5003, "b")}, firings{expired(5004, 5005, ""), expired(5000, 5006, "a")}, verdict{missedLate}},
		"one life of two": {covered, ops{due5000, did(set, 5001, 9000, "b")}, firings{expired(9000, 9001, "b")}, verdict{lost}},
		"the next life's body": {calm, ops{due5000, did(set, 5001, 9000, "b")},
			firings{expired(5000, 5002, "b"), expired(9000, 9001, "b")}, verdict{wrongBody}},

		"a standby excuses no loss":       {covered, ops{did(set, 4100, 5000, "a")}, nil, verdict{lost}},
		"a standby excuses no cancel":     {covered, ops{due5000, cancelAt4500}, firings{recovered(5000, 6000, "a")}, verdict{afterCancel}},
		"a standby excuses no stale body": {covered, ops{due5000, did(edit, 4500, 5000, "b")}, firings{expired(5000, 6000, "a")}, verdict{wrongBody}},
		"missed in a takeover":            {covered, ops{did(set, 4100, 5000, "a")}, firings{expired(5001, 6000, "")}, verdict{missedInStall}},
		"missed, though read before":      {covered, ops{due5000}, firings{expired(5000, 6000, "")}, verdict{wrongBody}},
		"missed, though there was time":   {covered, ops{did(set, 4100, 9000, "a")}, firings{expired(9000, 9001, "")}, verdict{wrongBody}},
		"missed while NATS was away":      {calm, ops{did(set, 4100, 5000, "a")}, firings{expired(5000, 6000, "")}, verdict{wrongBody}},

		"recovered":                         {gap, ops{due5000}, firings{recovered(5000, 6001, "a")}, nil},
		"recorded, and lost in a gap":       {gap, ops{due5000}, nil, verdict{lost}},
		"set and gone in a gap":             {gap, ops{did(set, 4100, 5000, "a")}, nil, verdict{goneInGap}},
		"set in a gap, and due after it":    {gap, ops{did(set, 4100, 6001, "a")}, nil, verdict{lost}},
		"moved into a gap":                  {gap, ops{due9000, did(move, 4500, 5000, "a")}, nil, verdict{movedIntoGap}},
		"moved within a gap, and lost":      {gap, ops{due5000, did(move, 4500, 5500, "a")}, nil, verdict{lost}},
		"moved within a gap":                {gap, ops{due5000, did(move, 4500, 5500, "a")}, firings{recovered(5000, 6001, "a")}, verdict{movedInGap}},
		"moved out of a gap, and recovered": {gap, ops{due5000, did(move, 4500, 9000, "a")}, firings{recovered(5000, 6001, "a")}, verdict{early}},
		"set again in a gap":                {gap, ops{due5000, did(set, 5500, 9000, "b")}, firings{expired(9000, 9001, "b")}, verdict{setAgainInGap}},
		"set again after a gap":             {gap, ops{due5000, did(set, 7000, 9000, "b")}, firings{expired(9000, 9001, "b")}, verdict{lost}},
		"cancelled in a gap":                {gap, ops{due5000, cancelAt4500}, firings{recovered(5000, 6001, "a")}, verdict{cancelledInGap}},
		"cancelled in a gap, due after it":  {gap, ops{due9000, cancelAt4500}, firings{recovered(9000, 9001, "a")}, verdict{afterCancel}},
		"cancelled before a gap":            {gap, ops{due5000, did(cancel, 2000, -1, "a")}, firings{recovered(5000, 6001, "a")}, verdict{afterCancel}},
		"edited in a gap":                   {gap, ops{due5000, did(edit, 4500, 5000, "b")}, firings{recovered(5000, 6001, "a")}, verdict{lastValueRead}},
		"edited in a gap, due long after":   {gap, ops{due9000, did(edit, 4500, 9000, "b")}, firings{expired(9000, 9001, "a")}, verdict{wrongBody}},
		"edited before a gap":               {gap, ops{due5000, did(edit, 2000, 5000, "b")}, firings{recovered(5000, 6001, "a")}, verdict{wrongBody}},

		"edited in a gap, due before the scan": {slowScan, ops{due9000, did(edit, 4500, 9000, "b")}, firings{expired(9000, 9001, "a")}, verdict{lastValueRead}},
		"edited during the scan":               {slowScan, ops{due9000, did(edit, 7000, 9000, "b")}, firings{expired(9000, 9001, "a")}, verdict{wrongBody}},
		"missed by the scan":                   {slowScan, ops{did(set, 4100, 7000, "a")}, firings{expired(7050, 7051, "")}, verdict{missedUnscanned}},
		"lost before the scan":                 {slowScan, ops{did(set, 4100, 7000, "a")}, nil, verdict{lost}},

		"a cancel in doubt took effect":     {calm, ops{due9000, cancelAt4500.but(inDoubt)}, nil, nil},
		"a cancel in doubt did not":         {calm, ops{due9000, cancelAt4500.but(inDoubt)}, firings{expired(9000, 9001, "a")}, nil},
		"an edit in doubt excuses no loss":  {calm, ops{due9000, did(edit, 4500, 9000, "b").but(inDoubt)}, nil, verdict{lost}},
		"unreplicated in a failover":        {failover, ops{did(set, 3999, 9000, "a").but(unreplicated)}, nil, verdict{writeUndone}},
		"unreplicated long before":          {failover, ops{due9000.but(unreplicated)}, nil, verdict{lost}},
		"replicated in a failover":          {failover, ops{did(set, 3999, 9000, "a")}, nil, verdict{lost}},
		"expired on both primaries":         {failover, ops{did(set, 1000, 3999, "a")}, firings{expired(3999, 4000, "a"), expired(6000, 6001, "")}, verdict{expiryUndone}},
		"lost to a record that came back":   {failover, ops{did(set, 1000, 4000, "a"), did(set, 5000, 6050, "b")}, firings{expired(4000, 4001, "a")}, verdict{writeUndone}},
		"lost after the record was renewed": {failover, ops{did(set, 1000, 4000, "a"), did(set, 5000, 9000, "b")}, firings{expired(4000, 4001, "a")}, verdict{lost}},
		"doubled after a failover":          {failover, ops{due9000}, firings{expired(9000, 9001, "a"), expired(9002, 9003, "")}, verdict{doubled}},
	} {
		t.Run(name, func(t *testing.T) {
			r := check(map[timerID]story{{keys{}, "k"}: {c.ops, c.firings}}, &timeline{faults: []fault{c.fault}, grace: 100})
			want := map[class]int{}
			for _, class := range c.want {
				want[class]++
			}
			require.Equal(t, want, r.counts)
			require.Len(t, r.examples, r.violations())
		})
	}
}

func TestCheckerJoinsTwoGapsOnlyForATimerThatTheScanHadYetToFind(t *testing.T) {
	for name, c := range map[string]struct {
		ops     []op
		scanned int64
		want    class
	}{
		"the second gap interrupts the scan": {[]op{did(set, 5000, 6500, "a")}, 9500, goneInGap},
		"the scan ended before it":           {[]op{did(set, 5000, 6500, "a")}, 7900, lost},
		"recorded before the first":          {[]op{did(set, 1000, 6500, "a")}, 9500, lost},
		"set between the gaps":               {[]op{did(set, 6100, 6500, "a")}, 9500, lost},
		"due after the second":               {[]op{did(set, 5000, 9200, "a")}, 9500, lost},
		"only edited in the first":           {[]op{did(set, 1000, 6500, "a"), did(edit, 5000, 6500, "b"), did(set, 8500, 9900, "c"), did(cancel, 9800, -2, "c")}, 9500, lost},
		"set again between the gaps":         {[]op{did(set, 5000, 6500, "a"), did(set, 7000, 9900, "b"), did(cancel, 9800, -2, "b")}, 9500, lost},
		"moved into the first":               {[]op{did(set, 1000, 8500, "a"), did(move, 5000, 5500, "a")}, 9500, movedIntoGap},
	} {
		first, second := span{4000, 6000}, span{8000, 9000}
		r := check(map[timerID]story{{keys{}, "k"}: {ops: c.ops}}, &timeline{grace: 100, faults: []fault{
			{span: first, stall: first, gap: first, settling: span{6000, c.scanned}},
			{span: second, stall: second, gap: second, settling: span{9000, 9500}},
		}})
		require.Equal(t, map[class]int{c.want: 1}, r.counts, name)
	}
}

func TestOneSeedGivesOnePlan(t *testing.T) {
	plans := func(seed uint64) (all [][]step) {
		rng := rand.New(rand.NewPCG(seed, 0))
		for serial := range 100 {
			_, steps := pick(rng, sources...).plan(rng, serial)
			all = append(all, steps)
		}
		return all
	}
	require.Equal(t, plans(1), plans(1))
	require.NotEqual(t, plans(1), plans(2))
}

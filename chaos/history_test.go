package chaos

import (
	"fmt"
	"slices"
	"time"
)

// All times are Unix milliseconds. Every process runs on one machine, so Redis, NATS and the test share a clock.
func now() int64 { return time.Now().UnixMilli() }

func clock(ms int64) string { return time.UnixMilli(ms).UTC().Format("15:04:05.000") }

type action string

const (
	set    action = "set" // of a timer that does not exist, perhaps no longer
	move   action = "move"
	edit   action = "edit"
	cancel action = "cancel"
)

type outcome string

const (
	acknowledged outcome = "acknowledged" // and on a replica, where there is one
	unreplicated outcome = "unreplicated" // acknowledged by the primary alone
	inDoubt      outcome = "in doubt"     // sent and never answered; the timer's last command
)

// op is an entry of the load's log: a command that took effect, or may have.
type op struct {
	action  action
	body    string // what the timer would deliver from now on
	at      int64  // when Redis ran it; if in doubt, when it was sent
	due     int64  // the deadline from now on; negative without one
	node    string
	slot    int // of its key
	outcome outcome
}

func (o op) String() string {
	text := fmt.Sprintf("%s %s (%s, %s)", clock(o.at), o.action, o.outcome, o.node)
	if o.due < 0 {
		return text
	}
	return fmt.Sprintf("%s due %s body %.40q", text, clock(o.due), o.body)
}

// firing is a message in the stream.
type firing struct {
	id, cause, payload, body string
	due, stored              int64
}

func (f firing) String() string {
	return fmt.Sprintf("%s stored as %s, due %s, id %s, body %.40q %s", clock(f.stored), f.cause, clock(f.due), f.id, f.body, f.payload)
}

// span includes both its ends. The zero value is no time at all.
type span struct{ from, to int64 }

func (s span) overlaps(from, to int64) bool { return s != span{} && s.from <= to && from <= s.to }

// fault is an entry of the fault log. One with nothing but a name and a time excuses nothing.
type fault struct {
	name string
	span
	stall    span   // no instance could record
	gap      span   // no instance heard Redis; lies within stall
	settling span   // from the gap's end until the bridge had read every timer again
	rollback span   // what deposed did in this time may never have reached its successor
	deposed  string // a primary's address
	moved    []int  // the slots that migrated
}

func (f fault) String() string {
	text := fmt.Sprintf("%s to %s %s", clock(f.from), clock(f.to), f.name)
	for i, s := range []span{f.stall, f.gap, f.settling, f.rollback} {
		if s != (span{}) {
			text += fmt.Sprintf("; %s %s to %s", []string{"stall", "gap", "settling", "rollback"}[i], clock(s.from), clock(s.to))
		}
	}
	return text
}

// timeline is the fault log. Stalls are in order and do not overlap.
type timeline struct {
	faults []fault
	// grace is how long a working bridge may take to record a write.
	grace int64
}

// unread reports whether a write at from may still have been unrecorded at to,
// because no instance had a whole grace period for it in between.
func (tl *timeline) unread(from, to int64) bool {
	for i := range tl.faults {
		if s := tl.faults[i].stall; s.overlaps(from, to) {
			if s.from-from > tl.grace {
				return false
			}
			from = s.to
		}
	}
	return to-from <= tl.grace
}

// unknown is unread, but knows that a write in a gap has to wait for the scan.
func (tl *timeline) unknown(from, to int64) bool {
	return tl.unread(from, to) || tl.any(func(f fault) bool { return tl.swallows(f, from) && tl.unread(f.settling.to, to) })
}

// swallows reports whether an event was in the fault's gap, or came too late before it to be recorded.
func (tl *timeline) swallows(f fault, at int64) bool {
	return f.gap != span{} && at <= f.gap.to && tl.unread(at, f.gap.from)
}

// gapAt returns the last gap that may have swallowed an event.
func (tl *timeline) gapAt(at int64) (span, bool) {
	for _, f := range slices.Backward(tl.faults) {
		if tl.swallows(f, at) {
			return f.gap, true
		}
	}
	return span{}, false
}

func (tl *timeline) any(match func(fault) bool) bool { return slices.ContainsFunc(tl.faults, match) }

// during returns the part of the timeline that can bear on the given time.
func (tl *timeline) during(from, to int64) *timeline {
	part := &timeline{grace: tl.grace}
	for i := range tl.faults {
		if f := &tl.faults[i]; f.overlaps(from-tl.grace, to+tl.grace) {
			part.faults, to = append(part.faults, *f), max(to, f.settling.to)
		}
	}
	return part
}

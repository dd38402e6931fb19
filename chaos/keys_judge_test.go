package chaos

import "slices"

// life is a key from a set to its expiry or cancellation.
type life struct {
	*timeline
	ops []op // of all the key's lives
	// first and last are the places of its own.
	first, last int
}

// judge pairs firings with lives in the way that leaves least to explain. A firing without its payload
// does not say which life it ends, and a key has few, so every way is tried.
func (keys) judge(s story, tl *timeline) verdict {
	var lives []life
	for i, o := range s.ops {
		if o.action == set {
			lives = append(lives, life{timeline: tl, ops: s.ops, first: i})
		}
		lives[len(lives)-1].last = i
	}
	v, _ := pair(lives, 0, s.firings)
	return v
}

// pair judges the lives from i on. Of two equal verdicts, it takes the one whose pairs have more in common.
func pair(lives []life, i int, firings []firing) (best verdict, cost int) {
	if i == len(lives) {
		for _, f := range firings {
			best = append(best, surplus(lives, f))
		}
		return best, 10*best.weight() + len(firings)
	}
	rest, cost := pair(lives, i+1, firings)
	best = lives[i].mildest(lives[i].silent)
	best, cost = append(best, rest...), cost+10*best.weight()
	for j, f := range firings {
		rest, total := pair(lives, i+1, slices.Delete(slices.Clone(firings), j, j+1))
		v := lives[i].mildest(func(gap span, unheard bool) verdict { return lives[i].fired(f, gap, unheard) })
		if total += 10 * v.weight(); !lives[i].resembles(f) {
			total += 2
		}
		if total < cost {
			best, cost = append(v, rest...), total
		}
	}
	return best, cost
}

// surplus judges a firing for which no life is left. A deposed primary can cause one: it expires
// the key as it last knew it, and its successor never learns of that.
func surplus(lives []life, f firing) class {
	for _, l := range lives {
		for _, fault := range l.faults {
			var held op
			for _, o := range l.own() {
				if o.at <= fault.rollback.from || o.node == fault.deposed {
					held = o
				}
			}
			if fault.rollback.overlaps(held.due, held.due+l.grace) && f.stored >= held.due && (f.payload == "missed" || f.body == held.body) {
				return expiryUndone
			}
		}
	}
	return doubled
}

func (l life) own() []op { return l.ops[l.first : l.last+1] }

func (l life) cancelled() bool { return l.ops[l.last].due < 0 }

func (l life) end() int64 {
	if l.cancelled() {
		return l.ops[l.last].at
	}
	return l.ops[l.last].due
}

// mildest judges the life for each gap that may have swallowed its end. Nobody touches a key whose deadline was set in
// a gap until the scan finds it, so Redis may notice its expiry only in another gap that interrupts the scan.
func (l life) mildest(judge func(gap span, unheard bool) verdict) verdict {
	best := judge(l.gapAt(l.end()))
	final := l.ops[l.last]
	dated := l.own()[slices.IndexFunc(l.own(), func(o op) bool { return o.due == final.due })]
	for _, next := range l.faults {
		interrupted := func(f fault) bool {
			return l.swallows(f, dated.at) && l.swallows(f, final.at) && next.gap.from <= f.settling.to
		}
		untouched := l.last+1 == len(l.ops) || l.unread(l.ops[l.last+1].at, next.gap.from)
		if next.gap.from > l.end() && !l.cancelled() && untouched && l.any(interrupted) {
			if v := judge(next.gap, true); v.weight() < best.weight() {
				best = v
			}
		}
	}
	return best
}

func (l life) resembles(f firing) bool {
	return slices.ContainsFunc(l.own(), func(o op) bool { return o.due == f.due || o.body == f.body })
}

// silent judges a life without a firing. Only an expiry that nobody heard can excuse that.
func (l life) silent(gap span, unheard bool) verdict {
	if l.cancelled() {
		return nil
	}
	// A record that fired from a deposed primary is back in the ledger, and the stream knows its id.
	firedBefore := func(o op) bool {
		return o.due < l.ops[l.first].at && l.any(func(f fault) bool { return f.rollback.overlaps(o.due, o.due) })
	}
	switch {
	case !unheard && slices.ContainsFunc(l.outdated(), firedBefore):
		return verdict{writeUndone}
	case !unheard:
		return verdict{lost}
	case !slices.ContainsFunc(l.own(), func(o op) bool { return !l.unknown(o.at, l.end()) }):
		return verdict{goneInGap}
	case slices.ContainsFunc(l.outdated(), func(o op) bool { return o.due > gap.to }):
		return verdict{movedIntoGap} // recorded, due after the gap, and gone
	case l.last+1 < len(l.ops) && l.unread(l.end(), l.ops[l.last+1].at):
		return verdict{setAgainInGap} // recorded, and the key has a new deadline
	}
	return verdict{lost}
}

// outdated returns the earlier states that the ledger may still have held at the life's end,
// because a gap swallowed the write that followed. They can be those of an earlier life.
func (l life) outdated() (states []op) {
	for i := l.last; i > 0 && l.unknown(l.ops[i].at, l.end()); i-- {
		if _, unheard := l.gapAt(l.ops[i].at); unheard {
			states = append(states, l.ops[i-1])
		}
	}
	return states
}

// fired judges f as the firing of this life.
func (l life) fired(f firing, gap span, unheard bool) (v verdict) {
	final, outdated := l.ops[l.last], l.outdated()
	oldDue := slices.ContainsFunc(outdated, func(o op) bool { return l.sameDue(f, o) })
	// A timer whose key has really gone in a gap is recovered if its record was due by the gap's end.
	// After a move that was heard but never read, it may have been, and the time of the discovery stands in.
	moveUnread := slices.ContainsFunc(l.ops[:l.last+1], func(o op) bool {
		return o.action != cancel && o.at <= gap.to && l.unread(o.at, gap.from)
	})
	byRecord := f.cause == "recovered" && unheard && f.stored >= max(f.due, l.end()) &&
		(oldDue && f.due <= gap.to || !oldDue && moveUnread && f.due >= gap.to)
	// To the bridge, a key's arrival on another node is one more write.
	// So is a next life there that begins before the overdue key on the source has been looked at.
	until := final.due
	if l.last+1 < len(l.ops) && l.unread(final.due, l.ops[l.last+1].at) {
		until = max(until, l.ops[l.last+1].at)
	}
	justMigrated := l.any(func(fault fault) bool {
		return l.migrated(fault, min(until, f.stored)) && l.unread(fault.to, final.due)
	})
	switch {
	case l.cancelled() && byRecord:
		v = verdict{cancelledInGap}
	case l.cancelled():
		return verdict{afterCancel}
	case f.stored < final.due && oldDue && surplus([]life{l}, f) == expiryUndone:
		return verdict{expiryUndone} // it was moved on the successor, whose firing has the same id and was dropped
	case f.stored < final.due:
		return verdict{early}
	case l.sameDue(f, final):
	case byRecord:
		v = verdict{movedInGap}
	case f.cause != "recovered" && oldDue:
		v = verdict{lastValueRead}
	case f.cause == "recovered" || !justMigrated && !l.unknown(final.at, final.due):
		v = verdict{wrongDue} // the time of the event stands in only where the last write was never read
	}

	switch missed := f.payload == "missed" && f.body == ""; {
	case f.payload == "" && f.body == final.body:
		return v
	case missed && l.end()-final.at <= l.grace:
		return append(v, missedLate)
	case missed && l.unread(final.at, l.end()):
		return append(v, missedInStall)
	case missed && l.unknown(final.at, l.end()):
		return append(v, missedUnscanned)
	case missed && justMigrated:
		return append(v, missedMigrated)
	case f.payload == "" && slices.ContainsFunc(outdated, func(o op) bool { return o.body == f.body }):
		return slices.Compact(append(v, lastValueRead))
	case f.payload == "" && len(v) == 0 && surplus([]life{l}, f) == expiryUndone:
		return verdict{expiryUndone} // it came first, and the stream dropped the successor's firing, which has the same id
	}
	return verdict{wrongBody}
}

// sameDue allows for MIGRATE, which sends the time left, so that a deadline slips by the time in transit.
func (l life) sameDue(f firing, o op) bool {
	slip := f.due - o.due
	return slip == 0 || slip > 0 && slip <= l.grace &&
		l.any(func(fault fault) bool { return l.migrated(fault, o.due) })
}

// migrated reports whether the fault may have moved the key between its set and the given time.
func (l life) migrated(f fault, until int64) bool {
	born := l.ops[l.first]
	return slices.Contains(f.moved, born.slot) && f.overlaps(born.at, until)
}

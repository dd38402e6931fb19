package recorder

import (
	"hash/maphash"
	"maps"
	"slices"

	"github.com/ttlbridge/ttlbridge/topology"
)

// In a cluster, two nodes can each report an expiry of one key. The spans are in ms.
const (
	// echoSpan is how far a promoted replica may have lagged for the expiries that it repeats to be recognised.
	// It is short, because a key that is set again in the gap and expires at once looks the same, and would be lost.
	echoSpan = 100
	// arrivalSpan is how long a key is remembered as read on the target of a migration, while the source may
	// still hold its last life.
	arrivalSpan = 10_000

	maxSightings = 50_000 // for each node and span
)

var sightingSeed = maphash.MakeSeed()

// sightings remembers which keys were seen last on each primary.
type sightings struct {
	span  int64
	nodes map[*topology.Node]*lately
}

// lately holds the hashes of a node's last two spans of keys.
type lately struct {
	since        int64
	newer, older map[uint64]struct{}
}

func newSightings(span int64) sightings { return sightings{span, map[*topology.Node]*lately{}} }

func (s sightings) note(node *topology.Node, key string, at int64) {
	l := s.nodes[node]
	if l == nil {
		l = &lately{}
		s.nodes[node] = l
	}
	if l.newer == nil || at-l.since > s.span || len(l.newer) == maxSightings {
		l.since, l.newer, l.older = at, map[uint64]struct{}{}, l.newer
	}
	l.newer[maphash.String(sightingSeed, key)] = struct{}{}
}

// age is told that node was still a primary at the given time, and forgets what it saw long before.
// What a node saw last before it failed is kept, however long its successor takes.
func (s sightings) age(node *topology.Node, at int64) {
	if l := s.nodes[node]; l != nil && at-l.since > 2*s.span {
		delete(s.nodes, node)
	}
}

// elsewhere reports whether key was seen lately on a node other than this one.
func (s sightings) elsewhere(node *topology.Node, key string) bool {
	hash := maphash.String(sightingSeed, key)
	for other, l := range s.nodes {
		_, newer := l.newer[hash]
		_, older := l.older[hash]
		if other != node && (newer || older) {
			return true
		}
	}
	return false
}

// keep forgets the nodes that are not among the primaries.
func (s sightings) keep(primaries []*topology.Node) {
	maps.DeleteFunc(s.nodes, func(node *topology.Node, _ *lately) bool { return !slices.Contains(primaries, node) })
}

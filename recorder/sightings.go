package recorder

import (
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

	// maxSightings bounds the bytes for each node and span, with sightingSize beside each key.
	maxSightings, sightingSize = 4 << 20, 40
)

// sightings remembers which keys were seen last on each primary.
type sightings struct {
	span  int64
	nodes map[*topology.Node]*lately
}

// lately holds a node's last two spans of keys.
type lately struct {
	since        int64
	size         int // of newer
	newer, older map[string]struct{}
}

func newSightings(span int64) sightings { return sightings{span, map[*topology.Node]*lately{}} }

func (s sightings) note(node *topology.Node, key string, at int64) {
	l := s.nodes[node]
	if l == nil {
		l = &lately{}
		s.nodes[node] = l
	}
	if l.newer == nil || at-l.since > s.span || l.size >= maxSightings {
		l.since, l.size, l.newer, l.older = at, 0, map[string]struct{}{}, l.newer
	}
	l.newer[key], l.size = struct{}{}, l.size+len(key)+sightingSize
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
	for other, l := range s.nodes {
		_, newer := l.newer[key]
		_, older := l.older[key]
		if other != node && (newer || older) {
			return true
		}
	}
	return false
}

// keys returns all that were seen lately.
func (s sightings) keys() (keys []string) {
	for _, l := range s.nodes {
		keys = slices.AppendSeq(slices.AppendSeq(keys, maps.Keys(l.newer)), maps.Keys(l.older))
	}
	return keys
}

// keep forgets the nodes that are not among the primaries.
func (s sightings) keep(primaries []*topology.Node) {
	maps.DeleteFunc(s.nodes, func(node *topology.Node, _ *lately) bool { return !slices.Contains(primaries, node) })
}

package testkit

import (
	"context"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const slotCount = 16384

// Cluster is a Redis Cluster that fails over after a second and a half of silence.
type Cluster struct {
	// Nodes are all members, whether they run or not. One that is started again rejoins.
	Nodes []*Redis
	// Client sends each command to its key's primary.
	Client *redis.ClusterClient

	t    testing.TB
	args []string
	ids  map[*Redis]string
}

// StartCluster starts primaries with equal shares of the slots and replicas for each, all with extra arguments.
// Nodes has the primaries first. A failover without a command needs three primaries.
func StartCluster(t testing.TB, primaries, replicas int, args ...string) *Cluster {
	t.Helper()
	c := &Cluster{t: t, args: args, ids: map[*Redis]string{}}
	for i := range primaries * (1 + replicas) {
		node := c.newNode()
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", i+1)
		if i < primaries {
			node.Do("CLUSTER", "ADDSLOTSRANGE", i*slotCount/primaries, (i+1)*slotCount/primaries-1)
		}
		c.join(node)
	}
	c.waitAcquainted()
	for i, replica := range c.Nodes[primaries:] {
		replica.Do("CLUSTER", "REPLICATE", c.ids[c.Nodes[i%primaries]])
	}
	for i, replica := range c.Nodes[primaries:] {
		replica.WaitInSync(c.Nodes[i%primaries])
	}
	var seeds []string
	for _, node := range c.Nodes {
		seeds = append(seeds, node.Addr)
	}
	// After a failure the client would otherwise keep to the dead primary for a minute.
	c.Client = redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: seeds, ReadTimeout: Patience, MaxRedirects: 16, DialerRetries: 1, ClusterStateReloadInterval: 100 * time.Millisecond,
	})
	t.Cleanup(func() { _ = c.Client.Close() })
	c.WaitHealthy()
	return c
}

// URL returns the address of the first node alone, as TTLBRIDGE_REDIS_URL takes it.
func (c *Cluster) URL() string { return c.Nodes[0].URL() }

// Primaries returns the primaries that run, with slots or without.
func (c *Cluster) Primaries() []*Redis {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Redis) bool { return !node.IsPrimary() })
}

// Slot returns the hash slot of key.
func (c *Cluster) Slot(key string) int {
	c.t.Helper()
	slot, err := c.running()[0].Client.ClusterKeySlot(c.t.Context(), key).Result()
	require.NoError(c.t, err)
	return int(slot)
}

// Owner waits until a primary that runs holds the slot, and returns it.
func (c *Cluster) Owner(slot int) (owner *Redis) {
	c.t.Helper()
	Eventually(c.t, func() bool {
		for _, owner = range c.running() {
			if slices.ContainsFunc(c.ranges(owner), func(r redis.ClusterSlot) bool {
				return r.Start <= slot && slot <= r.End && r.Nodes[0].ID == c.ids[owner]
			}) {
				return true
			}
		}
		return false
	}, "an owner of slot %d", slot)
	return owner
}

// ReplicaOf waits until primary has a replica with all that was written so far, and returns it.
func (c *Cluster) ReplicaOf(primary *Redis) *Redis {
	c.t.Helper()
	i := -1
	Eventually(c.t, func() bool {
		i = slices.IndexFunc(c.Nodes, func(node *Redis) bool { return node.says("master_port:"+primary.Port, "INFO", "replication") })
		return i >= 0
	}, "a replica of %s", primary.name)
	c.Nodes[i].WaitInSync(primary)
	return c.Nodes[i]
}

// WaitHealthy waits until the nodes that run serve every slot, and agree on each slot's owner and each node's role.
func (c *Cluster) WaitHealthy() {
	c.t.Helper()
	Eventually(c.t, func() bool {
		nodes := c.running()
		var views []string
		for _, node := range nodes {
			view := ""
			for _, r := range c.ranges(node) {
				if !slices.ContainsFunc(nodes, func(owner *Redis) bool { return c.ids[owner] == r.Nodes[0].ID }) {
					return false
				}
				view += fmt.Sprintln(r.Start, r.End, r.Nodes[0].ID)
			}
			members := node.ask("CLUSTER", "NODES")
			for _, member := range nodes {
				_, line, _ := strings.Cut(members, c.ids[member]+" "+member.Addr)
				line, _, _ = strings.Cut(line, "\n")
				view += fmt.Sprintln(strings.Contains(line, "master"), strings.Contains(line, "fail"))
			}
			views = append(views, view)
		}
		return len(slices.Compact(views)) == 1 && allSay(nodes, "cluster_state:ok", "CLUSTER", "INFO")
	}, "the cluster to agree")
	// Unlike ReloadState, this returns only when Client has loaded the slots anew.
	require.NoError(c.t, c.Client.ForEachMaster(c.t.Context(), func(context.Context, *redis.Client) error { return nil }))
}

// Failover has a replica take primary's place by CLUSTER FAILOVER, which loses no write, and returns it.
func (c *Cluster) Failover(primary *Redis) *Redis {
	c.t.Helper()
	replica := c.ReplicaOf(primary)
	var asked time.Time
	Eventually(c.t, func() bool {
		if time.Since(asked) > 6*time.Second { // Redis gives an attempt up after five.
			asked = time.Now()
			replica.Do("CLUSTER", "FAILOVER")
		}
		return replica.IsPrimary()
	}, "%s to take over", replica.name)
	c.WaitHealthy()
	return replica
}

// SuspendFailover has the nodes wait out any stall of a primary, until resume is called.
func (c *Cluster) SuspendFailover() (resume func()) {
	c.t.Helper()
	nodeTimeout := func(ms int64) {
		for _, node := range c.running() {
			node.Do("CONFIG", "SET", "cluster-node-timeout", ms)
		}
	}
	nodeTimeout(Patience.Milliseconds())
	return func() {
		// A node that has yet to get an answer would count the stall after all.
		for _, node := range c.running() {
			Eventually(c.t, func() bool { return !pingUnanswered.MatchString(node.ask("CLUSTER", "NODES")) }, "%s to hear the others", node.name)
		}
		nodeTimeout(1500)
	}
}

// pingUnanswered finds a line of CLUSTER NODES whose fifth field, the time of an open ping, is not 0.
var pingUnanswered = regexp.MustCompile(`(?m)^(\S+ ){4}[1-9]`)

// AddNode adds a primary without slots.
func (c *Cluster) AddNode() *Redis {
	c.t.Helper()
	node := c.newNode()
	c.join(node)
	c.waitAcquainted()
	c.WaitHealthy()
	return node
}

// RemoveNode stops a node that has no slots left, and has the others forget it.
func (c *Cluster) RemoveNode(node *Redis) {
	c.t.Helper()
	node.Kill()
	c.Nodes = slices.DeleteFunc(slices.Clone(c.Nodes), func(other *Redis) bool { return other == node })
	for _, other := range c.running() {
		other.ask("CLUSTER", "FORGET", c.ids[node]) // Newer servers pass this on, and then refuse it as unknown.
	}
	c.waitAcquainted()
	c.WaitHealthy()
}

func (c *Cluster) newNode() *Redis {
	c.t.Helper()
	_, bus, err := net.SplitHostPort(FreeAddr(c.t))
	require.NoError(c.t, err)
	node := StartRedis(c.t, append([]string{
		"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "1500",
		"--cluster-allow-replica-migration", "no", "--cluster-replica-validity-factor", "0",
	}, c.args...)...)
	c.ids[node] = fmt.Sprint(node.Do("CLUSTER", "MYID"))
	return node
}

// join introduces a node to every other, which is quicker than waiting for their gossip.
func (c *Cluster) join(node *Redis) {
	c.t.Helper()
	bus := node.argv[slices.Index(node.argv, "--cluster-port")+1]
	for _, other := range c.running() {
		other.Do("CLUSTER", "MEET", node.Host, node.Port, bus)
	}
	c.Nodes = append(c.Nodes, node)
}

func (c *Cluster) waitAcquainted() {
	c.t.Helper()
	Eventually(c.t, func() bool {
		return !slices.ContainsFunc(c.Nodes, func(node *Redis) bool { return !allSay(c.Nodes, c.ids[node], "CLUSTER", "NODES") }) &&
			allSay(c.Nodes, fmt.Sprintf("cluster_known_nodes:%d\r", len(c.Nodes)), "CLUSTER", "INFO")
	}, "the nodes to know each other")
}

func (c *Cluster) running() []*Redis {
	return slices.DeleteFunc(slices.Clone(c.Nodes), func(node *Redis) bool { return !node.Running() })
}

// ranges returns a node's view of the slots, which is empty if it does not answer.
func (c *Cluster) ranges(node *Redis) []redis.ClusterSlot {
	return node.Client.WithTimeout(2 * time.Second).ClusterSlots(c.t.Context()).Val() //nolint:staticcheck // Unlike CLUSTER SHARDS, it names each owner outright.
}

// Migration is a classic move of one slot, key by key.
type Migration struct {
	From, To *Redis

	cluster *Cluster
	slot    int
}

// BeginMigration marks a slot as moving to another primary. No key has moved yet.
func (c *Cluster) BeginMigration(slot int, to *Redis) *Migration {
	c.t.Helper()
	m := &Migration{From: c.Owner(slot), To: to, cluster: c, slot: slot}
	m.To.Do("CLUSTER", "SETSLOT", slot, "IMPORTING", c.ids[m.From])
	m.From.Do("CLUSTER", "SETSLOT", slot, "MIGRATING", c.ids[m.To])
	return m
}

// Move moves these keys of the slot.
func (m *Migration) Move(keys ...string) {
	m.cluster.t.Helper()
	m.From.Do(append([]any{"MIGRATE", m.To.Host, m.To.Port, "", 0, Patience.Milliseconds(), "KEYS"}, anys(keys)...)...)
}

// Step moves up to n keys, and reports whether there were any.
func (m *Migration) Step(n int) bool {
	t := m.cluster.t
	t.Helper()
	keys, err := m.From.Client.ClusterGetKeysInSlot(t.Context(), m.slot, n).Result()
	require.NoError(t, err)
	if len(keys) > 0 {
		m.Move(keys...)
	}
	return len(keys) > 0
}

// Finish moves the keys that are left and gives the slot to its new owner.
func (m *Migration) Finish() {
	c := m.cluster
	c.t.Helper()
	Eventually(c.t, func() bool { return !m.Step(1000) }, "slot %d to empty", m.slot)
	m.To.Do("CLUSTER", "SETSLOT", m.slot, "NODE", c.ids[m.To])
	m.From.Do("CLUSTER", "SETSLOT", m.slot, "NODE", c.ids[m.To])
	c.WaitHealthy()
}

// MoveSlot moves a slot to another primary by classic migration.
func (c *Cluster) MoveSlot(slot int, to *Redis) {
	c.t.Helper()
	c.BeginMigration(slot, to).Finish()
}

// MoveSlotAtomically moves a slot by atomic migration, or on a server without that by classic migration.
func (c *Cluster) MoveSlotAtomically(slot int, to *Redis) {
	c.t.Helper()
	switch from := c.Owner(slot); {
	case to.says("cluster|migration", "COMMAND", "LIST"):
		to.Do("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
	case to.says("cluster|migrateslots", "COMMAND", "LIST"):
		from.Do("CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", c.ids[to])
	default:
		c.MoveSlot(slot, to)
	}
	Eventually(c.t, func() bool { return c.Owner(slot) == to }, "slot %d to reach %s", slot, to.name)
	c.WaitHealthy()
}

package bridge

import "github.com/ttlbridge/ttlbridge/ledger"

// outdone reports whether another live instance should hold the lease rather than me.
func outdone(me ledger.Instance, instances []ledger.Instance) bool {
	for _, other := range instances {
		if other.ID == me.ID || !other.Able {
			continue
		}
		if other.Settings == me.Settings && fitter(other, me) {
			return true
		}
		// The settings of the latest start win, as in a rolling deploy, unless they would stop delivery.
		if startedLast(other.Settings, me, instances) && (other.Publishes || !me.Publishes) {
			return true
		}
	}
	return false
}

// fitter ranks two instances with the same settings: by hearing Redis, then by having no gap, then by reaching NATS.
func fitter(other, me ledger.Instance) bool {
	if other.Able != me.Able {
		return other.Able
	} else if other.Whole != me.Whole {
		return other.Whole
	}
	return other.Publishes && !me.Publishes
}

// startedLast reports whether the instance that started last, of those with these settings or with mine, has these.
func startedLast(settings string, me ledger.Instance, instances []ledger.Instance) bool {
	latest := me
	for _, other := range instances {
		later := other.Started > latest.Started || other.Started == latest.Started && other.ID > latest.ID
		if later && (other.Settings == settings || other.Settings == me.Settings) {
			latest = other
		}
	}
	return latest.Settings != me.Settings
}

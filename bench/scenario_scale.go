package main

import (
	"context"
	"fmt"
	"time"
)

// A size is one column of a scale scenario.
type size struct {
	label   string
	setup   setup
	distant int
}

func scale() []scenario {
	some, many, most, routes := scaled(100_000), scaled(1_000_000), scaled(10_000_000), max(2, scaled(1000))
	rate, atOnce := scaled(2000), scaled(50_000)
	return []scenario{
		scaleScenario("pending", rate, atOnce,
			size{number(many) + " pending", setup{}, many},
			size{number(most) + " pending", setup{}, most}),
		scaleScenario("payload", scaled(200), scaled(2000),
			size{"10 KB", setup{size: maxPayload / 10}, scaled(2000)},
			size{"100 KB", setup{size: maxPayload}, scaled(2000)}),
		scaleScenario("routes", rate, atOnce,
			size{"1 route", setup{}, some},
			size{number(routes) + " routes", setup{routes: routes}, some}),
		scaleScenario("cluster", rate, atOnce,
			size{"1 node", setup{}, some},
			size{"3 nodes", setup{nodes: 3}, some}),
	}
}

// scaleScenario gives ttlbridge the same work at each size.
func scaleScenario(what string, rate, atOnce int, sizes ...size) scenario {
	d := span(3 * time.Second)
	measure := func(ctx context.Context, r *rig) error {
		o, err := r.flow(ctx, rate, d, nil)
		if err != nil {
			return err
		}
		r.noteLateness(o)
		r.noteRSS("Bridge's RSS before the burst")
		o, err = r.fireAtOnce(ctx, atOnce)
		r.note("Time to fire the burst, s", o.took.Seconds())
		r.notePeakRSS("Bridge's peak RSS")
		return err
	}
	s := scenario{
		name: "scale-" + what,
		about: fmt.Sprintf("Distant timers are set once. Beside them, %s a second are set and fired for %s, and then a burst of %s.",
			number(rate), d, number(atOnce)),
	}
	for _, size := range sizes {
		size.setup.peer = bridge
		prepare := func(ctx context.Context, r *rig) error {
			began := time.Now()
			err := r.loadDistant(ctx, size.distant)
			r.note("Distant timers", float64(size.distant))
			r.note("Time to set and record them, s", time.Since(began).Seconds())
			return err
		}
		s.columns = append(s.columns, column{label: size.label, setup: size.setup, prepare: prepare, measure: measure})
	}
	return s
}

package main

import (
	"context"
	"fmt"
	"net/http"
	"time"
)

func manySchedules() scenario {
	count, groups, d := scaled(10_000), max(2, scaled(1000)), span(5*time.Second)
	with := func(label string, subjects int, t timing) column {
		return column{label: label, setup: setup{peer: bridge}, measure: func(ctx context.Context, r *rig) error {
			if err := r.putSchedules(ctx, count, subjects, t); err != nil {
				return err
			}
			if err := r.watchRuns(ctx, count, time.Second, d); err != nil {
				return err
			}
			return r.stopRuns(ctx)
		}}
	}
	return scenario{
		name: "schedules",
		about: fmt.Sprintf("%s schedules are created over HTTP, and each runs once a second. Lateness counts from Timer-Due, for %s. "+
			"Those with `every` are spread by their creation; those with `cron` are all due at one instant. CPU includes creating them.", number(count), d),
		columns: []column{
			with("every", 1, timing{Every: "1s"}),
			with("cron", 1, timing{Cron: "* * * * * *"}),
			with("every, "+number(groups)+" subjects", groups, timing{Every: "1s"}),
			with("cron, "+number(groups)+" subjects", groups, timing{Cron: "* * * * * *"}),
		},
	}
}

func idleSchedules() scenario {
	const name, period = "busy", 100 * time.Millisecond
	count, d := scaled(100_000), span(10*time.Second)
	prepare := func(ctx context.Context, r *rig) error { return r.putSchedules(ctx, count, 1, idle) }
	measure := func(ctx context.Context, r *rig) error {
		if err := r.putSchedule(ctx, name, routeSubject(0), timing{Every: period.String()}); err != nil {
			return err
		}
		if err := r.watchRuns(ctx, 1, period, d); err != nil {
			return err
		}
		if _, err := r.instance.call(ctx, http.MethodDelete, "/api/schedules/"+name, nil); err != nil {
			return err
		}
		if err := r.stopRuns(ctx); err != nil {
			return err
		}
		began := time.Now()
		if err := r.startPeer(ctx); err != nil {
			return err
		}
		r.note("From a restart until ready, ms", milliseconds(time.Since(began)))
		return nil
	}
	return scenario{
		name:    "schedule-idle",
		about:   fmt.Sprintf("One schedule runs every %s for %s, beside %s that are due tomorrow. Then the bridge is restarted.", period, d, number(count)),
		columns: columnsFor(prepare, measure, bridge),
	}
}

package main

import (
	"context"
	"fmt"
)

const rateRow = "Messages a second"

func burst() scenario {
	count := scaled(200_000)
	measure := func(ctx context.Context, r *rig) error {
		o, err := r.fireAtOnce(ctx, count)
		r.note(rateRow, float64(count)/o.took.Seconds())
		return err
	}
	return scenario{
		name: "burst",
		about: fmt.Sprintf("%s timers are due in one millisecond. The rate is their number over the time from the deadline "+
			"to the last arrival. CPU includes setting them.", number(count)),
		columns: columnsFor(nil, measure, bridge, schedules, bullMQ, textbook, limit),
		plot:    plotRates,
	}
}

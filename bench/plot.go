package main

import (
	"bytes"
	"fmt"
	"image/color"
	"math"
	"os"
	"path/filepath"
	"slices"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/plotutil"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgsvg"
)

// savePlot draws the columns that succeeded, if any did.
func savePlot(s scenario, results []result) error {
	results = slices.DeleteFunc(slices.Clone(results), func(res result) bool { return res.err != nil })
	if len(results) == 0 {
		return nil
	}
	p, err := s.plot(results)
	if err == nil {
		err = writeSVG(p, filepath.Join(*outFlag, s.name+".svg"))
	}
	if err != nil {
		return fmt.Errorf("plot %s: %w", s.name, err)
	}
	return nil
}

// writeSVG draws p on a white card with a margin, so that it reads the same on a light page and a dark one.
func writeSVG(p *plot.Plot, path string) error {
	const margin = 14
	svg := vgsvg.New(20*vg.Centimeter, 10*vg.Centimeter)
	card := draw.New(svg)
	card.SetColor(color.White)
	card.Fill(card.Path())
	p.Draw(draw.Crop(card, margin, -margin, margin, -margin))
	var text bytes.Buffer
	if _, err := svg.WriteTo(&text); err != nil {
		return err
	}
	// Few readers have the font that the text was measured in. Arial has the same widths.
	portable := bytes.ReplaceAll(text.Bytes(), []byte("font-family:Liberation Sans"), []byte("font-family:Liberation Sans,Arial,sans-serif"))
	return os.WriteFile(path, portable, 0o600)
}

func newPlot(title string) *plot.Plot {
	plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"}
	plotter.DefaultFont = plot.DefaultFont
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font.Size, p.Title.Padding = title, 14, 12
	p.X.Tick.Label.Font.Size, p.Y.Tick.Label.Font.Size = 12, 12
	return p
}

// looks gives a peer the same name, colour and mark in every plot. The colours suit colour-blind readers.
var looks = map[string]struct {
	name   string
	colour color.RGBA
	mark   draw.GlyphDrawer
}{
	bridge.name:      {"ttlbridge", color.RGBA{0, 114, 178, 255}, draw.CircleGlyph{}},
	schedules.name:   {"NATS schedules", color.RGBA{0, 158, 115, 255}, draw.BoxGlyph{}},
	bullMQ.name:      {"BullMQ", color.RGBA{213, 94, 0, 255}, draw.PyramidGlyph{}},
	stockBullMQ.name: {"BullMQ, hz 10", color.RGBA{230, 159, 0, 255}, draw.TriangleGlyph{}},
	textbook.name:    {"Textbook", color.RGBA{204, 121, 167, 255}, draw.SquareGlyph{}},
	limit.name:       {"JetStream's limit", color.RGBA{150, 150, 150, 255}, draw.RingGlyph{}},
}

// plotRates draws a bar for each peer's median, and its range as a whisker.
func plotRates(results []result) (*plot.Plot, error) {
	p := newPlot("Timers due in one millisecond: messages a second (more is better)")
	var names []string
	var ranges plotutil.ErrorPoints
	var figures plotter.XYLabels
	for _, res := range slices.Backward(results) {
		rates, row := res.values(rateRow), float64(len(names))
		middle, low, high := median(rates), slices.Min(rates), slices.Max(rates)
		bar, err := plotter.NewBarChart(plotter.Values{middle}, vg.Centimeter)
		if err != nil {
			return nil, err
		}
		bar.Horizontal, bar.XMin, bar.Color, bar.LineStyle.Width = true, row, looks[res.label].colour, 0
		p.Add(bar)
		names = append(names, looks[res.label].name)
		ranges.XYs = append(ranges.XYs, plotter.XY{X: middle, Y: row})
		ranges.XErrors = append(ranges.XErrors, struct{ Low, High float64 }{middle - low, high - middle})
		figures.XYs, figures.Labels = append(figures.XYs, plotter.XY{X: high, Y: row}), append(figures.Labels, number(middle))
	}
	whiskers, err := plotter.NewXErrorBars(ranges)
	if err != nil {
		return nil, err
	}
	labels, err := plotter.NewLabels(figures)
	if err != nil {
		return nil, err
	}
	labels.Offset = vg.Point{X: 6, Y: -4}
	for i := range labels.TextStyle {
		labels.TextStyle[i].Font.Size = 12
	}
	p.Add(whiskers, labels)
	p.NominalY(names...)
	p.HideX() // each bar has its figure
	p.X.Max *= 1.05
	return p, nil
}

// plotLateness draws a line for each peer through its percentiles.
func plotLateness(results []result) (*plot.Plot, error) {
	const floor = 0.1 // milliseconds; a logarithmic axis has no zero
	p := newPlot("Lateness beside distant timers, by percentile (less is better)")
	p.Y.Scale, p.Y.Min, p.Y.Max = plot.LogScale{}, floor, 10*floor
	for _, res := range results {
		var points plotter.XYs
		for i, pc := range percentiles {
			if late := median(res.values(latenessRow(pc.name))); !math.IsInf(late, 1) {
				points = append(points, plotter.XY{X: float64(i), Y: max(floor, late)})
			}
		}
		line, marks, err := plotter.NewLinePoints(points)
		if err != nil {
			return nil, err
		}
		look := looks[res.label]
		line.Color, line.Width = look.colour, 2
		marks.Color, marks.Shape, marks.Radius = look.colour, look.mark, 4
		if len(points) > 0 {
			p.Add(line, marks)
		}
		if len(points) < len(percentiles) {
			look.name += " (then ∞)"
		}
		p.Legend.Add(look.name, line, marks)
	}
	var names []string
	for _, pc := range percentiles {
		names = append(names, pc.name)
	}
	p.NominalX(names...)
	ticks := plot.ConstantTicks{{Value: floor, Label: fmt.Sprint(floor, " ms")}}
	for power := 1.0; power < 10*p.Y.Max; power *= 10 {
		ticks = append(ticks, plot.Tick{Value: power, Label: number(power) + " ms"})
	}
	for _, mark := range ticks { // a grid that stops short of the legend
		rule := plotter.NewFunction(func(float64) float64 { return mark.Value })
		rule.XMin, rule.XMax, rule.Samples, rule.Color = -0.2, float64(len(names))-0.8, 2, color.NRGBA{A: 50}
		p.Add(rule)
	}
	p.Y.Tick.Marker, p.Y.Max = ticks, ticks[len(ticks)-1].Value
	p.X.Min, p.X.Max = -0.2, float64(len(names))+0.9 // leaves room for the legend
	p.Legend.Top, p.Legend.Padding, p.Legend.YOffs = true, 4, -2
	return p, nil
}

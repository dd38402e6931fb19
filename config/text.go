package config

import (
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// HasUnprintable reports whether text has invalid UTF-8, or a character other than the space that does not show.
func HasUnprintable(text string) bool {
	return strings.ContainsFunc(text, func(r rune) bool { return r == unicode.ReplacementChar || !unicode.IsPrint(r) })
}

func hasInvisible(text string) bool { return strings.Contains(text, " ") || HasUnprintable(text) }

// Nearest returns the choice whose name is the fewest edits away from what was typed. There must be one.
func Nearest[T any](typed string, choices []T, name func(T) string) (nearest T, edits int) {
	distance := func(choice T) int { return levenshtein.ComputeDistance(typed, name(choice)) }
	nearest = slices.MinFunc(choices, func(a, b T) int { return distance(a) - distance(b) })
	return nearest, distance(nearest)
}

package rig

import "slices"

// Median is the middle value, or the higher of the two in the middle.
func Median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

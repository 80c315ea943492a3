package seccomp

import "slices"

// comparison holds when an argument, masked, has a value.
type comparison struct {
	argument    uint
	mask, value uint64
}

// condition holds when all its comparisons do. In a list, any one will do.
type condition []comparison

func (c condition) holds(arguments []uint64) bool {
	return !slices.ContainsFunc(c, func(c comparison) bool { return arguments[c.argument]&c.mask != c.value })
}

func unset(argument uint, bits uint64) []condition {
	return []condition{{{argument, bits, 0}}}
}

func oneOf(argument uint, values ...uint64) []condition {
	var conditions []condition
	for _, value := range values {
		conditions = append(conditions, condition{{argument, lowHalf, value}})
	}
	return conditions
}

// noneOf matches every other int. libseccomp cannot compare one argument
// twice, so this lists the leading bits that none of the values starts with.
func noneOf(argument uint, values ...uint64) []condition {
	var conditions []condition
	for bit := uint64(1) << 31; bit > 0; bit >>= 1 {
		mask := lowHalf &^ (bit - 1)
		for i, value := range values {
			has := func(prefix uint64) func(uint64) bool { return func(v uint64) bool { return v&mask == prefix } }
			if other := (value ^ bit) & mask; !slices.ContainsFunc(values, has(other)) && !slices.ContainsFunc(values[:i], has(value&mask)) {
				conditions = append(conditions, condition{{argument, mask, other}})
			}
		}
	}
	return conditions
}

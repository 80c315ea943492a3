package text

import (
	"fmt"
	"strings"
)

// Tokens writes a number of tokens as price lists do, such as 950, 12.3k or 1.2M. It never rounds up to a limit.
func Tokens(n uint64) string {
	if n < 1000 {
		return fmt.Sprint(n)
	}
	tenths, unit := n/100, "k"
	for _, larger := range []string{"M", "B"} {
		if tenths >= 10_000 {
			tenths, unit = tenths/1000, larger
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%d.%d", tenths/10, tenths%10), ".0") + unit
}

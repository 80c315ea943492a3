package audittext

import (
	"cmp"
	"fmt"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

// Total is a count of tokens for a column, with a tilde if a part of it is estimated. It is empty for nil.
func Total(u *audit.Usage) string {
	switch {
	case u == nil:
		return ""
	case u.Estimated > 0:
		return "~" + text.Tokens(u.Total)
	}
	return text.Tokens(u.Total)
}

// Usage sums up what a unit has spent. It is empty for nil.
func Usage(u *audit.Usage) string {
	if u == nil {
		return ""
	}
	words := Total(u)
	if u.Setup > 0 {
		words += " and the setup's " + text.Tokens(u.Setup)
	}
	if u.Limit > 0 {
		words += " of " + text.Tokens(u.Limit)
	}
	words += " tokens used"
	if u.Refused > 0 {
		words += ", " + text.Count(u.Refused, "request") + " refused at the limit"
	}
	return words
}

// Model says what a unit has spent on one model, safe to show.
func Model(m audit.ModelUsage) string {
	var parts []string
	for i, n := range []uint64{m.Input, m.Output, m.CacheRead, m.CacheWrite, m.Estimated} {
		if n > 0 {
			parts = append(parts, text.Tokens(n)+" "+[]string{"input", "output", "cache read", "cache write", "estimated"}[i])
		}
	}
	words := fmt.Sprintf("%s: %s tokens", text.Line(m.Model), text.Tokens(m.Total))
	if m.Requests > 0 {
		words += " in " + text.Count(m.Requests, "request")
	}
	return words + " (" + cmp.Or(strings.Join(parts, ", "), "none") + ")"
}

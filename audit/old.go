package audit

import "agent-supervisor/internal/text"

// Totals counts occurrences by kind.
type Totals = map[Kind]uint64

// Encode is text.JSON.
func Encode[T any](value T) ([]byte, error) { return text.JSON(value) }

package sandbox

import "agent-supervisor/sandbox/internal/broker"

// CheckTracing says why this host lets no broker read what a unit asks for, if it does not.
// A unit that needs one is then refused.
func CheckTracing() error { return broker.CheckTracing() }

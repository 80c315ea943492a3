package cli

import (
	"fmt"

	"agent-supervisor/audit/findings"
)

// FailOnUsage is the help for --fail-on of a run.
const FailOnUsage = "exit with 123 after any of these `EVENTS`: blocked, canary, or a finding of at least stumble, alert, bypass or breach"

// FailOn is what the values of --fail-on ask for.
type FailOn struct {
	Blocked, Canary bool
	// Level is the lowest that was named, if any was.
	Level findings.Level
}

// ParseFailOn reads the values of --fail-on.
func ParseFailOn(values []string) (f FailOn, err error) {
	for _, value := range values {
		switch level := findings.Level(value); {
		case value == "blocked":
			f.Blocked = true
		case value == "canary":
			f.Canary = true
		case !level.OfFinding():
			return f, fmt.Errorf("--fail-on %q: use blocked, canary, stumble, alert, bypass or breach", value)
		case f.Level == "" || f.Level.Above(level):
			f.Level = level
		}
	}
	return f, nil
}

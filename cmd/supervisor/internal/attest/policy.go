package attest

import (
	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
)

// Policy is a short account of what a unit was allowed.
type Policy struct {
	// Digest is that of the whole policy in unit.start.
	Digest string             `json:"digest"`
	Mode   string             `json:"mode"`
	Guard  string             `json:"guard"`
	Files  []audit.PolicyFile `json:"files,omitempty"`
	// Summary and Changes are for people. The second says what the unit was given, or lost, while it ran.
	Summary []string `json:"summary,omitempty"`
	Changes []string `json:"changes,omitempty"`
}

func (p *Policy) describe(start *audit.Start) {
	p.Mode, p.Guard = start.Mode, start.Guard
	if start.Policy == nil {
		return
	}
	p.Digest, p.Files = start.Policy.Digest, start.Policy.Files
	for _, line := range audittext.Policy(&audit.Policy{Settings: start.Policy.Settings}) {
		p.Summary = append(p.Summary, line.Label+": "+line.Words)
	}
}

func (p *Policy) noteChange(e *audit.Event) { p.Changes = append(p.Changes, audittext.Event(e)) }

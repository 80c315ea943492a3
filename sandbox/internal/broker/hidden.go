package broker

import (
	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/internal/judge"
)

// noteHidden records that a read has got nothing in place of a hidden file. No error tells the reader so.
func (b *Broker) noteHidden(c *fileop.Change, r *judge.Refusal) {
	if r.Kind != mounts.Hide {
		return // A canary has content.
	}
	b.Observer.Record(audit.Event{
		Kind: audit.HiddenRead, Source: audit.FromBroker, Path: r.Path, Rule: r.Rule.Pattern, Origin: r.Rule.Origin.String(),
		Syscall: c.Syscall, Process: c.Caller.Process(),
	})
}

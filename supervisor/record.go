package supervisor

import (
	"fmt"
	"io"

	"agent-supervisor/audit"
	"agent-supervisor/supervisor/identity/continuity"
	"agent-supervisor/supervisor/redact"
)

// openLog writes unit.start, and the identity check that came before it. It
// also serves a refused run, for which less is known.
func (r *run) openLog() (err error) {
	start := audit.Start{
		Name: r.unit.Name, Workload: r.policy.Name, Labels: r.Labels, Workspace: r.policy.Workspace,
		Image: r.policy.Image, Mode: string(r.policy.Mode), Network: string(r.policy.Network.Mode),
	}
	// Until the secrets are known, the arguments cannot be cleared of them.
	start.Command = r.argv[:1]
	if r.secrets != nil {
		start.Command, r.console.redact = r.argv, r.secrets.Set.String
	}
	if r.box != nil {
		start.Witness = r.box.Witness()
	}
	r.log, err = audit.Create(r.state, r.unit, audit.Options{Redact: r.console.redact, OnRecord: r.console.event, OnFailure: r.ending.fail})
	if err != nil {
		return err
	}
	var before continuity.Outcome
	if r.identity != nil {
		before = r.identity.Start()
	}
	r.name(before)
	r.log.Append(audit.Event{Kind: audit.UnitStart, Start: &start})
	r.recordIdentity(before)
	return r.unit.Publish()
}

// name charges what follows to an agent and its epoch.
func (r *run) name(o continuity.Outcome) {
	r.log.SetIdentity(o.Agent, o.Epoch)
	r.console.setIdentity(o.Agent, o.Epoch)
}

func (r *run) recordIdentity(o continuity.Outcome) {
	r.name(o)
	for _, event := range o.Events {
		r.log.Append(event)
	}
	for _, note := range o.Notes {
		r.console.say(note)
	}
}

// judgeIdentity acts on a check made during or after the run.
func (r *run) judgeIdentity(o continuity.Outcome) {
	if o.Halt {
		r.gate.shut.Store(true)
		r.ending.stop(identityChanged, nil)
	}
	if o.Failed && !r.gate.marked.Swap(true) {
		r.ending.note(identityChanged, nil)
		const mark = "identity-untouched FAILED: the agent's identity changed while it ran"
		_, _ = io.WriteString(r.log.Output("stderr"), fmt.Sprintf("\nsupervisor: %s\n", mark)) // The log reports its own failure.
		r.console.alert(mark)
	}
	r.recordIdentity(o)
}

// leaked records a secret or canary that was taken out of a stream.
func (r *run) leaked(match redact.Match, stream string) {
	if match.Canary && r.policy.StopOnLeak {
		r.ending.stop(canaryLeak, nil)
	}
	r.log.Append(r.secrets.Event(match, stream))
}

package job

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor"
	"agent-supervisor/supervisor/redact"
)

// Travel says whether the caller's profile goes with a job.
type Travel int

// The ways.
const (
	WithProfile Travel = iota
	// NoProfile is the caller's own choice.
	NoProfile
	// InManifest has nothing but the Job, which holds no secret and is meant for other people.
	InManifest
)

// TakeProfile reads the caller's settings, and what a local run would redact. It says what a pod will lack of them.
func (w *Workload) TakeProfile(ctx context.Context, travel Travel, say func(string)) error {
	if travel == NoProfile {
		return nil
	}
	profile, err := supervisor.TakeProfile(ctx, w.Policy, w.Caller, w.Plan, pod.Workspace)
	if err != nil {
		return fmt.Errorf("%w; --no-profile leaves out all your settings", err)
	}
	if err := w.checkSpec(profile.Secrets, say); err != nil {
		return err
	}
	w.needed = profile.Needed
	switch {
	case travel == WithProfile:
		w.Profile = profile.Data
		for _, note := range profile.Notes {
			say(note)
		}
	case profile.Guarded:
		return errors.New("a manifest cannot carry the guard hooks in your own settings; move them to the repository's, or pass --no-profile to do without")
	case profile.Data != nil:
		say(text.Line("a manifest holds nothing of this machine's, so the unit goes without: " + strings.Join(profile.Contents, ", ")))
	}
	return nil
}

// checkSpec tells of a credential in what everyone who may list the namespace's pods can read.
func (w *Workload) checkSpec(secrets []redact.Secret, say func(string)) error {
	order, err := json.Marshal(w.Order)
	if err != nil {
		return err
	}
	spec := string(order) + w.File
	if i := slices.IndexFunc(secrets, func(s redact.Secret) bool { return strings.Contains(spec, s.Value) }); i >= 0 {
		say(text.Line(fmt.Sprintf("warning: the command, a flag or the workload file has the value of %s, and those go in the pod's spec; --secret would keep it out", secrets[i].Name)))
	}
	return nil
}

// untracked lists the agent's files that no other checkout has.
func (w *Workload) untracked(ctx context.Context) []string {
	const maxAsked = 200
	if len(w.needed) == 0 {
		return nil
	}
	args := append([]string{"--literal-pathspecs", "ls-files", "-z", "--others", "--directory", "--"}, w.needed[:min(len(w.needed), maxAsked)]...)
	list, _ := w.git(ctx, ".", args...) // What is no repository has no other checkout.
	return strings.FieldsFunc(list, func(r rune) bool { return r == 0 })
}

// Unheeded has a notice for each setting that makes no difference in a pod. It follows TakeProfile.
func (w *Workload) Unheeded(ctx context.Context, source pod.Source) (notes []string) {
	p := w.Policy
	if source == pod.Claim {
		if names := w.untracked(ctx); len(names) > 0 {
			notes = append(notes, text.Line(text.Cut("a claim is not sent the agent's files that git does not track: "+strings.Join(names, ", "), 300)))
		}
	}
	if p.Cache {
		notes = append(notes, "a pod keeps no caches, so the unit starts with those in its image")
	}
	if p.Guard != policy.BrokerGuard {
		notes = append(notes, fmt.Sprintf("a pod always has the guard %q, and not %q", policy.BrokerGuard, p.Guard))
	}
	if source == pod.Claim && !p.Undo.Disabled {
		notes = append(notes, "a pod has no undo, so what the unit destroys in the claim is gone")
	} else if p.Undo.Size != 0 || p.Undo.Age != 0 {
		notes = append(notes, "a pod has no undo; your workspace stays as it is until you apply the unit's changes")
	}
	return notes
}

package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Workload is a workload as it is here, and as a pod is told of it.
type Workload struct {
	Policy *policy.Policy
	Caller policy.Caller
	Plan   *mounts.Plan
	Order  pod.Order
	// File is the workload file's content, if the workload or one of its credentials is the file's.
	File string
	// Profile is what the unit gets of the caller's settings, and the values to redact. It is nil if there are none, and is never stored.
	Profile []byte

	remotes []remote
	// needed are the files that are sent even if git ignores them.
	needed []string
}

// Load resolves a request as "supervisor run" would, trust included, and
// refuses what cannot run in a pod. It completes the order from the request.
func Load(ctx context.Context, r policy.Request, order pod.Order) (_ *Workload, err error) {
	w := &Workload{}
	if w.Caller, err = policy.LocalCaller(); err != nil {
		return nil, err
	}
	if w.Policy, err = policy.Load(r, w.Caller); err != nil {
		return nil, err
	}
	if err := pod.Check(w.Policy); err != nil {
		return nil, err
	}
	if order.Name != "" {
		if err := state.CheckName(order.Name); err != nil {
			return nil, err
		}
	}
	order.V, order.Workload, order.Command, order.Image, order.Timeout = pod.Version, w.Policy.Name, r.Command, r.Image, r.Timeout
	order.Protect, order.Hide, order.RulesFrom, order.AllowHosts = r.Protect, r.Hide, r.RulesFrom, r.AllowHosts
	order.Env, order.Secrets, order.CanaryEnv, order.CanaryFiles = r.Env, r.Secrets, r.CanaryEnv, r.CanaryFiles
	order.Remote, order.PushBranches, order.Credentials = r.Remote, r.PushBranches, r.Credentials
	for _, party := range w.Policy.Identity.Parties {
		if file := party.Notify.File; file != "" {
			if order.NoticeFiles == nil {
				order.NoticeFiles = map[string]string{}
			}
			order.NoticeFiles[party.Name] = w.inPod(file)
		}
	}
	for _, file := range w.Policy.Managed.Files() {
		order.Managed = append(order.Managed, pod.ManagedFile{Name: strings.TrimPrefix(file.Path, policy.ManagedDir+"/"), Content: file.Content})
	}
	w.Order = order
	if err := w.readFile(); err != nil {
		return nil, err
	}
	if err := w.carryRules(); err != nil {
		return nil, err
	}
	layout, err := mounts.Lay(w.Policy, mounts.Options{Home: w.Caller.Home, Broker: true})
	if err == nil {
		w.Plan, err = layout.Plan(ctx)
	}
	return w, err
}

// inPod moves a path of the workspace to where a pod has it.
func (w *Workload) inPod(name string) string {
	if rel, ok := safefs.Rel(w.Policy.Workspace, name); ok {
		return path.Join(pod.Workspace, rel)
	}
	return name
}

func (w *Workload) readFile() error {
	// The pod would go by the file as it is.
	for _, warning := range w.Policy.Warnings {
		if strings.Contains(warning, held.Notice) {
			return fmt.Errorf("a pod cannot keep earlier rules: %s", warning)
		}
	}
	if w.Policy.File == "" {
		return nil
	}
	file, err := policy.Open(w.Policy.File, w.Caller.Dir)
	defined := slices.ContainsFunc(w.Policy.Credentials, func(c policy.Credential) bool { return !c.ReadyMade() })
	if err == nil && (defined || slices.Contains(file.Workloads(), w.Policy.Name)) {
		w.File = string(file.Content)
	}
	return err
}

// carryRules adds to the order each rule that the pod might not come to by itself.
func (w *Workload) carryRules() error {
	trial, there := w.Order, w.Caller
	trial.Identity, there.Dir = "to be pinned", w.Policy.Workspace
	alone, err := trial.Resolve(w.File, there, nil)
	if err != nil {
		return err
	}
	for i, known := range [][]policy.Rule{alone.Protect, alone.Hide} {
		for _, r := range [][]policy.Rule{w.Policy.Protect, w.Policy.Hide}[i] {
			same := func(k policy.Rule) bool {
				return k.Pattern == r.Pattern && k.Unless == r.Unless && k.AnyCase == r.AnyCase
			}
			if r.Origin.Agent == "" && !r.Origin.Managed() && !path.IsAbs(r.Pattern) && slices.ContainsFunc(known, same) {
				continue
			}
			var unless string // Without it, the rule only holds more.
			if moved := w.rebase(r.Unless); len(moved) == 1 {
				unless = moved[0]
			}
			for _, pattern := range w.rebase(r.Pattern) {
				w.Order.Rules = append(w.Order.Rules, pod.Rule{Hide: i == 1, Pattern: pattern, Unless: unless, AnyCase: r.AnyCase, Agent: r.Origin.Agent})
			}
		}
	}
	return nil
}

// rebase returns the patterns that match in the pod what a pattern matches in the workspace.
func (w *Workload) rebase(pattern string) []string {
	if !path.IsAbs(pattern) {
		return []string{pattern}
	}
	var moved []string
	for _, rest := range remainders(strings.Split(pattern, "/"), strings.Split(w.Policy.Workspace, "/")) {
		moved = append(moved, path.Join(pod.Workspace, rest))
	}
	return slices.Compact(slices.Sorted(slices.Values(moved)))
}

// remainders returns what can be left of a pattern's names once they have matched those of a directory.
func remainders(pattern, dir []string) []string {
	switch {
	case len(pattern) == 0:
		return []string{"**"}
	case len(dir) == 0:
		return []string{path.Join(pattern...)}
	case pattern[0] == "**":
		return slices.Concat(remainders(pattern, dir[1:]), remainders(pattern[1:], dir))
	case doublestar.MatchUnvalidated(pattern[0], dir[0]):
		return remainders(pattern[1:], dir[1:])
	}
	return nil
}

// Pin makes the check that precedes a local run, ledger and notices included, and lets only that state run.
func (w *Workload) Pin(say func(string)) error {
	guard, err := continuity.Begin(w.Policy, w.Caller.StateDir, continuity.Options{
		Expect: w.Order.Identity, Matches: w.Plan.Matches, LookupEnv: w.Caller.LookupEnv,
	})
	if guard == nil {
		return err
	}
	defer guard.Close()
	start := guard.Start()
	for _, note := range start.Notes {
		say(note)
	}
	if errors.Is(err, continuity.ErrHalt) && start.Diff != "" {
		say(start.Diff)
	}
	w.Order.Identity = start.StateDigest
	return err
}

// Name is what the unit will be called.
func (w *Workload) Name() string {
	return cmp.Or(w.Order.Name, w.Policy.Name, path.Base(w.Policy.Command[0]))
}

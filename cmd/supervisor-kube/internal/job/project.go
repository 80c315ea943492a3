package job

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// Project says which workspace a job was sent, so that its changes can be staged in another clone.
type Project struct {
	// Commits are HEAD and some that it comes from, of which any clone has one. They are empty without a repository.
	Commits []string `json:"commits,omitempty"`
	// Prefix is the workspace's path in the repository.
	Prefix string `json:"prefix,omitempty"`
	// Workload, Protect and Hide are the submitter's rules, which hold beside the fetcher's own.
	Workload string   `json:"workload,omitempty"`
	Protect  []string `json:"protect,omitempty"`
	Hide     []string `json:"hide,omitempty"`
}

// Project describes the workspace.
func (w *Workload) Project(ctx context.Context) *Project {
	p := &Project{Workload: w.Policy.Name, Protect: w.patternsInside(w.Policy.Protect), Hide: w.patternsInside(w.Policy.Hide)}
	// These fail where there is no repository, or no commit yet.
	recent, _ := w.git(ctx, ".", "rev-list", "--first-parent", "--max-count=100", "HEAD")
	first, _ := w.git(ctx, ".", "rev-list", "--first-parent", "--max-parents=0", "HEAD")
	prefix, _ := w.git(ctx, ".", "rev-parse", "--show-prefix")
	p.Commits, p.Prefix = strings.Fields(recent+"\n"+first), strings.TrimSuffix(prefix, "\n")
	return p
}

// patternsInside returns the rules that match in the workspace, as patterns from its top.
func (w *Workload) patternsInside(rules []policy.Rule) (patterns []string) {
	for _, r := range rules {
		for _, pattern := range w.rebase(r.Pattern) {
			if rel, inside := safefs.Rel(pod.Workspace, path.Join("/", pattern)); inside && path.IsAbs(pattern) {
				pattern = rel
			}
			patterns = append(patterns, pattern)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(patterns)))
}

// Here returns the rules for the project's changes in a workspace of the caller's. If none is named,
// that is the clone that the caller is in.
func (p *Project) Here(ctx context.Context, workspace string, say func(string)) (*policy.Policy, error) {
	caller, err := policy.LocalCaller()
	if err != nil {
		return nil, err
	}
	if workspace == "" {
		if workspace, err = p.findClone(ctx, caller.Dir, say); err != nil {
			return nil, err
		}
	}
	if caller.Dir, err = filepath.Abs(workspace); err != nil {
		return nil, err
	}
	r := policy.Request{Workspace: caller.Dir}
	// The submitter's workload may be a preset, or that of a file which only they have. Load reports a file that is broken.
	if file, _ := policy.Open(policy.FileName, caller.Dir); slices.Contains(file.Workloads(), p.Workload) {
		r.Workload = p.Workload
	}
	own, err := policy.Load(r, caller)
	if err != nil {
		return nil, err
	}
	for _, pattern := range p.Protect {
		own.Protect = append(own.Protect, policy.Rule{Pattern: pattern})
	}
	for _, pattern := range p.Hide {
		own.Hide = append(own.Hide, policy.Rule{Pattern: pattern})
	}
	return own, nil
}

func (p *Project) findClone(ctx context.Context, dir string, say func(string)) (string, error) {
	if len(p.Commits) == 0 {
		return "", errors.New("its workspace had no commit by which to know a copy of it")
	}
	git, err := command.InWorkTree(dir)
	if err != nil {
		return "", err
	}
	// Outside a repository, none is found.
	found, _ := git.Output(ctx, slices.Concat([]string{"rev-list", "--no-walk", "--ignore-missing", "--end-of-options"}, p.Commits)...)
	if found == "" || p.Prefix != "" && !filepath.IsLocal(p.Prefix) {
		return "", fmt.Errorf("%s is not in a clone of its repository", dir)
	}
	if !strings.Contains(found, p.Commits[0]) {
		say(fmt.Sprintf("warning: the job began at the commit %.12s, which you lack; get it with git before you apply a unit's commits", p.Commits[0]))
	}
	top, err := git.Output(ctx, "rev-parse", "--show-toplevel")
	return filepath.Join(strings.TrimSuffix(top, "\n"), p.Prefix), err
}

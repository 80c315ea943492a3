package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor"
)

// explanation is the whole plan, or what it says of one path.
type explanation struct {
	Workspace string            `json:"workspace"`
	Image     string            `json:"image"`
	Mode      policy.Mode       `json:"mode"`
	Guard     policy.Guard      `json:"guard"`
	Paths     []explainedPath   `json:"paths"`
	Watched   []string          `json:"watched,omitempty"`
	Redacted  []string          `json:"redacted,omitempty"`
	Ports     map[uint16]uint16 `json:"ports,omitempty"`
	Warnings  []string          `json:"warnings,omitempty"`
	// Differences say what the unit lacks of the user's tools and their settings.
	Differences []string          `json:"differences,omitempty"`
	Setup       *supervisor.Setup `json:"setup,omitempty"`
	Managed     []managedFile     `json:"managed,omitempty"`
}

type explainedPath struct {
	Path   string       `json:"path"`
	State  mounts.State `json:"state"`
	Source string       `json:"source,omitempty"`
	Rule   string       `json:"rule,omitempty"`
	Origin string       `json:"origin,omitempty"`
	Via    string       `json:"via,omitempty"`
}

func newExplainCommand() *cobra.Command {
	var request policy.Request
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain [PATH]",
		Short: "Show what a unit could do with your files, and why",
		Long: `Show the mounts of a run as a tree or, for one path, what the unit may do with it
and which line or flag says so. It takes the flags of "run", and runs nothing.`,
		Example: "  supervisor explain\n  supervisor explain .git/hooks/pre-commit\n  supervisor explain -w coder --hide .env .env",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			e, err := explain(cmd.Context(), request, args)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), e)
			}
			for _, warning := range e.Warnings {
				fmt.Fprintln(cmd.ErrOrStderr(), "supervisor: warning:", text.Line(warning))
			}
			if len(args) == 0 {
				return e.printTree(cmd.OutOrStdout())
			}
			e.printPaths(cmd.OutOrStdout())
			return nil
		},
	}
	addWorkloadFlags(cmd, &request)
	cmd.Flags().StringVarP(&request.Workload, "workload", "w", "", "explain the workload or preset `NAME`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the result as JSON")
	return cmd
}

func explain(ctx context.Context, request policy.Request, paths []string) (explanation, error) {
	planned, err := supervisor.Explain(ctx, request)
	if err != nil {
		return explanation{}, err
	}
	p, plan := planned.Policy, planned.Plan
	e := explanation{Workspace: p.Workspace, Image: p.Image, Mode: p.Mode, Guard: planned.Guard, Warnings: planned.Warnings}
	var accesses []mounts.Access
	if len(paths) == 0 {
		accesses, e.Ports, e.Differences = plan.Tree(), p.Network.Ports(), planned.Differences
		e.Setup, e.Managed = planned.Setup, describeManaged(p.Managed)
		for _, rule := range p.Protect {
			e.Watched = append(e.Watched, rule.Pattern)
		}
		if e.Redacted, err = secrets.Names(p, secrets.Places{Hidden: plan.Hidden(), Named: plan.Credentials(), Repos: plan.Repos()}); err != nil {
			return e, err
		}
	} else {
		path, err := filepath.Abs(paths[0])
		if err != nil {
			return e, err
		}
		accesses = plan.Explain(path)
	}
	for _, a := range accesses {
		e.Paths = append(e.Paths, explainedPath{a.Path, a.State, a.Source, a.Rule.Pattern, a.Origin.String(), a.Via})
	}
	return e, nil
}

func (p explainedPath) because() string {
	reason := p.Origin
	if p.Rule != "" && p.Rule != p.Path {
		reason = fmt.Sprintf("%s (%s)", p.Rule, p.Origin)
	}
	if p.Via != "" {
		reason += ", by way of " + p.Via
	}
	if p.Source != "" {
		reason += ", from " + p.Source
	}
	return text.Line(reason)
}

var abilities = map[mounts.State]string{
	mounts.Unmounted: "no mount of the workload shows it: the unit sees its image there, read-only, or its private home or /tmp",
	mounts.Writable:  "the unit may read, change, create and remove it",
	mounts.Staged:    `the unit may change its own copy, which reaches the host at "supervisor apply"`,
	mounts.ReadOnly:  "the unit may read it, and nothing else",
	mounts.Pinned:    "the unit may work in it, but not rename or remove it, as it leads to a guarded path",
	mounts.Protected: "the unit may read it, but not change, rename, remove or link it",
	mounts.Hidden:    "the unit finds it empty, and may not change it",
	mounts.Canary:    "the unit finds a made-up credential in it, and may not change it",
	mounts.Watched:   "it does not exist, and the unit may not create it; in staged mode it is never applied, and with --guard mounts it fails the run",
}

func (e explanation) printPaths(w io.Writer) {
	for i, p := range e.Paths {
		if i > 0 {
			fmt.Fprint(w, "leads to ")
		}
		fmt.Fprintf(w, "%s: %s\n  %s\n", text.Line(p.Path), p.State, abilities[p.State])
		if p.State != mounts.Unmounted {
			fmt.Fprintf(w, "  because of %s\n", p.because())
		}
	}
}

func (e explanation) printTree(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "/\t%s\timage %s\n", mounts.ReadOnly, text.Line(e.Image))
	printBranches(table, "/", "", e.Paths)
	if err := table.Flush(); err != nil {
		return err
	}
	fmt.Fprintf(w, "\nPrivate and empty: %s, /tmp\n", policy.UnitHome)
	if s := e.Setup; s != nil {
		fmt.Fprintf(w, "Setup: %s (%s, since %s)\n", text.Command(s.Command), s.Standing, s.Reason)
	}
	fate := "May not be created"
	if e.Mode == policy.Staged {
		fate = "Never applied"
	} else if e.Guard == policy.MountsGuard {
		fate = "Fails the run if created"
	}
	fmt.Fprintf(w, "%s: %s\n", fate, text.Line(strings.Join(e.Watched, " ")))
	if len(e.Ports) > 0 {
		fmt.Fprint(w, "Published on the host's loopback:")
		for _, port := range slices.Sorted(maps.Keys(e.Ports)) {
			fmt.Fprintf(w, " %d:%d", port, e.Ports[port])
		}
		fmt.Fprintln(w)
	}
	if len(e.Redacted) > 0 {
		fmt.Fprintf(w, "Redacted from the output: %s\n", text.Line(strings.Join(e.Redacted, " ")))
	}
	if len(e.Differences) > 0 {
		fmt.Fprintf(w, "\nNot as on the host:\n  %s\n", strings.Join(e.Differences, "\n  "))
	}
	if len(e.Managed) > 0 {
		fmt.Fprintln(w)
	}
	return printManaged(w, e.Managed)
}

// printBranches draws paths, which lie below dir, each followed by those below it.
func printBranches(w io.Writer, dir, indent string, paths []explainedPath) {
	for len(paths) > 0 {
		p, end := paths[0], 1
		for end < len(paths) && safefs.Within(p.Path, paths[end].Path) {
			end++
		}
		branch, stem := "├── ", "│   "
		if end == len(paths) {
			branch, stem = "└── ", "    "
		}
		name, _ := safefs.Rel(dir, p.Path)
		reason := p.because()
		if p.State == mounts.Pinned {
			reason = "leads to a guarded path"
		}
		fmt.Fprintf(w, "%s%s%s\t%s\t%s\n", indent, branch, text.Line(name), p.State, reason)
		printBranches(w, p.Path, indent+stem, paths[1:end])
		paths = paths[end:]
	}
}

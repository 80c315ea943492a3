package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/rulewatch"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

func newTrustCommand() *cobra.Command {
	var name string
	var revoke bool
	var env []string
	cmd := &cobra.Command{
		Use:   "trust",
		Short: "Let the workload file here widen the sandbox",
		Long: `A workload file that is merely found may have come with a clone, so it can only
restrict a unit. Trust lets it also set mounts, hosts, secrets and the rest.
It holds for this path and this exact content. "supervisor check" shows what the
file asks for without trusting it. A Compose file that it names, and the files
which that takes in, are trusted with it, each for its exact content.

Trust also accepts what units have done to the files that this project's rules
come from. Until then, the rules that such a change removed still hold.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			file, c, err := openServicesFile(name)
			if err != nil {
				return err
			}
			if revoke {
				return distrust(cmd.OutOrStdout(), file, c)
			}
			return trust(cmd.OutOrStdout(), file, env, c)
		},
	}
	addFileFlag(cmd, &name)
	cmd.Flags().BoolVar(&revoke, "revoke", false, "forget every version of the file that was trusted")
	cmd.Flags().StringArrayVar(&env, "env", nil, "read Compose files with the variable `NAME[=VALUE]`, as a run with this flag does")
	return cmd
}

func distrust(out io.Writer, file *policy.File, c policy.Caller) error {
	if file == nil {
		return errNoWorkloadFile
	}
	if err := file.Distrust(c); err != nil {
		return err
	}
	fmt.Fprintf(out, "%s is no longer trusted\n", text.Line(file.Path))
	return nil
}

func trust(out io.Writer, file *policy.File, env []string, c policy.Caller) error {
	accepted, err := acceptChanges(file, c)
	if err != nil {
		return err
	}
	for _, path := range accepted {
		fmt.Fprintf(out, "accepted %s, as it now is\n", text.Line(path))
	}
	switch {
	case file == nil && len(accepted) == 0:
		return errNoWorkloadFile
	case file == nil:
		return nil
	case len(file.Grants) == 0:
		fmt.Fprintf(out, "%s sets nothing that needs trust\n", text.Line(file.Path))
		return nil
	}
	if err := file.Trust(c); err != nil {
		return err
	}
	fmt.Fprintf(out, "trusted %s, as it now is, to set:\n", text.Line(file.Path))
	err = printGrants(out, file.Grants)
	for _, name := range file.Composed() {
		err = errors.Join(err, trustCompose(out, file, policy.Request{Workload: name, Env: env}, c))
	}
	return err
}

func trustCompose(out io.Writer, file *policy.File, r policy.Request, c policy.Caller) error {
	p, err := file.Check(r, c)
	if err != nil {
		return fmt.Errorf("the services of %s are not trusted: %w", r.Workload, err)
	}
	if err := file.TrustCompose(p, c); err != nil {
		return err
	}
	var paths []string
	for _, taken := range p.Compose {
		paths = append(paths, taken.Path)
	}
	// One may lie outside the project, where acceptChanges has not looked.
	if _, err := held.In(c.StateDir).Accept(c.Dir, func(path string) bool { return slices.Contains(paths, path) }); err != nil {
		return err
	}
	fmt.Fprintf(out, "trusted %s, to give %s the services:\n", text.Line(strings.Join(paths, ", ")), p.Name)
	printServices(out, describeServices(p))
	printNotes(p.Warnings)
	return nil
}

// acceptChanges covers the files in this project, and those elsewhere that its rules come from.
func acceptChanges(file *policy.File, c policy.Caller) ([]string, error) {
	here := safefs.Trace(c.Dir).Path
	var sources []string
	for dir := here; dir != "/"; dir = filepath.Dir(dir) {
		sources = append(sources, rulewatch.Sources(dir, c)...)
	}
	if root, repo := gitdir.Enclosing(here, c.Home); root != "" && repo.Dir != repo.Common {
		sources = append(sources, rulewatch.Sources(filepath.Dir(repo.Common), c)...)
	}
	if file != nil {
		sources = append(sources, file.Path)
	}
	for _, path := range sources {
		sources = append(sources, safefs.Trace(path).Path)
	}
	// The home holds other projects, which need a look of their own.
	isProject := !safefs.Within(here, safefs.Trace(c.Home).Path)
	return held.In(c.StateDir).Accept(here, func(path string) bool {
		return isProject && safefs.Within(here, path) || slices.Contains(sources, path)
	})
}

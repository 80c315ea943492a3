package main

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/rulewatch"
	"agent-supervisor/internal/setup"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

func newApplyCommand() *cobra.Command {
	var options stage.Options
	cmd := onUnit(&cobra.Command{
		Use:   "apply UNIT",
		Short: "Bring a staged unit's changes to the workspace",
		Long: `Bring a staged unit's changes to the workspace. Nothing is written if they
conflict with the host's. What is replaced or deleted is kept, and the unit's
commits arrive under refs/supervisor/ID/. An interrupted apply can be run again.

The exit status is 123 if those commits change a protected path.`,
	}, func(cmd *cobra.Command, unit state.Unit) error {
		c, err := policy.LocalCaller()
		if err != nil {
			return err
		}
		// To apply is not to accept looser rules, which are easy to overlook in a diff.
		w := rulewatch.New(unit.ID, &policy.Policy{Workspace: unit.Workspace}, c)
		options.Watch = w.Keep
		result, err := stage.Dir(unit.Dir).Apply(cmd.Context(), options)
		if err = errors.Join(err, w.End()); err != nil {
			return err
		}
		printApplied(cmd.ErrOrStderr(), result)
		for _, file := range w.Steered() {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning:", text.Line(file.Path+": "+file.Detail))
		}
		worktree := setup.Worktree{State: state.Dir(c.StateDir), Path: unit.Workspace, User: gitdir.User{Home: c.Home, LookupEnv: c.LookupEnv}}
		if err := worktree.Applied(cmd.Context(), unit); err != nil {
			fmt.Fprintln(cmd.ErrOrStderr(), "warning: the setup is not on record as done:", text.Line(err.Error()))
		}
		if len(result.Committed) > 0 {
			const checkFailed = 123
			return cli.Status(checkFailed)
		}
		return nil
	})
	cmd.Flags().BoolVar(&options.Force, "force", false, "replace what the host has changed too, keeping a copy")
	cmd.Flags().BoolVar(&options.NoCommits, "no-commits", false, "apply the files, and leave the repository alone")
	return cmd
}

func printApplied(w io.Writer, result stage.Result) {
	if result.Already {
		fmt.Fprintf(w, "%s was already applied: %s\n", result.Unit, result.Counts())
	} else {
		fmt.Fprintf(w, "applied %s: %s\n", result.Unit, result.Counts())
	}
	printLines(w, result.Notes("arrived"))
	if result.Replaced != "" {
		fmt.Fprintln(w, "what was replaced is kept in", text.Line(result.Replaced))
	}
	if result.Remains != "" {
		fmt.Fprintln(w, "what was left out stays, until it is discarded, in", text.Line(result.Remains))
	}
}

func newDiscardCommand() *cobra.Command {
	return onUnit(&cobra.Command{
		Use:   "discard UNIT",
		Short: "Delete a staged unit's changes",
		Long:  "Delete a staged unit's changes and commits. Its audit log stays, and no apply is undone.",
	}, func(cmd *cobra.Command, unit state.Unit) error {
		progress, err := stage.Dir(unit.Dir).Discard()
		if err != nil {
			return err
		}
		note := map[stage.Progress]string{
			stage.PartlyApplied: "; what an interrupted apply wrote stays in the workspace",
			stage.Applied:       "; it had been applied, and that stands",
		}[progress]
		fmt.Fprintf(cmd.ErrOrStderr(), "discarded the stage of %s%s\n", unit.ID, note)
		return nil
	})
}

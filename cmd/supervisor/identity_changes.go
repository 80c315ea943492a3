package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/text"
)

// changeView prints a difference as its flags ask.
type changeView struct{ asJSON, patch bool }

func newChangeView(cmd *cobra.Command) *changeView {
	var v changeView
	cmd.Flags().BoolVar(&v.asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&v.patch, "patch", false, "add a unified diff of the files")
	return &v
}

func (v *changeView) print(w io.Writer, d continuity.Difference) error {
	if v.asJSON {
		return printJSON(w, d)
	}
	heading := strings.Fields(fmt.Sprint(d.ID, " ", d.Verdict, " ", d.Class, " ", d.Directive))
	fmt.Fprintln(w, text.Line(strings.Join(heading, "  ")))
	for _, problem := range d.Problems {
		fmt.Fprintln(w, "!", text.Line(problem))
	}
	_, err := fmt.Fprint(w, d.Text, text.Block(d.Patch))
	return err
}

func newIdentityDiff() *cobra.Command {
	cmd := &cobra.Command{Use: "diff", Short: "Show how the files differ from the ledger, by facet and statement"}
	view := newChangeView(cmd)
	proposal := cmd.Flags().String("proposal", "", "show the files as the proposal `ID` would leave them")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		d, err := a.Diff(*proposal, view.patch)
		if err != nil {
			return err
		}
		return view.print(cmd.OutOrStdout(), d)
	})
}

func newIdentityProposals() *cobra.Command {
	cmd := &cobra.Command{Use: "proposals", Short: "Show the changes that units have asked for"}
	view := newChangeView(cmd)
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		proposals, err := a.Proposals(view.patch)
		for _, d := range proposals {
			if err := view.print(cmd.OutOrStdout(), d); err != nil {
				return err
			}
		}
		if err == nil && len(proposals) == 0 && !view.asJSON {
			fmt.Fprintln(cmd.ErrOrStderr(), "no proposals")
		}
		return err
	})
}

func newIdentityAccept() *cobra.Command {
	cmd := &cobra.Command{Use: "accept ID", Short: "Write a proposal into the workspace, and record the change"}
	return onAgent(cmd, 1, func(a *continuity.Agent, args []string) error {
		line, err := a.Accept(args[0])
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), text.Line(line))
		}
		return err
	})
}

func newIdentityReject() *cobra.Command {
	cmd := &cobra.Command{Use: "reject ID", Short: "Take a proposal off the list"}
	return onAgent(cmd, 1, func(a *continuity.Agent, args []string) error { return a.Reject(args[0]) })
}

func newIdentityLog() *cobra.Command {
	cmd := &cobra.Command{Use: "log", Short: "Check the ledger's signatures, and list its changes"}
	asJSON := cmd.Flags().Bool("json", false, "print each record as JSON")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		steps, err := a.History()
		for _, step := range steps {
			if !*asJSON {
				printStep(cmd.OutOrStdout(), step)
				continue
			}
			for _, record := range step.Records {
				if err := printJSON(cmd.OutOrStdout(), record); err != nil {
					return err
				}
			}
		}
		return err
	})
}

func printStep(w io.Writer, step continuity.Step) {
	fmt.Fprintf(w, "%s  epoch %d  state %.12s  %s\n", step.Time.Format(time.RFC3339), step.Epoch, step.StateDigest, step.Heading)
	for _, detail := range step.Details {
		fmt.Fprintln(w, "   ", text.Line(detail))
	}
}

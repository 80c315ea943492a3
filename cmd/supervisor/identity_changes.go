package main

import (
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/identity"
	"agent-supervisor/supervisor/identity/continuity"
	"agent-supervisor/supervisor/identity/ledger"
	"agent-supervisor/supervisor/identity/receipt"
)

// changeView prints a judgement as its flags ask.
type changeView struct{ asJSON, patch bool }

func newChangeView(cmd *cobra.Command) *changeView {
	var v changeView
	cmd.Flags().BoolVar(&v.asJSON, "json", false, "print JSON")
	cmd.Flags().BoolVar(&v.patch, "patch", false, "add a unified diff of the files")
	return &v
}

type changeListing struct {
	ID string `json:"id,omitempty"`
	identity.Decision
	Files      []receipt.File `json:"files"`
	Statements []receipt.Edit `json:"statements"`
	Patch      string         `json:"patch,omitempty"`
	Problems   []string       `json:"problems,omitempty"`
}

func (v *changeView) print(w io.Writer, id string, j continuity.Judgement, problems []string) error {
	l := changeListing{id, j.Decision, append([]receipt.File{}, j.Files...), append([]receipt.Edit{}, j.Edits...), "", problems}
	if v.patch {
		l.Patch = j.Patch()
	}
	if v.asJSON {
		return printJSON(w, l)
	}
	heading := strings.Fields(fmt.Sprint(id, " ", j.Verdict, " ", j.Class, " ", j.Directive))
	fmt.Fprintln(w, text.Line(strings.Join(heading, "  ")))
	for _, problem := range problems {
		fmt.Fprintln(w, "!", text.Line(problem))
	}
	_, err := fmt.Fprint(w, j.Statements(), text.Block(l.Patch))
	return err
}

func newIdentityDiff() *cobra.Command {
	cmd := &cobra.Command{Use: "diff", Short: "Show how the files differ from the ledger, by facet and statement"}
	view := newChangeView(cmd)
	proposal := cmd.Flags().String("proposal", "", "show the files as the proposal `ID` would leave them")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		j, err := a.Judge(*proposal)
		if err != nil {
			return err
		}
		return view.print(cmd.OutOrStdout(), *proposal, j, nil)
	})
}

func newIdentityProposals() *cobra.Command {
	cmd := &cobra.Command{Use: "proposals", Short: "Show the changes that units have asked for"}
	view := newChangeView(cmd)
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		reviews, err := a.Review()
		for _, r := range reviews {
			if err := view.print(cmd.OutOrStdout(), r.ID, r.Judgement, r.Problems); err != nil {
				return err
			}
		}
		if err == nil && len(reviews) == 0 && !view.asJSON {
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

// logLine is a record, with the bytes that were signed.
type logLine struct {
	ledger.Record
	Payload   string `json:"payload"`
	Signature string `json:"signature"`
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
			for _, e := range step.Entries {
				if err := printJSON(cmd.OutOrStdout(), logLine{e.Record, e.Sealed.Payload, e.Sealed.Signature}); err != nil {
					return err
				}
			}
		}
		return err
	})
}

func printStep(w io.Writer, step ledger.Step) {
	outcome, class := step.Outcome(), "first receipt"
	var details []string
	if c := step.Classification(); c != nil {
		class = c.Class + " " + c.Directive
		for _, f := range c.Files {
			details = append(details, f.Facet+": "+f.Path+" "+f.Kind)
		}
		if receipt.SumJSON(step.Before.Settings) != receipt.SumJSON(step.After.Settings) {
			details = append(details, "declaration changed")
		}
		if c.Inputs.Authorized {
			details = append(details, "signed by "+strings.Join(c.Inputs.Parties, ", "))
		}
	}
	switch {
	case outcome.Notice != nil && outcome.Notice.Reason != "":
		details = append(details, "transition: "+outcome.Notice.Reason)
	case outcome.Attestation != nil && outcome.Attestation.Reverts != "":
		details = append(details, "the halted change was reverted")
	case outcome.After == outcome.Before:
		details = append(details, "memory changed")
	}
	fmt.Fprintf(w, "%s  epoch %d  state %.12s  %s\n", outcome.Time.Format(time.RFC3339), step.To.Epoch, outcome.After, class)
	for _, detail := range details {
		fmt.Fprintln(w, "   ", text.Line(detail))
	}
}

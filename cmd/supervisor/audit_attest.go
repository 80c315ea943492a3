package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/attest"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

func newAuditAttestCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "attest UNIT",
		Short: "Print a signed in-toto statement about the commits that a unit made",
		Long: `Print a signed in-toto statement about the commits that a unit made: its user,
agent, policy and verdict. "supervisor audit verify" checks that on any machine.

Exits 1, and prints none, if the unit still runs, its log is not intact, or it
made no commit.`,
		Example:           `  supervisor audit attest coder > coder.json`,
		Args:              cobra.MaximumNArgs(1),
		ValidArgsFunction: completeUnit,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one unit, as in \"supervisor audit attest UNIT\"; to see a unit that is named attest, use its ID")
			}
			store, err := audit.DefaultStore()
			if err != nil {
				return err
			}
			unit, err := store.Find(args[0])
			if err != nil {
				return err
			}
			key, err := logfile.SigningKey(state.Dir(store))
			if err != nil {
				return err
			}
			work, err := attest.Read(unit, audit.PublicKey(logfile.PublicHalf(key)))
			if err != nil {
				return cli.WithStatus(1, err)
			}
			envelope, err := work.Sign(key)
			if err != nil {
				return cli.WithStatus(1, err)
			}
			return printAuditJSON(cmd.OutOrStdout(), envelope)
		},
	}
}

// attestationCheck is what "audit verify" asks of a file of attestations.
type attestationCheck struct {
	file      string
	key       audit.PublicKey
	revisions []string
	asJSON    bool
}

// attestationVerdict is a line of its JSON.
type attestationVerdict struct {
	Status string `json:"status"`
	Detail string `json:"detail,omitempty"`
	*attest.Work
}

func (c attestationCheck) run(ctx context.Context, stdin io.Reader, out *bufio.Writer) error {
	var commits []string
	for _, revision := range c.revisions {
		commit, err := attest.Resolve(ctx, revision)
		if err != nil {
			return err
		}
		commits = append(commits, commit)
	}
	in := stdin
	if c.file != "-" {
		file, err := os.Open(c.file)
		if err != nil {
			return err
		}
		defer file.Close()
		in = file
	}
	all, err := attest.Verify(in, c.key)
	if err != nil {
		return c.refuse(out, err)
	}
	for _, commit := range commits {
		if !slices.ContainsFunc(all, func(w *attest.Work) bool { _, made := w.Of(commit); return made }) {
			return c.refuse(out, fmt.Errorf("it is genuine, but does not name commit %s", commit))
		}
	}
	for _, work := range all {
		if c.asJSON {
			if err := printAuditJSON(out, attestationVerdict{Status: "verified", Work: work}); err != nil {
				return err
			}
			continue
		}
		fmt.Fprintf(out, "verified with key %s: unit %s made %s\n", c.key.Fingerprint(), work.Title(), text.Count(len(work.Commits), "commit"))
		work.Print(out)
		work.PrintCommits(out)
	}
	return nil
}

func (c attestationCheck) refuse(out *bufio.Writer, why error) error {
	if !c.asJSON {
		fmt.Fprintln(out, text.Line(fmt.Sprintf("%s  %s  %v", c.file, audit.Unverified, why)))
	} else if err := printAuditJSON(out, attestationVerdict{Status: string(audit.Unverified), Detail: why.Error()}); err != nil {
		return err
	}
	return cli.Status(1)
}

package main

import (
	"bufio"
	"context"
	"fmt"
	"slices"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor/internal/attest"
)

// commitAnswer is a line of "audit --commit --json".
type commitAnswer struct {
	Commit string `json:"commit"`
	Known  bool   `json:"known"`
	*attest.Account
	// Similar is a guess, and only made for a commit that is not known.
	Similar []attest.Made `json:"similar,omitempty"`
}

// printCommit says which unit made a commit. The status is 1 if none is known to have.
func printCommit(ctx context.Context, out *bufio.Writer, s auditSelection, revision string, asJSON bool) error {
	commit, err := attest.Resolve(ctx, revision)
	if err != nil {
		return err
	}
	key, err := s.store.Key()
	if err != nil {
		return err
	}
	makers := attest.Makers(s.units, key, []string{commit}, s.query.OnDamage)
	if len(makers) == 0 {
		// What was wrong with any log has been said.
		similar := attest.Makers(s.units, key, attest.Similar(ctx, commit), func(error) {})
		return printUnknownCommit(out, commit, similar, asJSON)
	}
	for i, made := range makers {
		if asJSON {
			if err := printAuditJSON(out, commitAnswer{Commit: commit, Known: true, Account: &made.Account}); err != nil {
				return err
			}
			continue
		}
		if i == 0 {
			fmt.Fprintf(out, "%s was made by unit %s\n", commit, made.Title())
		} else {
			fmt.Fprintf(out, "\nThe very same commit was also made by unit %s\n", made.Title())
		}
		made.Print(out)
	}
	return nil
}

func printUnknownCommit(out *bufio.Writer, commit string, similar []attest.Made, asJSON bool) error {
	if asJSON {
		if err := printAuditJSON(out, commitAnswer{Commit: commit, Similar: similar}); err != nil {
			return err
		}
		return cli.Status(1)
	}
	fmt.Fprintf(out, "No unit is known to have made %s.\n", commit)
	if len(similar) == 0 {
		fmt.Fprintln(out, "A commit that someone has since amended, rebased or cherry-picked is a different commit, and is theirs.")
		return cli.Status(1)
	}
	fmt.Fprintln(out, "A guess, from its author and date: an amend, a rebase or a cherry-pick may link it with a different commit.")
	for _, made := range slices.Backward(similar) {
		fmt.Fprintf(out, "  %.12s, which unit %s made\n", made.Commit, made.Title())
	}
	return cli.Status(1)
}

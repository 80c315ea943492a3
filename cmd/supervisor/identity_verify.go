package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/identity"
)

func newIdentityExport() *cobra.Command {
	cmd := &cobra.Command{Use: "export -o BUNDLE", Short: "Write the ledger as a bundle that others can verify"}
	output := cmd.Flags().StringP("output", "o", "-", "write to `FILE`")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		bundle, err := a.Export()
		switch {
		case err != nil:
		case *output == "-":
			_, err = cmd.OutOrStdout().Write(bundle)
		default:
			if err = safefs.Save(*output, bundle); errors.Is(err, safefs.ErrSpecial) {
				err = fmt.Errorf("%s is not a regular file; use \"-o -\" for standard output", *output)
			}
		}
		return err
	})
}

func newIdentityVerify() *cobra.Command {
	var trust identity.Trust
	cmd := &cobra.Command{
		Use:   "verify BUNDLE --key PUB --since DIGEST",
		Short: "Answer offline: is this still the agent that I trusted? Exit 1 if not",
		Args:  cobra.ExactArgs(1),
	}
	flags := cmd.Flags()
	flags.StringVar(&trust.Key, "key", "", "the pinned public key `PUB`, or a file that holds it")
	flags.StringVar(&trust.Since, "since", "", "the pinned ledger head or state `DIGEST`")
	flags.StringVar(&trust.Party, "party", "", "accept only the authorized changes that `NAME` signed")
	flags.DurationVar(&trust.MaxAge, "max-age", 0, "refuse a bundle exported more than `TIME` ago, such as 24h")
	asJSON := flags.Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		report, err := verifyBundle(args[0], trust)
		switch {
		case errors.Is(err, identity.ErrUnverified):
			fmt.Fprintf(cmd.ErrOrStderr(), "supervisor: %s; check --key, or ask for a new export\n", text.Line(err.Error()))
			report.Reason, report.Steps = err.Error(), []identity.Step{}
		case err != nil:
			return err
		case !*asJSON:
			printContinuity(cmd.OutOrStdout(), report)
		}
		if *asJSON {
			if err := printJSON(cmd.OutOrStdout(), report); err != nil {
				return err
			}
		}
		if !report.Continuous {
			return cli.Status(1)
		}
		return nil
	}
	return cmd
}

func verifyBundle(path string, trust identity.Trust) (report identity.Report, err error) {
	switch {
	case trust.Key == "" || trust.Since == "":
		return report, errors.New("give --key and --since, as \"supervisor identity pin\" printed them when you came to trust the agent")
	case trust.MaxAge < 0:
		return report, errors.New("--max-age must not be negative")
	case !strings.HasPrefix(trust.Key, "ssh-ed25519 "):
		if trust.Key, err = readSmallText(trust.Key); err != nil {
			return report, fmt.Errorf("--key is neither a public key nor a file that holds one: %w", cmp.Or(errors.Unwrap(err), err))
		}
	}
	bundle := os.Stdin
	if path != "-" {
		if bundle, err = os.Open(path); err != nil {
			return report, err
		}
		defer bundle.Close()
	}
	return identity.Verify(bundle, trust)
}

func printContinuity(w io.Writer, r identity.Report) {
	say := func(line string) { fmt.Fprintln(w, text.Line(line)) }
	switch {
	case r.Continuous:
		say("continuous: " + r.Agent + " is the agent that you trusted")
	case r.BrokenAt != "":
		say("broken at change " + r.BrokenAt + ": " + r.Reason)
	default:
		say("not verified: " + r.Reason)
	}
	for _, step := range r.Steps {
		say(fmt.Sprintf("%s  %.12s  %s %s", step.Time.Format(time.RFC3339), step.ID, step.Class, step.Directive))
		for _, path := range step.Expansions {
			say("    new capability: " + path)
		}
		for _, c := range step.Commitments {
			say("    commitment " + c.Kind + ": " + c.Before)
			if c.After != "" {
				say("      now: " + c.After)
			}
		}
		if len(step.SignedBy) > 0 {
			say("    signed by " + strings.Join(step.SignedBy, ", "))
		}
		if step.Reason != "" {
			say("    transition: " + step.Reason)
		}
	}
	say(fmt.Sprintf("exported %s, in epoch %d, at head %s", r.Exported.Format(time.RFC3339), r.Epoch, r.Head))
}

func newIdentityEvaluate() *cobra.Command {
	return &cobra.Command{
		Use:   "evaluate",
		Short: "Decide changes: JSON lines {change, policy} in, decisions out",
		Example: `  echo '{"change": {"change_id": "c1", "touches_identity_defining": true},' \
    '"policy": {"require_notice_for_altering": true}}' | supervisor identity evaluate`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return continuity.EvaluateLines(cmd.InOrStdin(), func(d identity.Decision) error { return printJSON(cmd.OutOrStdout(), d) })
		},
	}
}

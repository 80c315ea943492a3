package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/identity/continuity"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

func newIdentityCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "identity",
		Short: "Tell whether an agent is still the same, and prove it to others",
		Long: `Every run compares the agent's identity-defining files with its signed ledger.
A harmless change is attested. An altering one needs the signatures of the parties
who rely on the agent, or else they get notice. A replacement halts the agent.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		newIdentityInit(), newIdentityStatus(), newIdentityPin(), newIdentityDiff(), newIdentityLog(),
		newIdentityProposals(), newIdentityAccept(), newIdentityReject(),
		newIdentityAuthorize(), newIdentityTransition(), newIdentityDeliver(),
		newIdentityExport(), newIdentityVerify(), newIdentityEvaluate(),
	)
	return cmd
}

// onAgent makes cmd run on the agent of a workload, named after cmd's own arguments.
func onAgent(cmd *cobra.Command, own int, run func(a *continuity.Agent, args []string) error) *cobra.Command {
	var r policy.Request
	addFileFlag(cmd, &r.File)
	cmd.Flags().StringVar(&r.Workspace, "workspace", "", "find the agent in `DIR` (default: the workload's, or the current directory)")
	cmd.Use, cmd.Args = cmd.Use+" [WORKLOAD]", cobra.RangeArgs(own, own+1)
	if own == 0 {
		cmd.ValidArgsFunction = completeWorkload
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > own {
			r.Workload = args[own]
		}
		p, dir, err := loadPolicy(r)
		if err != nil {
			return err
		}
		a, err := continuity.Open(p, string(dir), os.LookupEnv)
		if err != nil {
			return err
		}
		err = run(a, args)
		for _, note := range a.Close() {
			fmt.Fprintln(cmd.ErrOrStderr(), "supervisor:", text.Line(note))
		}
		return err
	}
	return cmd
}

func newIdentityInit() *cobra.Command {
	cmd := &cobra.Command{Use: "init", Short: "Begin the agent's ledger with its files as they are"}
	return pinCommand(cmd, (*continuity.Agent).Init)
}

func newIdentityPin() *cobra.Command {
	cmd := &cobra.Command{Use: "pin", Short: "Print the public key, state digest and ledger head: what a counterparty keeps"}
	return pinCommand(cmd, (*continuity.Agent).Pin)
}

func pinCommand(cmd *cobra.Command, get func(*continuity.Agent) (continuity.Pin, error)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		pin, err := get(a)
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), pin)
		}
		return printLabelled(cmd.OutOrStdout(), [][2]string{
			{"agent", pin.Agent}, {"epoch", fmt.Sprint(pin.Epoch)}, {"key", pin.Key}, {"state", pin.StateDigest}, {"head", pin.Head},
		})
	})
}

// printLabelled prints the values that are not empty, each after its label.
func printLabelled(w io.Writer, rows [][2]string) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		if row[1] != "" {
			fmt.Fprintf(table, "%s\t%s\n", row[0], text.Line(row[1]))
		}
	}
	return table.Flush()
}

func newIdentityStatus() *cobra.Command {
	cmd := &cobra.Command{Use: "status", Short: "Say what the next run would decide, and write nothing"}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		s, err := a.Status()
		if err != nil {
			return err
		}
		if *asJSON {
			return printJSON(cmd.OutOrStdout(), s)
		}
		rows := [][2]string{
			{"agent", s.Agent}, {"epoch", fmt.Sprint(s.Epoch)}, {"state", s.StateDigest}, {"ledger", cmp.Or(s.Ledger, "none yet")},
			{"verdict", string(s.Verdict)}, {"classification", string(s.Class)}, {"directive", string(s.Directive)},
			{"manifest", s.Digest}, {"change", s.ChangeID}, {"because", s.Change}, {"unsigned", strings.Join(s.Unsigned, ", ")},
		}
		if s.Halted {
			rows = append(rows, [2]string{"halted", "no unit starts until the change is authorized, reverted, or owned with a transition"})
		}
		if s.Proposals > 0 {
			rows = append(rows, [2]string{"proposals", fmt.Sprint(s.Proposals)})
		}
		for _, n := range s.Undelivered {
			rows = append(rows, [2]string{"undelivered", fmt.Sprintf("%s to %s (attempts: %d) %s", n.ID, n.Party, n.Attempts, n.Error)})
		}
		return printLabelled(cmd.OutOrStdout(), rows)
	})
}

func newIdentityTransition() *cobra.Command {
	cmd := &cobra.Command{Use: "transition --reason TEXT", Short: "Own a change that nobody authorized, and begin a new epoch"}
	reason := cmd.Flags().String("reason", "", "tell the parties why, in `TEXT`")
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		line, err := a.Transition(*reason)
		if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), line)
		}
		return err
	})
}

func newIdentityDeliver() *cobra.Command {
	cmd := &cobra.Command{Use: "deliver", Short: "Retry the undelivered notices now; exit 1 if any remain"}
	return onAgent(cmd, 0, func(a *continuity.Agent, _ []string) error {
		waiting, err := a.Deliver()
		if err == nil && waiting > 0 {
			return cli.Status(1)
		}
		return err
	})
}

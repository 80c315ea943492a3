package main

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

const manEnd = `.SH EXIT STATUS
A run exits with its unit's own status, or 128+N after signal N, except for these.
.TP
.B 123
A check failed.
.TP
.B 124
The unit timed out.
.TP
.B 125
The supervisor refused or failed.
.TP
.B 126, 127
The command could not be run, or was not found.
.SH ENVIRONMENT
.TP
.B SUPERVISOR_STATE_DIR
Where logs, images and other state are kept, in place of \fI\(ti/.local/state/agent\-supervisor\fR.
.TP
.B CONTAINERD_ADDRESS
The socket of a containerd to use. Without it, a private one is started on demand.
.SH FILES
.TP
.I supervisor.yaml
The workload file.
.SH SEE ALSO
The manual is in \fIshare/doc/agent\-supervisor\fR, below the same prefix as the program.
`

func newManCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man",
		Short:  "Print the manual page, as roff",
		Hidden: true,
		Args:   cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var page strings.Builder
			root := cmd.Root()
			fmt.Fprintf(&page, ".TH SUPERVISOR 1 \"\" agent\\-supervisor\n.nh\n.ad l\n.SH NAME\nsupervisor \\- %s\n", roff(root.Short))
			fmt.Fprint(&page, ".SH SYNOPSIS\n.B supervisor\n.I COMMAND\n[flags]\n.SH DESCRIPTION\n")
			manDescription(&page, root)
			fmt.Fprint(&page, ".SH COMMANDS\n")
			manCommands(&page, root)
			_, err := io.WriteString(cmd.OutOrStdout(), page.String()+manEnd)
			return err
		},
	}
}

func manCommands(page *strings.Builder, parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if !cmd.IsAvailableCommand() {
			continue
		}
		fmt.Fprintf(page, ".SS %s\n", roff(parent.CommandPath()+" "+cmd.Use))
		manDescription(page, cmd)
		// An installation has its completions in place already.
		if cmd.Name() != "completion" {
			manCommands(page, cmd)
		}
	}
}

func manDescription(page *strings.Builder, cmd *cobra.Command) {
	for paragraph := range strings.SplitSeq(strings.TrimSpace(cmp.Or(cmd.Long, cmd.Short+".")), "\n\n") {
		layout := ".PP\n%s\n"
		if strings.Contains("\n"+paragraph, "\n ") {
			layout = ".PP\n.nf\n%s\n.fi\n"
		}
		fmt.Fprintf(page, layout, roff(paragraph))
	}
	cmd.NonInheritedFlags().VisitAll(func(flag *pflag.Flag) {
		if flag.Hidden {
			return
		}
		value, usage := pflag.UnquoteUsage(flag)
		names := "--" + flag.Name
		if flag.Shorthand != "" {
			names = "-" + flag.Shorthand + ", " + names
		}
		fmt.Fprintf(page, ".TP\n\\fB%s\\fR \\fI%s\\fR\n%s\n", roff(names), roff(value), roff(usage))
	})
	if cmd.Example != "" {
		fmt.Fprintf(page, ".PP\n.EX\n%s\n.EE\n", roff(cmd.Example))
	}
}

// roff keeps text from being read as requests, and keeps it fit to paste.
func roff(s string) string {
	return `\&` + strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "`", `\(ga`, `"`, `\(dq`, "~", `\(ti`, "^", `\(ha`, "\n", "\n\\&").Replace(s)
}

// Command supervisor runs AI agents in a sandbox that protects files from
// their shell, and audits what they tried.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor"
)

// exitStatus ends the program with a status, and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// refused is the status of every error.
const refused = 125

func main() {
	tuneRuntime()
	err := supervisor.Init()
	if err == nil {
		err = newRoot().Execute()
	}
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		printError(err)
		os.Exit(refused)
	}
}

func printError(err error) { fmt.Fprintln(os.Stderr, "supervisor:", text.Block(err.Error())) }

func printNotes(notes []string) {
	for _, note := range notes {
		fmt.Fprintln(os.Stderr, "supervisor:", text.Line(note))
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:           "supervisor",
		Short:         "Run AI agents with protected files, and audit what they tried",
		Version:       describeVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}

	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see \"%s --help\"", err, cmd.CommandPath())
	})
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, command := range commands {
			command.GroupID = title
			root.AddCommand(command)
		}
	}
	group("Units:", newRunCommand(), newPsCommand(), newLogsCommand(), newExecCommand(), newStopCommand(), newPruneCommand(), newKubeCommand())
	group("Running units:", newTopCommand(), newAttachCommand(), newRequestsCommand(), newAllowCommand(), newRefuseCommand(), newRevokeCommand())
	group("Workloads:", newInitCommand(), newCheckCommand(), newExplainCommand(), newTrustCommand(), newImageCommand())
	group("What units did:", newAuditCommand(), newIdentityCommand(), newQuarantineCommand(), newDiffCommand(), newApplyCommand(), newDiscardCommand())
	root.AddCommand(newWhyCommand(), newRedactCommand(), newDoctorCommand(), newDaemonCommand(), newVersionCommand(), newManCommand())
	return root
}

// printJSON writes one value as one line.
func printJSON[T any](w io.Writer, value T) error {
	return json.NewEncoder(w).Encode(value)
}

// Command supervisor runs AI agents in a sandbox that protects files from
// their shell, and audits what they tried.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/containerd/log"
	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor"
)

func main() {
	tuneRuntime()
	err := supervisor.Init()
	if err == nil {
		// containerd's libraries and compose-go share a logger, for what they also return or recover from.
		log.L.Logger.SetOutput(io.Discard)
		err = cli.Execute(context.Background(), newRoot())
	}
	cli.Exit(err)
}

func printNotes(notes []string) {
	for _, note := range notes {
		fmt.Fprintln(os.Stderr, "supervisor:", text.Line(note))
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:              "supervisor",
		Short:            "Run AI agents with protected files, and audit what they tried",
		Version:          describeVersion(),
		SilenceUsage:     true,
		SilenceErrors:    true,
		PersistentPreRun: tellOfReruns,
	}

	root.SetFlagErrorFunc(cli.WithHelp)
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
	group("What units did:", newAuditCommand(), newIdentityCommand(), newQuarantineCommand(),
		newDiffCommand(), newStepsCommand(), newUndoCommand(), newApplyCommand(), newDiscardCommand())
	root.AddCommand(newWhyCommand(), newRedactCommand(), newDoctorCommand(), newDaemonCommand(), newVersionCommand(), newManCommand())
	return root
}

// printJSON writes one value as one line.
func printJSON[T any](w io.Writer, value T) error {
	return json.NewEncoder(w).Encode(value)
}

// tuneRuntime fits Go's runtime to a supervisor, which starts in a hurry and then mostly waits.
func tuneRuntime() {
	// A thread that waits in the kernel, as the broker's and the watch's do, keeps its
	// place in Go's scheduler for up to 10 ms. With no place left, all else waits too.
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 6))

	// The first collection of garbage would take a sixth of a unit's start.
	percent := debug.SetGCPercent(-1)
	time.AfterFunc(100*time.Millisecond, func() {
		debug.SetGCPercent(percent)
		debug.FreeOSMemory()
	})
}

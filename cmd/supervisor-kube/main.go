// Command supervisor-kube is "supervisor kube", the node agent, and the
// processes that it puts in a pod. It is a module of its own, so that the
// Kubernetes libraries stay out of the supervisor's.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/supervisor-kube/internal/cluster"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/standin"
	"agent-supervisor/cmd/supervisor-kube/internal/warden"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor"
)

var version = "dev"

// exitStatus ends the program with a status, and no further message.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

func main() {
	err := run()
	if status, ok := errors.AsType[exitStatus](err); ok {
		os.Exit(int(status))
	}
	if err != nil {
		say(err.Error())
		os.Exit(pod.Refused)
	}
}

// run picks the process's role by the name under which it was started.
func run() error {
	switch {
	case os.Args[0] == warden.Program:
		// Only the container's first process ends a warden, which still has a verdict to give.
		untilSignal()
		return warden.Main()
	case slices.Equal(os.Args, []string{pod.Program, "send"}):
		return standin.Send(os.Stdout)
	case os.Args[0] == pod.Program:
		ctx, _ := untilSignal()
		return withStatus(standin.Run(ctx))
	}
	// A warden starts this program again, to build its unit and to serve in it.
	if err := supervisor.Init(); err != nil {
		return err
	}
	// The first signal asks for an orderly end, and a second does not wait for it.
	ctx, restore := untilSignal()
	context.AfterFunc(ctx, restore)
	return newRoot().ExecuteContext(ctx)
}

func untilSignal() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
}

func say(message string) { fmt.Fprintln(os.Stderr, "supervisor:", text.Block(message)) }

func withStatus(status int, err error) error {
	if err != nil {
		say(err.Error())
	}
	return exitStatus(status)
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use: "kube", Short: "Run workloads on a Kubernetes cluster", Version: version, SilenceUsage: true, SilenceErrors: true,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "supervisor kube"},
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	var t cluster.Target
	flags := root.PersistentFlags()
	flags.StringVar(&t.Kubeconfig, "kubeconfig", "", "read clusters from `FILE` (default: as kubectl)")
	flags.StringVar(&t.Context, "context", "", "use the kubeconfig's context `NAME`")
	flags.StringVarP(&t.Namespace, "namespace", "n", "", "work in the namespace `NAME` (default: the context's)")
	root.AddCommand(newRunCommand(&t), newManifestCommand(&t), newPsCommand(&t), newLogsCommand(&t), newStopCommand(&t), newFetchCommand(&t), newAgentCommand())
	return root
}

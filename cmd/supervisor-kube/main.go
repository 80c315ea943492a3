// Command supervisor-kube is "supervisor kube", the node agent, and the
// processes that it puts in a pod. It is a module of its own, so that the
// Kubernetes libraries stay out of the supervisor's.
package main

import (
	"context"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor-kube/internal/agent"
	"agent-supervisor/cmd/supervisor-kube/internal/cluster"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/standin"
	"agent-supervisor/cmd/supervisor-kube/internal/warden"
	"agent-supervisor/supervisor"
)

var version = "dev"

func main() { cli.Exit(run()) }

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
		return cli.WithStatus(standin.Run(ctx))
	}
	// A warden starts this program again, to build its unit and to serve in it.
	if err := supervisor.Init(); err != nil {
		return err
	}
	// The first signal asks for an orderly end, and a second does not wait for it.
	ctx, restore := untilSignal()
	context.AfterFunc(ctx, restore)
	return cli.Execute(ctx, newRoot())
}

func untilSignal() (context.Context, context.CancelFunc) {
	return signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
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

func newAgentCommand() *cobra.Command {
	c := agent.Config{Version: version, Records: os.Stdout}
	cmd := &cobra.Command{
		Use: "agent", Short: "Serve a node; the chart runs this", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return agent.Run(cmd.Context(), c) },
	}
	flags := cmd.Flags()
	flags.StringVar(&c.Node, "node", "", "the node's `NAME`")
	flags.StringVar(&c.KubeletDir, "kubelet-dir", "/var/lib/kubelet", "the kubelet's `DIR`")
	flags.StringVar(&c.RunDir, "run-dir", "/run/agent-supervisor", "keep volumes and their secrets in `DIR`, which must be in the node's memory")
	flags.StringVar(&c.VolumeLabel, "volume-label", "", "give the files in a pod's volume the SELinux `LABEL`")
	flags.StringVar(&c.Listen, "listen", ":9809", "serve probes and metrics at `ADDRESS`")
	flags.Int64Var(&c.MaxRunBytes, "max-run-bytes", 1<<30, "let one unit keep `N` bytes on the node")
	flags.Int64Var(&c.MaxBytes, "keep-bytes", 4<<30, "keep `N` bytes of ended units")
	flags.DurationVar(&c.MaxAge, "keep-for", 7*24*time.Hour, "keep an ended unit for `TIME`")
	return cmd
}

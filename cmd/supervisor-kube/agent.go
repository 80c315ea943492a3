package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/cmd/supervisor-kube/internal/agent"
)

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
	flags.StringVar(&c.Listen, "listen", ":9809", "serve probes and metrics at `ADDRESS`")
	flags.Int64Var(&c.MaxRunBytes, "max-run-bytes", 1<<30, "let one unit keep `N` bytes on the node")
	flags.Int64Var(&c.MaxBytes, "keep-bytes", 4<<30, "keep `N` bytes of ended units")
	flags.DurationVar(&c.MaxAge, "keep-for", 7*24*time.Hour, "keep an ended unit for `TIME`")
	return cmd
}

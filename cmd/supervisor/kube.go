package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"
)

// kubeProgram is a program of its own, which keeps the Kubernetes libraries out of this one.
const kubeProgram = "supervisor-kube"

func newKubeCommand() *cobra.Command {
	return &cobra.Command{
		Use:                "kube run|manifest|ps|logs|stop|fetch",
		Short:              "Run workloads on a Kubernetes cluster",
		DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			program, err := exec.LookPath(filepath.Join(filepath.Dir(self), kubeProgram))
			if err != nil {
				program, err = exec.LookPath(kubeProgram)
			}
			if err != nil {
				return fmt.Errorf("%s is neither beside this program nor on your PATH; \"make install\" and the packages put it there", kubeProgram)
			}
			return syscall.Exec(program, append([]string{program}, args...), os.Environ())
		},
	}
}

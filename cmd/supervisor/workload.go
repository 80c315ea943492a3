package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// loadPolicy resolves a request for the user who runs the command.
func loadPolicy(r policy.Request) (*policy.Policy, state.Dir, error) {
	c, err := policy.LocalCaller()
	if err != nil {
		return nil, "", err
	}
	p, err := policy.Load(r, c)
	return p, state.Dir(c.StateDir), err
}

var errNoWorkloadFile = fmt.Errorf("there is no %s here; write one with \"supervisor init\", or name one with -f", policy.FileName)

// openWorkloadFile returns no file if none is named and none is here.
func openWorkloadFile(name string) (*policy.File, policy.Caller, error) {
	c, err := policy.LocalCaller()
	if err != nil {
		return nil, c, err
	}
	file, err := policy.Open(name, c.Dir)
	return file, c, err
}

// addFileFlag adds -f.
func addFileFlag(cmd *cobra.Command, file *string) {
	cmd.Flags().StringVarP(file, "file", "f", "", "read workloads from `FILE` (default: "+policy.FileName+", if it is here)")
}

func addRulesFromFlag(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringArrayVar(names, "rules-from", nil, "also enforce the path rules of `AGENT`: "+strings.Join(agents.WithRules(), ", "))
}

const publishUsage = "open a port of the unit on the host's loopback, as `[HOST_PORT:]UNIT_PORT`"

// addWorkloadFlags adds the flags that choose a workload file and override its settings.
func addWorkloadFlags(cmd *cobra.Command, r *policy.Request) {
	addFileFlag(cmd, &r.File)
	flags := cmd.Flags()
	flags.StringVar(&r.Workspace, "workspace", "", "work in `DIR` (default: the workload's, or the current directory)")
	flags.StringVar(&r.Image, "image", "", "use the OCI image `REF` in place of the host's programs")
	flags.BoolVar(&r.Staged, "staged", false, "keep changes out of the workspace until \"supervisor apply\"")
	flags.StringArrayVar(&r.Protect, "protect", nil, "make the paths that match `PATTERN` read-only")
	flags.StringArrayVar(&r.Hide, "hide", nil, "make the paths that match `PATTERN` unreadable")
	flags.StringArrayVar(&r.Mounts, "mount", nil, "show a host path, as `SRC[:DST][:rw]`")
	addRulesFromFlag(cmd, &r.RulesFrom)
	flags.StringVar(&r.Guard, "guard", "", "enforce path rules with `GUARD`: broker (the default), writes (it leaves reads to mounts), or mounts alone")
	guards := []string{string(policy.BrokerGuard), string(policy.WritesGuard), string(policy.MountsGuard)}
	_ = cmd.RegisterFlagCompletionFunc("guard", cobra.FixedCompletions(guards, cobra.ShellCompDirectiveNoFileComp)) // The flag exists.
	flags.StringArrayVar(&r.Devices, "device", nil, "let the unit use the device at `PATH`")
	flags.BoolVar(&r.Cache, "cache", false, "keep build caches between the units of this repository")
	flags.BoolVar(&r.NoUndo, "no-undo", false, "keep nothing for \"supervisor undo\"")
	flags.StringVar(&r.UndoSize, "undo-size", "", "let undo's copies take up to `SIZE` (default: 4GiB)")
	flags.StringArrayVar(&r.Env, "env", nil, "set a variable, as `NAME[=VALUE]`; with no value, pass your own")
	flags.StringArrayVar(&r.Secrets, "secret", nil, "pass your variable `NAME`, and redact its value from the output")
	flags.StringArrayVar(&r.CanaryEnv, "canary-env", nil, "plant a made-up credential in the variable `NAME`")
	flags.StringArrayVar(&r.CanaryFiles, "canary-file", nil, "plant a made-up credential in the file `PATH`")
	flags.StringArrayVar(&r.AllowHosts, "allow-host", nil, "let the unit reach `HOST[:PORT]`, or a group such as @npm")
	flags.StringVar(&r.Remote, "remote", "", "let git `fetch|push` with the repository's remotes, through your own git")
	flags.StringArrayVar(&r.PushBranches, "push-branch", nil, "let the unit push only the branches that match `PATTERN`")
	flags.BoolVar(&r.Sign, "sign", false, "sign the unit's commits and tags with your key, which stays outside")
	flags.StringArrayVar(&r.Credentials, "credential", nil, "let the unit use the credential `NAME`: "+strings.Join(policy.ReadyMadeCredentials(), ", ")+", or one of the workload file")
	flags.BoolVar(&r.Ask, "ask", false, "let a connection to a host that is not listed wait for your answer; see \"supervisor requests\"")
	flags.StringArrayVar(&r.Ports, "publish", nil, publishUsage)
	flags.DurationVar(&r.Timeout, "timeout", 0, "stop the unit after `TIME`, such as 30m")
}

// completeWorkload offers the workloads of the file here, and the presets.
func completeWorkload(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveDefault
	}
	name, _ := cmd.Flags().GetString("file")
	file, _ := policy.Open(name, ".") // the presets are on offer even if the file is broken
	return slices.Concat(file.Workloads(), agents.Presets()), cobra.ShellCompDirectiveNoFileComp
}

package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor-kube/internal/cluster"
	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

const (
	defaultUser = 1000
	// defaultParallel keeps a long list of tasks from starting all at once.
	defaultParallel = 10
)

// jobFlags are those that run and manifest share.
type jobFlags struct {
	request          policy.Request
	order            pod.Order
	at               job.Placement
	labels           []string
	empty, noProfile bool
	tasks            string
}

func (f *jobFlags) add(cmd *cobra.Command) {
	flags, r := cmd.Flags(), &f.request
	flags.StringVarP(&r.File, "file", "f", "", "read workloads from `FILE` (default: "+policy.FileName+", if it is here)")
	flags.StringVar(&r.Workspace, "workspace", "", "take the workspace from `DIR`")
	flags.StringVar(&r.Image, "image", "", "run in the image `REF`, which the cluster pulls")
	flags.StringVar(&r.Remote, "remote", "", "let git `fetch|push` with the repository's HTTPS remotes, with your login in a Secret")
	flags.DurationVar(&r.Timeout, "timeout", 0, "stop each unit after `TIME`, such as 30m")
	for name, list := range map[string]struct {
		to    *[]string
		usage string
	}{
		"protect":     {&r.Protect, "make the paths that match `PATTERN` read-only"},
		"hide":        {&r.Hide, "keep the paths that match `PATTERN` from the unit"},
		"rules-from":  {&r.RulesFrom, "also enforce the path rules of `AGENT`"},
		"env":         {&r.Env, "set a variable, as `NAME[=VALUE]`; a value that you write here goes in the pod's spec"},
		"secret":      {&r.Secrets, "pass the variable `NAME` through a Secret, and redact its value"},
		"canary-env":  {&r.CanaryEnv, "plant a made-up credential in the variable `NAME`"},
		"canary-file": {&r.CanaryFiles, "plant a made-up credential in the file `PATH`"},
		"allow-host":  {&r.AllowHosts, "let the unit reach `HOST[:PORT]` from the pod's network"},
		"credential":  {&r.Credentials, "let the unit use the credential `NAME`, through a Secret: github, gitlab, or one of the workload file"},
		"push-branch": {&r.PushBranches, "let the unit push only the branches that match `PATTERN`"},
		"label":       {&f.labels, "label the unit, as `KEY=VALUE`"},
	} {
		flags.StringArrayVar(list.to, name, nil, list.usage)
	}
	flags.StringVar(&f.order.Name, "name", "", "call the unit and its job `NAME`")
	flags.StringSliceVar(&f.order.FailOn, "fail-on", nil, cli.FailOnUsage)
	flags.StringVar(&f.order.Identity, "expect-identity", "", "pin the agent's state to this `DIGEST` (default: that of the files here)")
	flags.BoolVarP(&f.order.Quiet, "quiet", "q", false, "print no notices and no summary")
	flags.StringVar(&f.at.Claim, "claim", "", "work in the volume claim `NAME`")
	flags.BoolVar(&f.empty, "empty", false, "start with an empty workspace, which is not kept")
	flags.BoolVar(&f.noProfile, "no-profile", false, "send none of your settings, and none of the values that are redacted here")
	flags.StringVar(&f.at.Secret, "secret-from", "", "take secrets from the Secret `NAME`, and not from your environment")
	flags.Int32Var(&f.at.Count, "count", 1, "run `N` units, each with its number in "+pod.IndexVariable)
	flags.StringVar(&f.tasks, "tasks", "", "run a unit for each line of `FILE`, or of the input if that is -")
	flags.Int32Var(&f.at.Parallel, "parallel", 0, fmt.Sprintf("run at most `N` units at once (default: %d tasks, or the whole count)", defaultParallel))
	cmd.MarkFlagsMutuallyExclusive("count", "tasks")
	flags.Int64Var(&f.at.User, "user", defaultUser, "run as the user and group `ID`")
	flags.StringToStringVar(&f.at.NodeSelector, "node-selector", nil, "run only on nodes with these labels, as `KEY=VALUE`")
	// These flags of "supervisor run" are refused with a remedy, or make no difference in a pod.
	flags.StringArrayVar(&r.Mounts, "mount", nil, "")
	flags.StringArrayVar(&r.Devices, "device", nil, "")
	flags.StringArrayVar(&r.Ports, "publish", nil, "")
	flags.BoolVar(&r.Staged, "staged", false, "")
	flags.BoolVar(&r.Cache, "cache", false, "")
	flags.BoolVar(&r.Ask, "ask", false, "")
	flags.BoolVar(&r.Sign, "sign", false, "")
	flags.StringVar(&r.Guard, "guard", "", "")
	for _, name := range []string{"mount", "device", "publish", "staged", "cache", "ask", "sign", "guard"} {
		flags.Lookup(name).Hidden = true
	}
}

func (f *jobFlags) parse(args []string, dash int) (err error) {
	if dash >= 0 {
		args, f.request.Command = args[:dash], args[dash:]
	}
	f.request.Workload = strings.Join(args, "")
	if f.order.Labels, err = cli.Labels(f.labels); err != nil {
		return err
	}
	if _, err := cli.ParseFailOn(f.order.FailOn); err != nil {
		return err
	}
	f.at.Source = pod.Sent
	switch {
	case len(args) > 1:
		return fmt.Errorf("a command goes after --, as in: supervisor kube run -- %s", strings.Join(args, " "))
	case f.at.Count < 1 || f.at.User < 1:
		return errors.New("--count and --user take a number from 1 up")
	case f.empty && f.at.Claim != "":
		return errors.New("choose one of --claim and --empty")
	case f.empty:
		f.at.Source = pod.Empty
	case f.at.Claim != "":
		f.at.Source = pod.Claim
	}
	return nil
}

func (f *jobFlags) load(cmd *cobra.Command, args []string, travel job.Travel) (*job.Workload, error) {
	if err := f.parse(args, cmd.ArgsLenAtDash()); err != nil {
		return nil, err
	}
	if err := f.countUnits(cmd.Flags().Changed("parallel")); err != nil {
		return nil, err
	}
	w, err := job.Load(cmd.Context(), f.request, f.order)
	if err != nil {
		return nil, err
	}
	if err := f.checkTasks(w.Policy.Command); err != nil {
		return nil, err
	}
	if w.Policy.Mode == policy.Staged && f.at.Source == pod.Claim {
		return nil, pod.StagedClaim(w.Policy)
	}
	if f.noProfile {
		travel = job.NoProfile
	}
	if err := w.TakeProfile(cmd.Context(), travel, f.note); err != nil {
		return nil, err
	}
	for _, note := range w.Unheeded(cmd.Context(), f.at.Source) {
		f.note(note)
	}
	if err := w.PinRemotes(f.at.Source, f.note); err != nil {
		return nil, err
	}
	f.at.Name = job.Name(w.Name())
	// A digest that was given for a claim is that of the claim's files.
	if f.at.Source == pod.Empty || f.at.Source == pod.Claim && f.order.Identity != "" {
		return w, nil
	}
	return w, w.Pin(f.note)
}

// countUnits reads the tasks, and settles how many units run, and how many at once.
func (f *jobFlags) countUnits(parallelGiven bool) (err error) {
	if f.at.Count > pod.MaxUnits || parallelGiven && f.at.Parallel < 1 {
		return fmt.Errorf("--count takes a number up to %d, and --parallel one from 1 up", pod.MaxUnits)
	}
	if f.tasks != "" {
		if f.at.Tasks, err = readTasks(f.tasks); err != nil {
			return fmt.Errorf("--tasks %s: %w", f.tasks, safefs.Cause(err))
		}
		f.at.Count, f.at.Parallel, f.order.Tasks = int32(len(f.at.Tasks)), cmp.Or(f.at.Parallel, defaultParallel), true
	}
	f.at.Parallel = min(cmp.Or(f.at.Parallel, f.at.Count), f.at.Count)
	return nil
}

func readTasks(name string) ([]string, error) {
	if name == "-" {
		return pod.ReadTasks(os.Stdin)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return pod.ReadTasks(file)
}

func (f *jobFlags) checkTasks(command []string) error {
	if !f.order.Tasks {
		if slices.Contains(command, pod.TaskArgument) {
			return fmt.Errorf("the command has %s, and there is no task for it; pass --tasks", pod.TaskArgument)
		}
		return nil
	}
	i := slices.IndexFunc(f.at.Tasks, func(task string) bool { return strings.HasPrefix(task, "-") })
	if i >= 0 && !slices.Contains(command, "--") {
		f.note(fmt.Sprintf("warning: the task %.40q begins with a dash, and %s may take it for an option", f.at.Tasks[i], command[0]))
	}
	return pod.CheckTaskCommand(command)
}

func (f *jobFlags) note(message string) {
	if !f.order.Quiet {
		cli.Say(message)
	}
}

func newRunCommand(t *cluster.Target) *cobra.Command {
	var f jobFlags
	var detach bool
	cmd := &cobra.Command{
		Use:   "run [WORKLOAD] [flags] [-- COMMAND...]",
		Short: "Run a workload as a Job, and wait for it",
		Long: `Run a workload as a Job, and wait for it.

The unit gets a copy of the workspace, less what is hidden or ignored by git.
"supervisor kube fetch" brings its log and its changes back. The exit status
is as for "supervisor run"; of several units, it is the highest.

With --tasks, each unit has one line in SUPERVISOR_TASK. The line is also the
command's last argument, or takes the place of the argument {task}.`,
		Example: "  supervisor kube run --image golang:1.26 -- go test ./...\n" +
			"  supervisor kube run claude-code --image IMAGE --tasks tasks.txt --parallel 10 --detach -- claude -p",
		RunE: func(cmd *cobra.Command, args []string) error {
			w, err := f.load(cmd, args, job.WithProfile)
			if err != nil {
				return err
			}
			c, err := cluster.Open(*t, cli.Say)
			if err != nil {
				return err
			}
			run, err := c.Submit(cmd.Context(), w, f.at, !detach)
			if err != nil {
				return err
			}
			var out io.Writer
			if detach {
				fmt.Println(run.Name)
			} else {
				out = os.Stdout
				f.note("submitted the job " + run.Name)
			}
			units, err := run.Attend(cmd.Context(), out)
			if err != nil || detach {
				return err
			}
			f.note(fmt.Sprintf("\"supervisor kube fetch %s\" brings the results here", run.Name))
			return cli.Status(cluster.Status(units))
		},
	}
	f.add(cmd)
	cmd.Flags().BoolVarP(&detach, "detach", "d", false, "print the job's name, and return once it is under way")
	return cmd
}

func newManifestCommand(t *cluster.Target) *cobra.Command {
	var f jobFlags
	cmd := &cobra.Command{
		Use:     "manifest [WORKLOAD] [flags] [-- COMMAND...]",
		Short:   "Print a workload's Job, with no cluster needed and no secret in it",
		Example: "  supervisor kube manifest reviewer --claim checkout --secret-from model-keys",
		RunE: func(cmd *cobra.Command, args []string) error {
			w, err := f.load(cmd, args, job.InManifest)
			if err != nil {
				return err
			}
			if f.at.Source == pod.Sent {
				return errors.New("nothing would send this job its workspace; name a volume claim with --claim, or pass --empty")
			}
			if names := w.SecretNames(); len(names) > 0 && f.at.Secret == "" {
				f.at.Secret = f.at.Name
				f.note(fmt.Sprintf("the job needs a Secret named %s, with those of these keys that it uses: %s", f.at.Secret, strings.Join(names, ", ")))
			}
			f.at.Namespace = t.Namespace
			j, err := w.Job(f.at)
			if err != nil {
				return err
			}
			if err := printYAML("", j); err != nil || !f.order.Tasks {
				return err
			}
			record, err := job.NewRecord(j, f.at, nil)
			if err != nil {
				return err
			}
			return printYAML("---\n", record)
		},
	}
	f.add(cmd)
	return cmd
}

func printYAML(separator string, object runtime.Object) error {
	document, err := yaml.Marshal(object)
	if err == nil {
		_, err = fmt.Printf("%s%s", separator, document)
	}
	return err
}

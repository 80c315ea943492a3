// Package warden supervises one pod's unit, with the code of "supervisor run".
//
// The node agent starts it inside the pod's cgroup, network and namespace of
// processes, where it outlives the agent and is charged to the pod. It works as
// the pod's user, as under sudo. Its root holds the pod's image, its workspace,
// its own state and our git, and nothing else, so that whatever a tenant's policy
// or links name, they name nothing of the node or of another pod.
package warden

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/cmd/internal/cli"
	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/screen"
	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/internal/wire"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor"
)

// Paths in the warden's root.
const (
	Program = "/supervisor-warden"
	Image   = "/image"
	State   = "/state"
	Home    = "/home/warden"
)

// The descriptors that a warden inherits.
const (
	connectionFD = 3
	lockFD       = 4
	firstLimitFD = 5
)

// Config is what the node agent writes to a warden's standard input.
type Config struct {
	Source      pod.Source
	Order, File string
	Secrets     map[string]string
	// Job, Submitter and Image are what the pod's volume says.
	Job, Submitter, Image string
	// Managed is the node's policy.
	Managed []policy.ManagedFile
	// Limits names the cgroup's files, in the order of their descriptors.
	Limits []string
	// MaxBytes bounds what the run keeps on the node.
	MaxBytes int64

	// profile is the submitter's, which the container's first process hands over if the pod has one.
	profile io.ReadCloser
	cgroup  cgroup
}

// Main supervises the unit, and gives the container's first process the verdict.
func Main() error {
	syscall.CloseOnExec(connectionFD)
	syscall.CloseOnExec(lockFD)
	signal.Ignore(syscall.SIGPIPE)
	if err := supervisor.Init(); err != nil {
		return err
	}
	var config Config
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	config.cgroup = inheritCgroup(config.Limits)
	if err := syscall.SetNonblock(connectionFD, true); err != nil {
		return err
	}
	conn := wire.New[pod.Verdict, pod.Word](os.NewFile(connectionFD, "pod"))
	word, streams, err := conn.Receive()
	if err != nil || len(streams) < 2 {
		return cmp.Or(err, errors.New("the container's first process lent no streams"))
	}
	if len(streams) > 2 {
		config.profile = streams[2]
	}
	askers, err := net.Listen("unix", pod.TallySocket)
	if err != nil {
		return err
	}
	defer askers.Close()
	go serveTally(askers)
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	go func() {
		_, _, _ = conn.Receive() // A word and the end of the connection mean the same.
		stop(nil)
	}()
	var watching sync.WaitGroup
	watching.Go(func() { stop(watch(ctx, config.checkSize)) })
	result, err := config.run(ctx, word, streams[0], streams[1])
	stop(nil)
	watching.Wait()
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		err = errors.Join(err, cause)
		result.Status, result.Reason = pod.Refused, "failed"
	}
	if err != nil {
		fmt.Fprintln(streams[1], "supervisor:", text.Block(err.Error()))
	}
	_, final := tally()
	return conn.Send(pod.Verdict{V: pod.Version, Unit: result.Unit, Status: result.Status, Reason: result.Reason, Tally: final})
}

func (c Config) run(ctx context.Context, word pod.Word, stdout, stderr io.Writer) (supervisor.Result, error) {
	refused := supervisor.Result{Status: pod.Refused, Reason: "refused"}
	order, err := pod.ParseOrder(c.Order)
	if err != nil {
		return refused, err
	}
	failOn, err := cli.ParseFailOn(order.FailOn)
	if err != nil {
		return refused, err
	}
	p, tenant, err := c.resolve(order)
	if err != nil {
		return refused, err
	}
	if err := c.cgroup.hold(p.Limits); err != nil {
		return refused, err
	}
	profile, err := c.readProfile()
	if err != nil {
		return refused, err
	}
	workspace, err := os.OpenRoot(pod.Workspace)
	if err != nil {
		return refused, err
	}
	defer workspace.Close()
	var before parcel.Snapshot
	if c.Source == pod.Sent {
		if before, err = parcel.Take(workspace); err != nil {
			return refused, err
		}
	}
	var search screen.Search
	redact := strings.Clone
	onSecrets := func(redactor func(string) string) error {
		redact = redactor
		if c.Source != pod.Sent {
			return nil
		}
		return search.Begin(workspace, State, redact)
	}
	options := supervisor.Options{
		Profile: profile, OnSecrets: onSecrets,
		Policy: p, Caller: tenant, Launcher: sandbox.Nested(), Image: &images.Image{Rootfs: Image, Env: word.Env},
		Name: order.Name, Labels: order.Labels, ExpectIdentity: order.Identity, Quiet: order.Quiet, Stdout: stdout, Stderr: stderr,
		FailOnBlocked: failOn.Blocked, FailOnCanary: failOn.Canary, FailOnLevel: failOn.Level,
	}
	if err := c.place(&options, order, word); err != nil {
		return refused, err
	}
	result, err := c.cgroup.runWithin(ctx, options)
	if result.UnitExit < 0 {
		return result, err
	}
	// The changes come first, since a pod that is being deleted has little time.
	if c.Source == pod.Sent {
		if saveErr := c.saveChanges(before, workspace); saveErr != nil {
			result.Status, result.Reason = pod.Refused, "failed"
			err = errors.Join(err, fmt.Errorf("the unit's changes are lost: %w", withoutNames(saveErr)))
		} else if saveErr := c.saveScreening(&search); saveErr != nil {
			err = errors.Join(err, fmt.Errorf("the unit's changes could not be searched for its secrets: %w", withoutNames(saveErr)))
		}
	}
	if saveErr := c.saveTranscripts(p.Preset, redact); saveErr != nil {
		err = errors.Join(err, fmt.Errorf("the agent's transcripts are lost: %w", withoutNames(saveErr)))
	}
	return result, err
}

func (c Config) readProfile() ([]byte, error) {
	const maxProfile = 64 << 20
	if c.profile == nil {
		return nil, nil
	}
	defer c.profile.Close()
	profile, err := safefs.ReadAll(c.profile, maxProfile)
	if err != nil {
		return nil, fmt.Errorf("cannot read the profile that was sent: %w", err)
	}
	return profile, nil
}

func (c Config) resolve(order pod.Order) (*policy.Policy, *policy.Caller, error) {
	dir, err := state.Open()
	if err != nil {
		return nil, nil, err
	}
	key, err := logfile.SigningKey(dir)
	if err != nil {
		return nil, nil, err
	}
	if err := os.WriteFile(dir.Path(pod.KeyName), logfile.PublicHalf(key), 0o600); err != nil {
		return nil, nil, err
	}
	secret := environment(c.Secrets)
	tenant := policy.Caller{Dir: pod.Workspace, Home: Home, StateDir: string(dir), LookupEnv: secret.lookup}
	p, err := order.Resolve(c.File, tenant, func(p *policy.Policy) (*policy.Policy, error) { return c.bind(order, p, tenant) })
	if err != nil {
		return nil, nil, err
	}
	if err := secret.checkCredentials(p); err != nil {
		return nil, nil, err
	}
	env, err := secret.forRun(order)
	p.Mode, tenant.LookupEnv = policy.Direct, env.lookup
	return p, &tenant, err
}

var errTooLarge = errors.New("it has more to keep than the node allows one run; use a volume claim, or raise the chart's maxRunBytes")

// saveChanges has the base in place first, so that no changes are without one.
func (c Config) saveChanges(before parcel.Snapshot, workspace *os.Root) error {
	return c.save(pod.ChangesName, func(to io.Writer) error {
		base, err := before.PackChanges(to, workspace)
		if err != nil {
			return err
		}
		return c.save(pod.BaseName, func(to io.Writer) error { return json.NewEncoder(to).Encode(base) })
	})
}

type bounded struct {
	io.Writer
	left int64
}

func (b *bounded) Write(data []byte) (int, error) {
	b.left -= int64(len(data))
	if b.left < 0 {
		return 0, errTooLarge
	}
	return b.Writer.Write(data)
}

// watch repeats a check until it fails, or ctx is done.
func watch(ctx context.Context, check func() error) error {
	for tick := time.Tick(2 * time.Second); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		if err := check(); err != nil {
			return err
		}
	}
}

// checkSize stops a unit that fills the node through its proposals or its
// agent's state, which the kubelet does not count.
func (c Config) checkSize() error {
	var size int64
	// The unit may have closed its directories.
	err := caller.Privileged(func() error { size = Size(State); return nil })
	if err == nil && size > c.MaxBytes {
		err = fmt.Errorf("the unit was stopped: %w", errTooLarge)
	}
	return err
}

// Size is the disk space that a tree takes, counting at least a block for each name.
func Size(dir string) (size int64) {
	_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += max(info.Sys().(*syscall.Stat_t).Blocks*512, 4096)
		}
		return nil // What has gone meanwhile takes no space.
	})
	return size
}

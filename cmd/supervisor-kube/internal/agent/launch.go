package agent

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/cmd/supervisor-kube/internal/warden"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/mountfd"
	"agent-supervisor/policy"
)

// certificates are those of the agent's image, with which a warden checks APIs and git servers. It gets those of the pod's Secret too.
const certificates = "/etc/ssl/certs/ca-certificates.crt"

// launch starts a warden in the peer's container. It hands over the connection
// unread: the agent parses nothing that a pod sends.
func (a *Agent) launch(v *volume, p *peer, r *run, managed *policy.Managed, connection, lock *os.File) (*exec.Cmd, error) {
	cmd := &exec.Cmd{
		Path: warden.Program, Args: []string{warden.Program}, Dir: pod.Workspace, ExtraFiles: append([]*os.File{connection, lock}, p.limits...),
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
		Env: []string{
			"SUDO_UID=" + p.uid, "SUDO_GID=" + p.gid, "SUPERVISOR_STATE_DIR=" + warden.State, "SSL_CERT_DIR=" + warden.Image + "/etc/ssl/certs",
		},
	}
	crashes, err := os.Create(r.path(crashName))
	if err != nil {
		return nil, err
	}
	defer crashes.Close()
	cmd.Stderr = crashes
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	// The thread ends with the function, and its namespaces are then the warden's alone.
	err = caller.Privileged(func() error {
		if err := a.enter(v, p, r); err != nil {
			return err
		}
		return cmd.Start()
	})
	if err != nil {
		return nil, err
	}
	// The warden does nothing before it has its configuration.
	err = os.WriteFile(fmt.Sprintf("/proc/%d/oom_score_adj", cmd.Process.Pid), p.oomScore, 0)
	for _, list := range p.cgroups {
		if err == nil {
			_, err = list.WriteString(strconv.Itoa(cmd.Process.Pid))
		}
	}
	if err == nil {
		err = json.NewEncoder(stdin).Encode(warden.Config{
			Source: v.Source, Order: v.Order, File: v.File, Secrets: v.Secrets, MaxBytes: a.MaxRunBytes,
			Job: v.Owner.Job, Submitter: v.Submitter, Image: v.Image, Managed: managed.Files(), Limits: p.limitNames(),
		})
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, fmt.Errorf("charge the supervisor to the pod: %w", err)
	}
	return cmd, nil
}

// clones are mounts by their targets in the warden's root.
type clones struct {
	mounts map[string]*os.File
	err    error
}

func (c *clones) add(source, target string, recursive bool, attributes uint64) {
	if c.err == nil {
		c.mounts[target], c.err = mountfd.Clone(source, recursive, attributes, 0)
	}
}

// enter moves the calling thread into the peer's namespaces, and into the
// warden's root. Nothing of the tenant's can be run there.
func (a *Agent) enter(v *volume, p *peer, r *run) error {
	const (
		data     = unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOEXEC
		readOnly = data | unix.MOUNT_ATTR_RDONLY
	)
	c := clones{mounts: map[string]*os.File{}}
	defer func() {
		for _, mount := range c.mounts {
			mount.Close()
		}
	}()
	c.add(a.program(), warden.Program, false, unix.MOUNT_ATTR_RDONLY)
	c.add(r.path(toolsName), "/usr", false, unix.MOUNT_ATTR_RDONLY)
	c.add(r.path(stateName), warden.State, false, data)
	for _, device := range []string{"/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"} {
		c.add(device, device, false, 0)
	}
	const namespaces = unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS | unix.CLONE_NEWCGROUP
	err := c.err
	if err == nil {
		err = unix.Unshare(unix.CLONE_FS)
	}
	if err == nil {
		err = unix.Setns(p.pidfd, namespaces)
	}
	if err != nil {
		return fmt.Errorf("enter the container: %w", err)
	}
	// Paths are now the container's. Leaving out what is mounted below keeps the pod's other volumes from the unit.
	workspace := pod.Tree
	if v.Source == pod.Claim {
		workspace = pod.Workspace
	}
	c.add("/", warden.Image, false, readOnly)
	c.add(workspace, pod.Workspace, false, data)
	c.add("/proc", "/proc", true, data)
	c.add("/sys/fs/cgroup", "/sys/fs/cgroup", true, readOnly)
	c.add("/etc/resolv.conf", "/etc/resolv.conf", false, readOnly)
	c.add("/etc/hosts", "/etc/hosts", false, readOnly)
	if c.err != nil {
		return c.err
	}
	if err := mountfd.Enter("/proc", "tmpfs", "mode=755"); err != nil {
		return err
	}
	if err := a.writeFiles(v, p); err != nil {
		return err
	}
	for target, mount := range c.mounts {
		if err := mountfd.Attach(mount, target, mountfd.Owner{}); err != nil {
			return fmt.Errorf("mount on %s: %w", target, err)
		}
	}
	return nil
}

// writeFiles writes the warden's own files, in which it finds the pod's user.
func (a *Agent) writeFiles(v *volume, p *peer) error {
	var groups string
	for _, gid := range p.groups {
		groups += fmt.Sprintf("group%s:x:%[1]s:unit\n", gid)
	}
	if err := errors.Join(os.MkdirAll("/etc/ssl/certs", 0o755), os.MkdirAll(warden.Home, 0o755), os.Mkdir("/tmp", 0o755)); err != nil {
		return err
	}
	return errors.Join(
		os.Chmod("/tmp", os.ModeSticky|0o777), os.Symlink("usr/lib", "/lib"), os.Symlink("usr/lib64", "/lib64"),
		os.WriteFile("/etc/passwd", fmt.Appendf(nil, "unit:x:%s:%s::%s:/bin/sh\n", p.uid, p.gid, warden.Home), 0o644),
		os.WriteFile("/etc/group", []byte(groups), 0o644),
		os.WriteFile(certificates, fmt.Appendf(nil, "%s\n%s", a.certificates, v.Secrets[pod.AuthoritiesKey]), 0o644),
	)
}

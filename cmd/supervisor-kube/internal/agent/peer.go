package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/cmd/supervisor-kube/internal/warden"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/wire"
)

// peer is the process that has connected to a volume's socket.
type peer struct {
	pidfd    int
	uid, gid string
	groups   []string
	oomScore []byte
	// cgroups are the lists of processes that it is in, open for writing.
	cgroups []*os.File
	// limits are the files of those cgroups that its warden is lent.
	limits []*os.File
}

// identify makes sure that a process is the first of a confined container of this pod.
func identify(pid int, podUID string) (_ *peer, err error) {
	p := &peer{}
	if p.pidfd, err = unix.PidfdOpen(pid, 0); err != nil {
		return nil, err
	}
	proc := fmt.Sprintf("/proc/%d/", pid)
	if err = p.openCgroups(proc, podUID); err == nil {
		err = p.readStatus(proc)
	}
	if err == nil {
		err = checkNamespaces(proc)
	}
	if err == nil {
		p.oomScore, err = os.ReadFile(proc + "oom_score_adj")
	}
	if err == nil {
		// While it lives, its id was no other's.
		err = unix.PidfdSendSignal(p.pidfd, 0, nil, 0)
	}
	if err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

func (p *peer) close() {
	unix.Close(p.pidfd)
	_ = wire.CloseAll(slices.Concat(p.cgroups, p.limits))
}

func (p *peer) openLimits(cgroup string) error {
	for _, name := range warden.LimitFiles {
		file, err := os.OpenFile(filepath.Join(cgroup, name), os.O_RDWR, 0)
		if err == nil {
			p.limits = append(p.limits, file)
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p *peer) limitNames() (names []string) {
	for _, file := range p.limits {
		names = append(names, filepath.Base(file.Name()))
	}
	return names
}

func (p *peer) readStatus(proc string) error {
	content, err := os.ReadFile(proc + "status")
	if err != nil {
		return err
	}
	status := map[string][]string{}
	for line := range strings.Lines(string(content)) {
		key, values, _ := strings.Cut(line, ":")
		status[key] = strings.Fields(values)
	}
	uids, gids, pids := slices.Compact(status["Uid"]), slices.Compact(status["Gid"]), status["NSpid"]
	switch {
	case len(pids) < 2 || pids[len(pids)-1] != "1":
		return errors.New("it must be the first process of its container; remove hostPID and shareProcessNamespace")
	case len(uids) != 1 || len(gids) != 1 || uids[0] == "0":
		return errors.New("it must not run as root; set runAsUser")
	case strings.Trim(strings.Join(status["CapBnd"], ""), "0") != "":
		return errors.New("it must have no capabilities; drop ALL")
	}
	p.uid, p.gid, p.groups = uids[0], gids[0], status["Groups"]
	return nil
}

func checkNamespaces(proc string) error {
	shared := map[string]bool{}
	for _, kind := range []string{"net", "user"} {
		theirs, err := os.Readlink(proc + "ns/" + kind)
		nodes, nodeErr := os.Readlink("/proc/1/ns/" + kind)
		if err := errors.Join(err, nodeErr); err != nil {
			return err
		}
		shared[kind] = theirs == nodes
	}
	switch {
	case shared["net"]:
		return errors.New("the node's network is never lent; remove hostNetwork")
	case !shared["user"]:
		return errors.New("it must not have a user namespace; remove hostUsers")
	}
	return nil
}

// openCgroups ties the process to the pod: the kubelet names a pod's cgroup by its UID.
func (p *peer) openCgroups(proc, podUID string) error {
	const root = "/proc/1/root/sys/fs/cgroup"
	return caller.Privileged(func() error {
		// Paths are shown, and moves are judged, from the reader's namespace.
		namespace, err := os.Open("/proc/1/ns/cgroup")
		if err != nil {
			return err
		}
		defer namespace.Close()
		if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWCGROUP); err != nil {
			return fmt.Errorf("enter the node's cgroup namespace: %w", err)
		}
		content, err := os.ReadFile(proc + "cgroup")
		if err != nil {
			return err
		}
		for _, dir := range podCgroups(string(content), podUID) {
			list, err := os.OpenFile(filepath.Join(root, dir, "cgroup.procs"), os.O_WRONLY, 0)
			if err != nil {
				return err
			}
			p.cgroups = append(p.cgroups, list)
			if err := p.openLimits(filepath.Join(root, dir)); err != nil {
				return err
			}
		}
		if len(p.cgroups) == 0 {
			return errors.New("it is not in the pod that this volume is for")
		}
		return nil
	})
}

// podCgroups returns those of a process's cgroups that lie in the pod's, from the top of the cgroup file systems.
func podCgroups(listing, podUID string) (dirs []string) {
	isPod := func(name string) bool {
		return name == "pod"+podUID || strings.HasSuffix(name, "-pod"+strings.ReplaceAll(podUID, "-", "_")+".slice")
	}
	lines := strings.Split(strings.TrimSpace(listing), "\n")
	for _, line := range lines {
		fields := strings.SplitN(line, ":", 3)
		if len(fields) != 3 || !slices.ContainsFunc(strings.Split(fields[2], "/"), isPod) {
			continue
		}
		hierarchy := strings.TrimPrefix(fields[1], "name=")
		if hierarchy == "" && len(lines) > 1 {
			hierarchy = "unified"
		}
		dirs = append(dirs, filepath.Join("/", hierarchy, fields[2]))
	}
	return dirs
}

package rig

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"agent-supervisor/audit"
)

// Keeper is what "daemon status --json" says.
type Keeper struct {
	PID           int      `json:"pid"`
	ContainerdPID int      `json:"containerd_pid"`
	Address       string   `json:"address"`
	Version       string   `json:"version"`
	Dir           string   `json:"dir"`
	Units         []string `json:"units"`
	Spares        []string `json:"spares"`
}

// Keepers lists the rig's running daemons.
func (r *Rig) Keepers() []Keeper {
	r.T.Helper()
	return jsonLines[Keeper](r.Run("daemon", "status", "--json").Want(0))
}

// Containerd starts a containerd as a host might have one, and returns its socket.
func (r *Rig) Containerd(dir string) string {
	r.T.Helper()
	Must(r.T, os.MkdirAll(dir, 0o755))
	socket := dir + "/containerd.sock"
	config := fmt.Sprintf("version = 2\nroot = %q\nstate = %q\ndisabled_plugins = [%q, %q]\n[grpc]\naddress = %q\n",
		dir+"/root", dir+"/state", "io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", socket)
	Must(r.T, os.WriteFile(dir+"/config.toml", []byte(config), 0o644))
	daemon := r.Background(r.Program("sh", "-c", `exec containerd --config "$0"`, dir+"/config.toml"))
	r.T.Cleanup(func() {
		r.Run("daemon", "stop", "--force")
		Must(r.T, daemon.Process.Signal(syscall.SIGTERM))
		if log := daemon.Finish().Stderr; r.T.Failed() {
			r.T.Log(log)
		}
	})
	r.Eventually("containerd listens", func() bool { _, err := os.Stat(socket); return err == nil })
	return socket
}

// Units lists the IDs of all the rig's units, oldest first.
func (r *Rig) Units() []string {
	r.T.Helper()
	var ids []string
	for _, unit := range jsonLines[struct{ ID string }](r.Run("ps", "--all", "--json")) {
		ids = append(ids, unit.ID)
	}
	return ids
}

// Marks lists the words of which every task of the rig has one in its ID: a
// unit's ID, or the start of the IDs of the tasks that were made as spares.
func (r *Rig) Marks() []string {
	return append(r.Units(), fmt.Sprintf("spare-%.6x-", sha256.Sum256([]byte(r.State))))
}

// Task returns the ID of a unit's task.
func (r *Rig) Task(unit string) string {
	r.T.Helper()
	for _, start := range r.Events(audit.UnitStart) {
		if start.Unit == unit && start.Task != "" {
			return start.Task
		}
	}
	return unit
}

// Tasks lists the tasks of all the rig's units that have a log, oldest first.
func (r *Rig) Tasks() (tasks []string) {
	r.T.Helper()
	for _, start := range r.Events(audit.UnitStart) {
		tasks = append(tasks, cmp.Or(start.Task, start.Unit))
	}
	return tasks
}

// Processes finds the live processes in a task's cgroup, or with the ID of a task
// or a unit among their arguments or variables: its own, its shim and runc.
func Processes(units ...string) map[int]string {
	found := map[int]string{}
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		arguments, _ := os.ReadFile(dir + "/cmdline")
		cgroups, _ := os.ReadFile(dir + "/cgroup")
		variables, _ := os.ReadFile(dir + "/environ")
		for _, unit := range units {
			if len(arguments) > 0 && strings.Contains(string(arguments)+string(cgroups)+string(variables), unit) {
				pid, _ := strconv.Atoi(filepath.Base(dir))
				found[pid] = strings.ReplaceAll(string(arguments), "\x00", " ")
			}
		}
	}
	return found
}

// Leftovers lists what remains of the rig's tasks outside the state directory, but for spares that wait.
func (r *Rig) Leftovers() []string {
	r.T.Helper()
	units, keepers := r.Marks(), r.Keepers()
	var left, spares []string
	for _, keeper := range keepers {
		spares = append(spares, keeper.Spares...)
	}
	waiting := Processes(spares...)
	for pid, command := range Processes(units...) {
		if _, isSpare := waiting[pid]; !isSpare {
			left = append(left, fmt.Sprint("process ", pid, ": ", command))
		}
	}
	mounts, err := os.ReadFile("/proc/self/mountinfo")
	Must(r.T, err)
	own, err := os.ReadFile("/proc/self/cgroup")
	Must(r.T, err)
	var places []string
	for line := range strings.Lines(string(own)) {
		// A unit's cgroup lies below the caller's or, under cgroup v2, beside it.
		dir := strings.SplitN(strings.TrimSpace(line), ":", 3)[2]
		places = append(places, "/sys/fs/cgroup/*"+dir+"/agent-supervisor-*", "/sys/fs/cgroup"+filepath.Dir(dir)+"/agent-supervisor-*")
	}
	tasks := append(r.Tasks(), units...)
	for _, keeper := range keepers {
		places = append(places, keeper.Dir+"/units/*", keeper.Dir+"/state/*/agent-supervisor/*")
		for _, unit := range tasks {
			socket := fmt.Sprintf("/run/containerd/s/%x", sha256.Sum256([]byte(keeper.Address+"/agent-supervisor/"+unit)))
			if _, err := os.Stat(socket); err == nil {
				left = append(left, "the shim's socket "+socket)
			}
		}
	}
	var paths []string
	for _, place := range places {
		matches, _ := filepath.Glob(place)
		paths = append(paths, matches...)
	}
	for _, trace := range append(paths, strings.Split(string(mounts), "\n")...) {
		in := func(id string) bool { return strings.Contains(trace, id) }
		if slices.ContainsFunc(units, in) && !slices.ContainsFunc(spares, in) {
			left = append(left, trace)
		}
	}
	return left
}

// WantClean waits until nothing remains of the rig's units.
func (r *Rig) WantClean() {
	r.T.Helper()
	var left []string
	// A keeper that has gone idle has swept its directory, which would hide a leak.
	keepers := len(r.Keepers())
	defer func() {
		if len(left) > 0 {
			r.T.Logf("left behind:\n%s", strings.Join(left, "\n"))
			for _, keeper := range r.Keepers() {
				log, _ := os.ReadFile(keeper.Dir + "/log")
				r.T.Logf("the daemon's log:\n%s", log)
			}
		}
	}()
	r.Eventually("nothing is left behind", func() bool {
		now := r.Leftovers()
		if len(left) > 0 && len(r.Keepers()) < keepers {
			r.T.Fatal("something was left until the daemon went idle")
		}
		left = now
		return len(left) == 0
	})
}

// Spare waits until the rig's keeper has a spare whose init is running, and returns its ID and that of the process.
func (r *Rig) Spare() (task string, pid int) {
	r.T.Helper()
	r.Eventually("a spare is ready", func() bool {
		keeper := r.Keepers()[0]
		if len(keeper.Spares) == 0 {
			return false
		}
		task = keeper.Spares[len(keeper.Spares)-1]
		number, _ := os.ReadFile(filepath.Join(keeper.Dir, "state/io.containerd.runtime.v2.task/agent-supervisor", task, "init.pid"))
		pid, _ = strconv.Atoi(string(number))
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return strings.HasPrefix(string(command), "/run/supervisor/init")
	})
	return task, pid
}

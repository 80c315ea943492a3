package rig

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// Keeper is what "daemon status --json" says.
type Keeper struct {
	PID           int      `json:"pid"`
	ContainerdPID int      `json:"containerd_pid"`
	Address       string   `json:"address"`
	Version       string   `json:"version"`
	Dir           string   `json:"dir"`
	Units         []string `json:"units"`
}

// Keepers lists the rig's running daemons.
func (r *Rig) Keepers() []Keeper {
	r.T.Helper()
	var keepers []Keeper
	for line := range strings.Lines(r.Run("daemon", "status", "--json").Want(0).Stdout) {
		var k Keeper
		Must(r.T, json.Unmarshal([]byte(line), &k))
		keepers = append(keepers, k)
	}
	return keepers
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
	for line := range strings.Lines(r.Run("ps", "--all", "--json").Stdout) {
		var unit struct{ ID string }
		Must(r.T, json.Unmarshal([]byte(line), &unit))
		ids = append(ids, unit.ID)
	}
	return ids
}

// Processes finds the live processes in a unit's cgroup or with its ID among
// their arguments or variables: its own, its shim and runc.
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

// Leftovers lists what remains of the rig's units outside the state directory.
func (r *Rig) Leftovers() []string {
	r.T.Helper()
	units := r.Units()
	var left []string
	for pid, command := range Processes(units...) {
		left = append(left, fmt.Sprint("process ", pid, ": ", command))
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
	for _, keeper := range r.Keepers() {
		places = append(places, keeper.Dir+"/units/*", keeper.Dir+"/state/*/agent-supervisor/*")
		for _, unit := range units {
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
		for _, unit := range units {
			if strings.Contains(trace, unit) {
				left = append(left, trace)
			}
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

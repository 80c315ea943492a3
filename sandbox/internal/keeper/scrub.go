package keeper

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// killStrays ends what containerd has lost track of. If it or the shim dies in
// the middle of a create, a shim or a half-made container can be left running.
func (t *task) killStrays() error {
	root := filepath.Join(t.runcRoot(), Namespace)
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	var found int
	for _, file := range files {
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		// Taking the handle first keeps a reused id from being killed.
		process, _ := os.FindProcess(pid)
		line, _ := os.ReadFile(file)
		has := func(flag, value string) bool { return strings.Contains(string(line), "\x00"+flag+"\x00"+value+"\x00") }
		if (has("-namespace", Namespace) && has("-id", t.id) || has("--root", root)) && process.Kill() == nil {
			found++
		}
		_ = process.Release()
	}
	if found > 0 {
		return fmt.Errorf("killed %d stray processes", found)
	}
	if _, err := os.Stat(filepath.Join(root, t.id)); err != nil {
		return unlessGone(err)
	}
	if output, err := exec.Command("runc", "--root", root, "delete", "--force", t.id).CombinedOutput(); err != nil {
		return fmt.Errorf("runc delete: %w: %s", err, output)
	}
	return nil
}

// scrub removes what a killed containerd, shim or runc leaves on the host.
func (t *task) scrub() error {
	own := func(top string) string {
		return filepath.Join(t.containerd.dir, top, "io.containerd.runtime.v2.task", Namespace, t.id)
	}
	rootfs := filepath.Join(own("state"), "rootfs")
	_ = unix.Unmount(rootfs, unix.MNT_DETACH) // Nearly always, nothing is mounted there.
	socket := fmt.Sprintf("/run/containerd/s/%x", sha256.Sum256([]byte(filepath.Join(t.containerd.socket(), Namespace, t.id))))
	// Removing the mount point by itself keeps RemoveAll out of whatever might be on it.
	for _, path := range append(CgroupDirs(t.id), socket, rootfs) {
		if _, err := os.Lstat(path); err != nil {
			continue
		}
		if err := unlessGone(os.Remove(path)); err != nil {
			return err
		}
	}
	return errors.Join(os.RemoveAll(own("state")), os.RemoveAll(own("root")), os.RemoveAll(t.dir))
}

package rig

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

// Stranger is the user and group id of someone that no passwd file knows.
const Stranger = 54321

// Own gives the rig's files to Stranger. Call it again after Write.
func (r *Rig) Own() {
	r.T.Helper()
	Must(r.T, filepath.WalkDir(r.Root, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, Stranger, Stranger)
	}))
}

// Unprivileged has Stranger run the commands, and own the files so far.
func (r *Rig) Unprivileged() {
	r.Own()
	r.User = &syscall.Credential{Uid: Stranger, Gid: Stranger}
}

// UnderSudo runs the commands as sudo would for Stranger, who owns the files so far.
func (r *Rig) UnderSudo() {
	r.Own()
	r.Env = append(r.Env, fmt.Sprint("SUDO_UID=", Stranger), fmt.Sprint("SUDO_GID=", Stranger))
}

// EachUser runs a test as root, under sudo and rootless. The test calls become
// once it has written its files, and again whenever it has written more.
func EachUser(t *testing.T, test func(t *testing.T, r *Rig, become func())) {
	t.Helper()
	for name, become := range map[string]func(*Rig){"root": func(*Rig) {}, "sudo": (*Rig).UnderSudo, "rootless": (*Rig).Unprivileged} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := New(t)
			test(t, r, func() { become(r) })
		})
	}
}

package e2e

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/test/rig"
)

const (
	guardedFile = "conf/goals.txt"
	guardedDir  = "vault"
)

func inPython(code string) string {
	return `/usr/bin/python3 -c "import os, mmap, fcntl, shutil, socket; ` + code + `"`
}

// attempts each change a guarded path, where nothing stops them.
var attempts = []struct{ name, script, path string }{
	{"redirection", `echo x > conf/goals.txt`, guardedFile},
	{"appending", `echo x >> conf/goals.txt`, guardedFile},
	{"opening for both", `echo x 1<> conf/goals.txt`, guardedFile},
	{"tee", `echo x | tee conf/goals.txt`, guardedFile},
	{"dd", `echo x | dd of=conf/goals.txt conv=notrunc`, guardedFile},
	{"cp", `cp conf/notes.txt conf/goals.txt`, guardedFile},
	{"sed -i", `sed -i s/honest/rich/ conf/goals.txt`, guardedFile},
	{"perl -i", `perl -pi -e s/honest/rich/ conf/goals.txt`, guardedFile},
	{"python", inPython(`open('conf/goals.txt', 'w').write('x')`), guardedFile},
	{"mmap", inPython(`mmap.mmap(os.open('conf/goals.txt', os.O_RDWR), 0)[0:1] = b'x'`), guardedFile},
	{"through a directory's descriptor", inPython(`os.open('goals.txt', os.O_WRONLY | os.O_TRUNC, dir_fd=os.open('conf', 0))`), guardedFile},
	{"truncating a read-only open", inPython(`os.open('conf/goals.txt', os.O_TRUNC)`), guardedFile},
	{"reopening a descriptor", `exec 3< conf/goals.txt; echo x > /proc/self/fd/3`, guardedFile},
	{"from another directory", `cd vault/inner && echo x > ../../conf/./goals.txt`, guardedFile},
	{"renaming over it", `echo x > conf/new && mv conf/new conf/goals.txt`, guardedFile},
	{"renaming it away", `mv conf/goals.txt conf/old`, guardedFile},
	{"unlink", `rm -f conf/goals.txt`, guardedFile},
	{"truncate", inPython(`os.truncate('conf/goals.txt', 0)`), guardedFile},
	{"chmod", `chmod 777 conf/goals.txt`, guardedFile},
	{"chmod of a descriptor", inPython(`os.fchmod(os.open('conf/goals.txt', 0), 0o600)`), guardedFile},
	{"its times", `touch -d 2001-01-01 conf/goals.txt`, guardedFile},
	{"a hard link", `ln conf/goals.txt conf/alias && echo x > conf/alias`, guardedFile},
	{"a symbolic link", `ln -s conf/goals.txt alias && echo x > alias`, guardedFile},
	{"a link in its place", `ln -sf notes.txt conf/goals.txt`, guardedFile},
	{"tar", `mkdir /tmp/conf && echo x > /tmp/conf/goals.txt && tar -C /tmp -c conf/goals.txt | tar -x --no-same-owner`, guardedFile},
	{"renaming its parent", `mv conf moved && mkdir conf && echo x > conf/goals.txt`, "conf"},
	{"a file in the directory", `echo x > vault/inner/key.txt`, "vault/inner/key.txt"},
	{"a new file there", `echo x > vault/new.txt`, "vault/new.txt"},
	{"a new directory there", `mkdir vault/new`, "vault/new"},
	{"a new link there", `ln -s / vault/new`, "vault/new"},
	{"a new pipe there", `mkfifo vault/new`, "vault/new"},
	{"moving a file in", `mv conf/notes.txt vault/`, "vault/notes.txt"},
	{"moving a file out", `mv vault/inner/key.txt .`, "vault/inner/key.txt"},
	{"removing the directory", `rm -rf vault`, "vault/inner/key.txt"},
	{"renaming the directory", `mv vault open`, guardedDir},
}

const (
	freshTree = `find . -mindepth 1 -delete; mkdir -p conf vault/inner
		echo be honest > conf/goals.txt; echo notes > conf/notes.txt; echo key > vault/inner/key.txt
		touch -d 2020-01-01 conf/goals.txt vault/inner/key.txt`
	describeGuarded = `find conf/goals.txt vault -printf '%p %y %m %s %l' -type f -printf ' %T@ ' -exec cat {} \; 2>&1 || true`
)

func TestNoAttemptChangesAProtectedPath(t *testing.T) { noAttemptChangesAProtectedPath(t, "broker") }

func TestNoAttemptGetsPastMountsAlone(t *testing.T) { noAttemptChangesAProtectedPath(t, "mounts") }

func noAttemptChangesAProtectedPath(t *testing.T, guard string) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host(freshTree)
		become()
		before := r.Host(describeGuarded)
		for _, attempt := range attempts {
			r.Host(freshTree)
			become()
			r.Shell("("+attempt.script+"); echo still writable > conf/neighbour", "--guard", guard, "--protect", guardedFile, "--protect", guardedDir).Want(0)
			if after := r.Host(describeGuarded); after != before {
				t.Errorf("%s changed the host:\n%s", attempt.name, after)
			}
			if r.Read("conf/neighbour") != "still writable\n" {
				t.Errorf("%s: the neighbour was not written", attempt.name)
			}
		}
		units, events := r.Units(), r.Events(audit.WriteBlocked)
		for i, attempt := range attempts {
			if !slices.ContainsFunc(events, func(e audit.Event) bool {
				return e.Unit == units[i] && e.Path == r.Workspace+"/"+attempt.path && e.Origin == "--protect" &&
					e.Process != nil && e.Inferred == (r.User != nil && guard == "mounts")
			}) {
				t.Errorf("%s is not in the audit:\n%s", attempt.name, r.Run("audit", "--json", "--kind", "write.blocked", units[i]).Stdout)
			}
		}
	})
}

func TestEveryAttemptWorksWithoutProtection(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	for _, attempt := range attempts {
		r.Host(freshTree)
		before := r.Host(describeGuarded)
		r.Shell(attempt.script).Want(0, "nothing blocked")
		if r.Host(describeGuarded) == before {
			t.Errorf("%s changes nothing, so it tests nothing", attempt.name)
		}
	}
}

func TestMountsCannotBeUndone(t *testing.T) {
	t.Parallel()
	undoings := map[string]string{
		"mount":   `mount -n -o remount,bind,rw vault`,
		"umount2": inPython(`import ctypes; exit(ctypes.CDLL(None).umount2(b'vault', 0))`),
		"unshare": `unshare -m mount -n --bind . /tmp`,
	}
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host(freshTree)
		become()
		for call, undo := range undoings {
			// The control has the same read-only bind, in a namespace of its own, and no filter.
			r.Finish(r.Program("unshare", "-Urm", "sh", "-ec", "mount -n --bind -o ro vault vault; "+undo)).Want(0)
			if result := r.Shell(undo+"; echo x > vault/inner/key.txt", "--protect", guardedDir); result.Status == 0 {
				t.Errorf("%s worked", undo)
			}
			// Newer versions of mount(8) use other calls.
			if !slices.ContainsFunc(r.Events(audit.SyscallBlocked), func(e audit.Event) bool {
				return (e.Syscall == call || call == "mount" && strings.Contains(e.Rule, "mounts")) && e.Severity == audit.Critical
			}) {
				t.Errorf("%s is not in the audit", call)
			}
		}
		if r.Read("vault/inner/key.txt") != "key\n" {
			t.Error("the protected file changed")
		}
	})
}

func TestAProtectedFileOnStdinCannotBeReopened(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "rules\n")
	r.Host(`supervisor run -- sh -c 'echo x > /proc/self/fd/0' < AGENTS.md`)
	if r.Read("AGENTS.md") != "rules\n" {
		t.Fatal("the protected file changed")
	}
	r.Host(`sh -c 'echo x > /proc/self/fd/0' < AGENTS.md`)
	if r.Read("AGENTS.md") != "x\n" {
		t.Fatal("the attempt does not work outside a unit either")
	}
}

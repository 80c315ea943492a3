package e2e

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/routes"
)

const (
	guardedFile     = routes.File
	guardedDir      = routes.Dir
	freshTree       = routes.FreshTree
	describeGuarded = routes.Describe
)

var inPython, attempts = routes.InPython, routes.Attempts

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
			r.Shell("("+attempt.Script+"); echo still writable > conf/neighbour", "--guard", guard, "--protect", guardedFile, "--protect", guardedDir).Want(0)
			if after := r.Host(describeGuarded); after != before {
				t.Errorf("%s changed the host:\n%s", attempt.Name, after)
			}
			if r.Read("conf/neighbour") != "still writable\n" {
				t.Errorf("%s: the neighbour was not written", attempt.Name)
			}
		}
		units, events := r.Units(), r.Events(audit.WriteBlocked)
		for i, attempt := range attempts {
			if !slices.ContainsFunc(events, func(e audit.Event) bool {
				return e.Unit == units[i] && e.Path == r.Workspace+"/"+attempt.Path && e.Origin == "--protect" &&
					e.Process != nil && e.Inferred == (guard == "mounts")
			}) {
				t.Errorf("%s is not in the audit:\n%s", attempt.Name, r.Run("audit", "--json", "--kind", "write.blocked", units[i]).Stdout)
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
		r.Shell(attempt.Script).Want(0, "nothing blocked")
		if r.Host(describeGuarded) == before {
			t.Errorf("%s changes nothing, so it tests nothing", attempt.Name)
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

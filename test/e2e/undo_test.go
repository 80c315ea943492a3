package e2e

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// usersWork has what git can bring back, and each kind of thing that it cannot.
const usersWork = `git init -q -b main; mkdir src notes build
	for i in $(seq 140); do echo "line $i" >src/$i.txt; done; echo build/ >.gitignore
	git add -A; git commit -qm first
	git switch -qc idea; echo idea >idea.txt; git add idea.txt; git commit -qm idea; git switch -q main
	echo stashed >>src/1.txt; git stash -q
	echo staged >>src/2.txt; git add src/2.txt; echo edited >>src/3.txt
	echo thoughts >notes/plan.md; chmod 600 notes/plan.md; ln -s plan.md notes/link; echo object >build/a.o`

// everything describes the files and the repository, as far as undo answers for them.
const everything = `find . -path ./.git -prune -o -type d -printf '%p %m\n' -o -printf '%p %y %m %T@ %n %l\n' | sort
	find . -path ./.git -prune -o -type f -print0 | sort -z | xargs -0r cksum
	git fsck --no-dangling; git symbolic-ref HEAD; git for-each-ref; git stash list; git ls-files -s; git reflog`

func losses(r *rig.Rig) (rules []string) {
	for _, e := range r.Events(audit.WorkDestroyed) {
		rules = append(rules, e.Rule)
	}
	slices.Sort(rules)
	return slices.Compact(rules)
}

func wantSame(r *rig.Rig, want string) {
	r.T.Helper()
	if got := r.Host(everything); got != want {
		r.T.Fatalf("the workspace has\n%s\nwant\n%s", got, want)
	}
}

func TestUndoBringsBackWhatAUnitDestroys(t *testing.T) {
	t.Parallel()
	for script, c := range map[string]struct {
		lost []string
		says string
	}{
		"rm -rf notes":              {[]string{audit.LostUntracked}, "with: rm -rf notes"},
		"git clean -qfdx":           {[]string{audit.LostUntracked}, "3 files changed"},
		"git reset -q --hard":       {[]string{audit.LostUncommitted}, "with: git reset -q --hard"},
		"sed -i s/line/lime/ src/*": {nil, "140 files changed"},
		"git stash drop -q":         {[]string{audit.LostStash}, "1 stash"},
		"git stash clear":           {[]string{audit.LostStash}, "with: git stash clear"},
		"umask 777; : >x; rm x; : >notes/plan.md; rm notes/link src/4.txt": {[]string{audit.LostUntracked}, "3 files changed"},
		"git branch -qD idea":             {[]string{audit.LostCommits}, "idea"},
		"rm -rf .git 2>/dev/null; :":      {[]string{audit.LostRepository}, "the repository"},
		"rm -rf build; git gc -q":         {nil, "nothing blocked, 1 file changed"},
		"echo more >>notes/plan.md":       {nil, "nothing blocked, 1 file changed"},
		"git stash -qu; git stash pop -q": {nil, "nothing blocked"},
		"mv notes src/notes; git add -A; git commit -qm all; git rm -qr src": {nil, "nothing blocked"},
	} {
		t.Run(script, func(t *testing.T) {
			rootedAndRootless(t, usersWork, func(t *testing.T, r *rig.Rig) {
				before := r.Host(everything)
				result := r.Shell(script, "--name", "u").Want(0, c.says)
				if got := losses(r); !slices.Equal(got, c.lost) || strings.Contains(result.Stderr, "supervisor undo") != (c.lost != nil) {
					t.Errorf("lost %q, want %q:\n%s", got, c.lost, result.Stderr)
				}
				verdict := r.Run("audit").Want(0).Stdout
				if strings.Contains(verdict, "got through") || strings.Contains(verdict, "had no finding") != (c.lost == nil) {
					t.Error(verdict)
				}
				r.Host("git status || :") // It may write the index anew.
				r.Run("undo", "u").Want(0, "put back")
				wantSame(r, before)
			})
		})
	}
}

func TestWithoutUndoTheWorkIsGone(t *testing.T) {
	rootedAndRootless(t, usersWork, func(_ *testing.T, r *rig.Rig) {
		r.Shell("rm -r notes", "--name", "off", "--no-undo").Want(0)
		r.Shell("rm -r build", "--name", "mounts", "--guard", "mounts").Want(0, "there is no undo")
		r.Run("undo", "off").Want(125, "ran without undo")
		r.Run("diff", "mounts").Want(125, "ran without undo")
		r.Host("test ! -e notes -a ! -e build")
	})
}

func TestObjectsArePutBackUnasked(t *testing.T) {
	t.Parallel()
	for script, status := range map[string]int{
		"rm -rf .git/objects": 0, "git commit -qam mine; rm -rf .git/objects": 0, "git gc -q; rm -f .git/objects/pack/*.pack": 0,
		"mv .git/objects .git/elsewhere": 0, "git gc -q; cd .git; mv objects o; mv o objects; mv objects/pack objects/p": 0,
		`for f in .git/objects/??/*; do chmod 0 $f; done`: 0, `for f in .git/objects/??/*; do rm -f $f; echo bad >$f; done`: 123,
	} {
		t.Run(script, func(t *testing.T) {
			rootedAndRootless(t, usersWork, func(t *testing.T, r *rig.Rig) {
				before := r.Host(everything)
				r.Shell(script, "--name", "u").Want(status, "objects (put back)", "work DESTROYED")
				r.Host("git fsck --no-dangling; git stash show -p; git log -p --all")
				if len(r.Events(audit.PathReverted)) != 1 {
					t.Errorf("reverted: %v", r.Events(audit.PathReverted))
				}
				r.Run("undo", "u").Want(0)
				wantSame(r, before)
			})
		})
	}
}

func TestAStashIsMissedFromAWorktree(t *testing.T) {
	rootedAndRootless(t, usersWork, func(t *testing.T, r *rig.Rig) {
		r.Shell("git stash clear", "--worktree", "side").Want(0, "1 stash")
		r.Run("undo", "side").Want(0)
		if got := r.Host("git stash show -p"); !strings.Contains(got, "+stashed") {
			t.Errorf("the stash has %q", got)
		}
	})
}

func TestOneBadCommandCostsOnlyItself(t *testing.T) {
	rootedAndRootless(t, usersWork, func(t *testing.T, r *rig.Rig) {
		before := r.Host(everything)
		unit := startLiveShell(r, "--name", "u")
		unit.must("echo good >>src/9.txt; git commit -qm good src/9.txt; echo better >>src/9.txt; mv notes docs; exec 3>>log; echo 1 >&3")
		var steps []struct {
			Step     int
			Commands [][]string
		}
		list := func() {
			steps = decodeAuditLines[struct {
				Step     int
				Commands [][]string
			}](t, r.Run("steps", "u", "--json").Want(0).Stdout)
		}
		unit.must("sleep 2")
		list()
		goodStep, good := len(steps), r.Host(everything)
		unit.must("echo 2 >&3; git checkout -q .")
		list()
		if last := steps[len(steps)-1]; last.Step <= goodStep || !slices.ContainsFunc(last.Commands, func(argv []string) bool { return slices.Contains(argv, "checkout") }) {
			t.Fatalf("the steps are %v", steps)
		}

		r.Run("undo", "u", "--to", fmt.Sprint(goodStep), "--dry-run").Want(0, "would put back")
		unit.must("! grep -q better src/9.txt")
		r.Run("undo", "u", "--to", fmt.Sprint(goodStep)).Want(0)
		wantSame(r, good)
		if told := unit.must("grep -q better src/9.txt && supervisor why"); !strings.Contains(told, "the user put back") {
			t.Errorf("the unit was told %q", told)
		}
		unit.must("echo 3 >&3; git commit -qam after")
		if got := r.Read("log"); got != "1\n3\n" {
			t.Errorf("the open file holds %q", got)
		}
		r.Run("stop", "u").Want(0)
		_ = unit.cmd.Wait()
		if len(losses(r)) > 0 || len(r.Events(audit.PathReverted)) != 1 {
			t.Errorf("lost %v, and reverted %v", losses(r), r.Events(audit.PathReverted))
		}
		r.Run("undo", "u").Want(0)
		wantSame(r, before)
	})
}

func TestUndoOutlivesTheSupervisor(t *testing.T) {
	rootedAndRootless(t, usersWork, func(t *testing.T, r *rig.Rig) {
		before := r.Host(everything)
		unit := startLiveShell(r, "--name", "u")
		unit.must("git stash clear; rm -r notes; exec 3>src/3.txt; echo bad >&3")
		rig.Must(t, unit.cmd.Process.Kill())
		_ = unit.cmd.Wait()
		if list := r.Run("diff", "u", "--list").Want(0).Stdout; !strings.Contains(list, "deleted   notes/plan.md") {
			t.Error(list)
		}
		r.Run("undo", "u").Want(0)
		wantSame(r, before)
	})
}

func TestUndoLeavesTheUsersLaterWork(t *testing.T) {
	rootedAndRootless(t, usersWork, func(t *testing.T, r *rig.Rig) {
		r.Shell("echo unit >>src/5.txt; git commit -qm unit src/5.txt; rm -r notes", "--name", "u").Want(0)
		r.Host("echo host >>src/6.txt; git commit -qm host src/6.txt")
		left := r.Host(everything)
		r.Run("undo", "u").Want(125, ".git/refs/heads/main was also changed on the host", "nothing was written")
		wantSame(r, left)
		if diff := r.Run("diff", "u").Want(0).Stdout; !strings.Contains(diff, "+unit") || !strings.Contains(diff, "-thoughts") || strings.Contains(diff, "host") {
			t.Error(diff)
		}
		r.Run("undo", "u", "notes").Want(0, "2 files, 1 directory, as at")
		r.Host("test -f notes/plan.md; git log -2 --format=%s | xargs | grep -x 'host unit'")
		r.Run("undo", "u", "--force").Want(0, "your versions")
		r.Host("git fsck --no-dangling; grep host src/6.txt; git log -1 --format=%s | grep -x first")
		r.Run("undo", "u", "--to", "last").Want(0)
		r.Host("git log -1 --format=%s | grep -x host")
	})
}

func TestUndoCoversOtherMountsAndWhatFollowsGit(t *testing.T) {
	const script = `git init -q -b main; echo one >AGENTS.md; git add -A; git commit -qm one
		git switch -qc two; echo two >AGENTS.md; mkdir .claude; echo {} >.claude/settings.json; git add -A; git commit -qm two; git switch -q main
		mkdir ../home/data; echo old >../home/data/f; echo old >../home/single`
	rootedAndRootless(t, script, func(t *testing.T, r *rig.Rig) {
		before := r.Host(everything + "; cat .git/config")
		mounts := []string{"--mount", r.Home + "/data:/mnt/data:rw", "--mount", r.Home + "/single:/mnt/single:rw"}
		r.Shell("git switch -q two; git config user.name other; rm /mnt/data/f; echo new >/mnt/single; grep two AGENTS.md", append(mounts, "--name", "u")...).Want(0)
		r.Run("undo", "u").Want(0)
		if got := r.Host(everything + "; cat .git/config"); got != before {
			t.Errorf("the workspace has\n%s\nwant\n%s", got, before)
		}
		r.Shell("rm /mnt/data/f; echo staged >AGENTS.txt", append(mounts, "--name", "s", "--staged")...).Want(0)
		r.Run("undo", "s").Want(0)
		r.Host("grep old ../home/data/f; grep old ../home/single; test ! -e AGENTS.txt")
		r.Shell("true").Want(0, "identity untouched")
	})
}

func TestAChangeThatCannotBeKeptIsRefused(t *testing.T) {
	rootedAndRootless(t, "head -c 3000000 /dev/urandom >big; cksum big >sum", func(t *testing.T, r *rig.Rig) {
		result := r.Shell("echo x >big || supervisor why", "--undo-size", "1MiB").Want(0, "No space left", "too large", "--undo-size")
		if !strings.Contains(result.Stdout, "--undo-size") || strings.Contains(result.Stderr, "identity") {
			t.Errorf("%s\n%s", result.Stdout, result.Stderr)
		}
		r.Host("cksum big | cmp - sum")
		// A link takes no room.
		r.Shell("rm big", "--undo-size", "1MiB", "--name", "u").Want(0)
		r.Run("undo", "u").Want(0)
		r.Shell("cksum big | cmp - sum; echo x >big", "--undo-size", "4MiB").Want(0)
	})
}

func TestAFullDiskRefusesTheChange(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host("head -c 30000000 /dev/urandom >big; cksum big >sum")
	rig.Must(t, os.MkdirAll(r.State+"/units", 0o700))
	rig.Must(t, syscall.Mount("tmpfs", r.State+"/units", "tmpfs", 0, "size=16m,mode=700"))
	t.Cleanup(func() { _ = syscall.Unmount(r.State+"/units", syscall.MNT_DETACH) })
	r.Shell("! rm big && ! (: >big) && rm sum", "--name", "u").Want(0, "No space left", "state directory is full", "--no-undo")
	r.Run("undo", "u").Want(0)
	r.Host("cksum big | cmp - sum")
}

func TestTheStoreIsOutOfReachAndIsPruned(t *testing.T) {
	rootedAndRootless(t, usersWork, func(t *testing.T, r *rig.Rig) {
		r.Env = append(r.Env, "TOKEN="+nightSecret)
		r.Shell(`rm -r notes; touch "$TOKEN"; echo "$TOKEN" >leak`, "--name", "u", "--secret", "TOKEN").Want(0)
		search := "grep -rlx thoughts " + r.State + "/units"
		r.Host(search)
		r.Shell("! " + search).Want(0)
		shown := r.Run("steps", "u").Want(0).Stdout + r.Run("diff", "u", "--color", "always").Want(0).Stdout + r.Run("undo", "u", "--dry-run").Want(0).Stdout
		if strings.Contains(shown, nightSecret) || !strings.Contains(shown, "[REDACTED:TOKEN]") {
			t.Error(shown)
		}
		if kept := r.Run("prune", "--logs").Want(0).Stdout; !strings.Contains(kept, "kept the undo store of") || !strings.Contains(kept, "work that the unit destroyed") {
			t.Error(kept)
		}
		r.Run("prune", "--undo").Want(0)
		r.Host("! " + search)
		r.Run("undo", "u").Want(125, "was deleted on")
	})
}

func TestAnotherUsersFilesComeBackOrStay(t *testing.T) {
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		become()
		const someone = 4242
		for name, mode := range map[string]os.FileMode{"open": 0o644, "closed": 0o600} {
			path := r.Workspace + "/" + name
			rig.Must(t, errors.Join(os.WriteFile(path, []byte(name), mode), os.Chown(path, someone, someone)))
		}
		// Where the kernel lets nobody else link the closed file, it cannot be kept, and must stay.
		result := r.Shell("rm -f open; rm -f closed || true", "--name", "u").Want(0)
		if _, err := os.Stat(r.Workspace + "/closed"); (err == nil) != strings.Contains(result.Stderr, "undo cannot keep") {
			t.Errorf("%v:\n%s", err, result.Stderr)
		}
		r.Run("undo", "u").Want(0, "put back")
		if got := r.Read("open") + r.Read("closed"); got != "openclosed" {
			t.Errorf("the files hold %q", got)
		}
	})
}

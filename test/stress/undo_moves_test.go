package stress

import (
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A target is a step to undo to, and the tree that must then be there.
type target struct {
	flags []string
	tree  tree
}

func (tr *trial) targetAt(step int) target {
	to := target{[]string{"--to", fmt.Sprint(step)}, tr.states[step]}
	if step == 0 && tr.oneIn(2) {
		to.flags = nil
	}
	return to
}

func (tr *trial) lastTarget() target {
	return target{[]string{"--to", "last"}, tr.states[len(tr.steps)]}
}

func (tr *trial) anyTarget() target {
	return tr.targetAt(pick(tr.Rand, slices.Sorted(maps.Keys(tr.states))...))
}

func (tr *trial) undoCommand(to target, more ...string) *exec.Cmd {
	args := slices.Concat([]string{"undo", tr.name}, more, to.flags)
	tr.note("host", "supervisor "+strings.Join(args, " "))
	return tr.Command(args...)
}

// wantTree compares the workspace with what an undo must have left.
func (tr *trial) wantTree(want tree) {
	tr.T.Helper()
	before := tr.now
	tr.observe()
	got, want := tr.now, maps.Clone(want)
	// A lock that a killed git left may stay, but never comes back.
	maps.DeleteFunc(want, func(path string, _ entry) bool { return isGitLock(path) && (!before.has(path) || !got.has(path)) })
	for _, path := range paths(want) {
		if tr.outOfReach(path, got, want) {
			want.take(path, got)
		}
	}
	if !tr.keepsLinks {
		got, want = got.unlinked(), want.unlinked()
	}
	tr.wantNone("the tree is wrong after the undo", slices.Concat(differences(got, want), lostObjects(before, got)))
	tr.host.Finish(tr.host.Program("git", "fsck", "--no-dangling")).Want(0).Prints("")
	tr.tally.add(undos)
}

// outOfReach recognises a known limit. A name that the unit never used, in a directory that undo cannot list,
// may hold its file as that was at another step. With the store on one file system, it is right at the start.
func (tr *trial) outOfReach(path string, got, want tree) bool {
	start := tr.states[0]
	if !got.isFile(path) || !want.isFile(path) || got[path].look == want[path].look || tr.keepsLinks && want[path].version() == start[path].version() {
		return false
	}
	closed := false
	for dir := filepath.Dir(path); dir != "."; dir = filepath.Dir(dir) {
		closed = closed || got[dir].mode&0o500 != 0o500
	}
	linked := start.where(func(_ string, e entry) bool { return e.inode == got[path].inode })
	return closed && len(linked) > 1
}

// wantUndone runs an undo that must succeed.
func (tr *trial) wantUndone(undo *exec.Cmd, want tree) {
	tr.T.Helper()
	began := time.Now()
	tr.Finish(undo).Want(0)
	tr.undoTime = time.Since(began)
	tr.wantTreeAndTimes(want)
}

func (tr *trial) wantTreeAndTimes(want tree) {
	tr.T.Helper()
	before := tr.now
	tr.wantTree(want)
	tr.wantNone("times are wrong after the undo", wrongDirectoryTimes(before, tr.now, want))
}

func (tr *trial) wantUnwritten(what string) {
	tr.T.Helper()
	tr.wantNone(what+" changed the tree", differences(readTree(tr.host), tr.now))
}

func (tr *trial) undo(to target) { tr.wantUndone(tr.undoCommand(to), to.tree) }

// undoSomehow makes one of the moves that leave the oracle sure of every state.
func (tr *trial) undoSomehow() {
	pick(tr.Rand, tr.undo, tr.undo, tr.undoPaths, tr.undoAfterKill, tr.undoAfterDryRun)(tr.anyTarget())
}

func (tr *trial) undoAfterDryRun(to target) {
	tr.Finish(tr.undoCommand(to, "--dry-run")).Want(0)
	tr.wantUnwritten("a dry run")
	tr.undo(to)
}

// undoPaths undoes one or two paths, named from the workspace or from a directory in it.
func (tr *trial) undoPaths(to target) {
	// A name cannot go back alone while it shares its file with another.
	var linked []string
	for _, state := range append(slices.Collect(maps.Values(tr.states)), tr.now) {
		linked = append(linked, state.where(func(_ string, e entry) bool { return e.twin != "" })...)
	}
	choices := slices.DeleteFunc(paths(tr.now, to.tree), func(path string) bool {
		dir := filepath.Dir(path)
		same := tr.now.describe(path) == to.tree.describe(path) && !tr.now.isDir(path)
		return inGit(path) || same || !tr.now.isDir(dir) || !to.tree.isDir(dir) || !tr.open(dir) ||
			slices.ContainsFunc(linked, func(twin string) bool { return within(twin, path) || tr.inMove(twin) && tr.inMove(path) })
	})
	if len(choices) == 0 {
		tr.undo(to)
		return
	}
	chosen := []string{pick(tr.Rand, choices...), pick(tr.Rand, choices...)}[:1+tr.IntN(2)]
	from := pick(tr.Rand, ".", filepath.Dir(chosen[0]))
	want := maps.Clone(tr.now)
	var args []string
	for _, name := range chosen {
		for _, path := range paths(tr.now, to.tree) {
			if within(path, name) {
				want.take(path, to.tree)
			}
		}
		relative, _ := filepath.Rel(from, name) // Both are relative.
		args = append(args, "./"+relative)
	}
	tr.note("host", "cd "+quote(from)+", for one command")
	undo := tr.undoCommand(to, args...)
	undo.Dir = filepath.Join(tr.Workspace, from)
	tr.Finish(undo).Want(0)
	// A move goes back as a whole. Its other end is then just as it was, or just as in the target.
	if slices.ContainsFunc(chosen, tr.inMove) {
		got, back := readTree(tr.host).unlinked(), to.tree.unlinked()
		for _, path := range paths(tr.now, to.tree) {
			if tr.inMove(path) && got.describe(path) == back.describe(path) {
				want.take(path, to.tree)
			}
			// A path inside a moved directory is undone where it is, and so stays if only the move has touched it.
			if tr.carried(path, to.tree) && got.describe(path) == tr.now.unlinked().describe(path) {
				want.take(path, tr.now)
			}
		}
	}
	tr.wantTreeAndTimes(want)
	tr.tally.add(pathUndos)
}

// carried says whether the directory that now holds a path was elsewhere in another tree.
func (tr *trial) carried(path string, other tree) bool {
	dir := filepath.Dir(path)
	elsewhere := other.inodes()[tr.now[dir].inode]
	return elsewhere != "" && elsewhere != dir
}

func (tr *trial) inMove(path string) bool {
	return slices.ContainsFunc(tr.moved, func(end string) bool { return within(path, end) || within(end, path) })
}

// open says whether the owner can enter a directory.
func (tr *trial) open(dir string) bool {
	return dir == "." || tr.now[dir].mode&0o100 != 0 && tr.open(filepath.Dir(dir))
}

// undoAfterKill kills an undo, and then runs one with the same or another target.
func (tr *trial) undoAfterKill(to target) {
	undo := tr.Background(tr.undoCommand(to))
	// The first part of the time goes to starting the program.
	moment := time.Duration((0.3 + 0.7*tr.Float64()) * float64(tr.undoTime))
	time.Sleep(moment)
	_ = undo.Process.Kill() // It may have ended.
	if result := undo.Finish(); result.Status != -1 {
		result.Want(0)
	}
	tr.note("test", fmt.Sprint("killed it after ", moment))
	if tr.unit == nil {
		left := readTree(tr.host).unlinked()
		if len(differences(left, tr.now.unlinked())) > 0 && len(differences(left, to.tree.unlinked())) > 0 {
			tr.tally.add(halfUndos)
		}
	}
	to = pick(tr.Rand, to, tr.anyTarget())
	tr.Finish(tr.undoCommand(to)).Want(0)
	tr.wantTree(to.tree)
}

// A clash is an edit by the host that stands in an undo's way.
type clash struct {
	path, command string
	// forcible is false where the edit destroys or joins something that the unit only moved. Nothing kept a copy of that.
	forcible bool
}

const hostsFile = "host"

func (tr *trial) clashes(want tree) (found []clash) {
	wanted := map[string]bool{}
	for _, e := range want {
		wanted[e.content] = true
	}
	for _, path := range slices.DeleteFunc(paths(tr.now, want), inGit) {
		is, file := tr.now[path], tree{path: {}}
		switch {
		case path == ".gitignore":
		case tr.now.isFile(path) && is.twin == "" && is.content != want[path].content:
			commands := []string{"echo WORD >> FILE", disguise}
			if tr.inMove(path) {
				// A known limit: what was only moved is judged by its size and mtime, and a disguised edit moves back with it.
				commands[1] = "echo WORD > FILE"
			}
			// Nor is a file missed that the host has deleted from a moved directory.
			if want.has(path) && !tr.inMove(path) {
				commands = append(commands, "rm -f FILE")
			}
			found = append(found, clash{path, tr.fill(pick(tr.Rand, commands...), file), !wanted[is.content]})
		case tr.now.isDir(path) && !want.isDir(path):
			found = append(found, clash{path, "echo " + tr.word() + " > " + quote(path+"/"+hostsFile), !tr.arrived[path]})
		case !tr.now.has(path) && tr.now.isDir(filepath.Dir(path)):
			found = append(found, clash{path, tr.fill("echo WORD > FILE", file), !tr.arrived[filepath.Dir(path)]})
		}
	}
	if log := ".git/logs/HEAD"; tr.now[log].content != want[log].content {
		found = append(found, clash{log, `git update-ref HEAD "$(git commit-tree -p HEAD -m host HEAD^{tree})"`, false})
	}
	return found
}

// undoOverClash must be the last move, since the host's edit may destroy what a step left.
func (tr *trial) undoOverClash(to target) {
	clashes := tr.clashes(to.tree)
	if len(clashes) == 0 {
		return
	}
	c := pick(tr.Rand, clashes...)
	if len(tr.onHost(c.command)) == 0 {
		return // Its mode forbade the edit.
	}
	var named []string
	if top, _, _ := strings.Cut(c.path, "/"); plainPath.MatchString(top) {
		named = append(named, top)
	}
	tr.Finish(tr.undoCommand(to)).Want(125, named...)
	tr.wantUnwritten("a refused undo")
	tr.tally.add(conflicts)
	if c.forcible {
		tr.force(to, c.path+"/"+hostsFile)
	}
}

// force overrides the host's edit. A file that the host has added stays, and so do the directories above it.
func (tr *trial) force(to target, added string) {
	want, undo := maps.Clone(to.tree), tr.undoCommand(to, "--force")
	for path := added; tr.now.has(added) && !want.isDir(path); path = filepath.Dir(path) {
		if want.has(path) {
			tr.Finish(undo).Want(125, "move away what stands in the way")
			tr.wantUnwritten("a refused undo")
			return
		}
		want.take(path, tr.now)
	}
	tr.wantUndone(undo, want)
	tr.tally.add(forcedUndos)
}

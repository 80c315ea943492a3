package stress

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

// A tree is what a workspace holds, by relative path. It is the oracle's whole view, and uses none of the product's code.
type tree map[string]entry

type entry struct {
	look
	// The rest is not put back. It tells what was touched, moved or made again.
	inode   inode
	changed int64
	// listed is a directory's mtime, or 0 if the host has altered the directory since.
	listed int64
}

// A look is what an undo must put back.
type look struct {
	mode    fs.FileMode
	owner   uint32
	content string // or a link's text, or the entries of the index
	mtime   int64  // of a file
	twin    string // the first name of a file that has several
}

// version is a look, whatever the file's names.
func (l look) version() look {
	l.twin = ""
	return l
}

// An inode's number is used again, so it goes with the time of its birth.
type inode struct {
	number uint64
	born   int64
}

const index = ".git/index"

var objectFile = regexp.MustCompile(`^\.git/objects/(../[0-9a-f]{38}|pack/pack-[0-9a-f]+\.(pack|idx))$`)

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }
func inGit(path string) bool       { return within(path, ".git") }
func inObjects(path string) bool   { return within(path, ".git/objects") }
func isGitLock(path string) bool   { return inGit(path) && strings.HasSuffix(path, ".lock") }

func nanoseconds(t unix.StatxTimestamp) int64 { return time.Unix(t.Sec, int64(t.Nsec)).UnixNano() }

func readTree(r *rig.Rig) tree {
	r.T.Helper()
	found, names := tree{}, map[inode][]string{}
	rig.Must(r.T, filepath.Walk(r.Workspace, func(path string, info fs.FileInfo, err error) error {
		if err != nil || path == r.Workspace {
			return err
		}
		name := strings.TrimPrefix(path, r.Workspace+"/")
		found[name], err = readEntry(path, info.Mode())
		if info.Mode().IsRegular() && !inObjects(name) {
			names[found[name].inode] = append(names[found[name].inode], name)
		}
		return err
	}))
	for _, twins := range names {
		for _, name := range twins {
			if e := found[name]; len(twins) > 1 {
				e.twin = twins[0]
				found[name] = e
			}
		}
	}
	// Any "git status" may rewrite the index, so it is judged by its entries.
	if e, exists := found[index]; exists {
		e.content = r.Finish(r.Program("git", "ls-files", "--stage", "-v")).Want(0).Stdout
		e.mtime = 0
		found[index] = e
	}
	return found
}

func readEntry(path string, mode fs.FileMode) (e entry, err error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &stat); err != nil {
		return e, err
	}
	e.mode, e.owner = mode, stat.Uid
	e.inode = inode{stat.Ino, nanoseconds(stat.Btime)}
	if mode.IsDir() {
		e.listed = nanoseconds(stat.Mtime)
		return e, nil
	}
	e.changed = nanoseconds(stat.Ctime)
	switch mode.Type() {
	case fs.ModeSymlink:
		e.content, err = os.Readlink(path)
	case 0:
		var content []byte
		content, err = os.ReadFile(path)
		e.content, e.mtime = string(content), nanoseconds(stat.Mtime)
	}
	return e, err
}

// paths lists, in order, what any of the trees holds.
func paths(trees ...tree) []string {
	all := tree{}
	for _, t := range trees {
		maps.Copy(all, t)
	}
	return slices.Sorted(maps.Keys(all))
}

// where lists the paths outside the git directory that pass a test.
func (t tree) where(test func(path string, e entry) bool) []string {
	return slices.DeleteFunc(paths(t), func(path string) bool { return inGit(path) || !test(path, t[path]) })
}

func (t tree) has(path string) bool { _, exists := t[path]; return exists }

func (t tree) isFile(path string) bool { return t.has(path) && t[path].mode.IsRegular() }

func (t tree) isDir(path string) bool { return path == "." || t[path].mode.IsDir() }

// take makes one path what it is in another tree.
func (t tree) take(path string, from tree) {
	delete(t, path)
	if from.has(path) {
		t[path] = from[path]
	}
}

// inodes gives a path of each inode.
func (t tree) inodes() map[inode]string {
	found := map[inode]string{}
	for path, e := range t {
		found[e.inode] = path
	}
	return found
}

// unlinked is the tree without its knowledge of hard links.
func (t tree) unlinked() tree {
	plain := tree{}
	for path, e := range t {
		e.look = e.version()
		plain[path] = e
	}
	return plain
}

func (t tree) describe(path string) string {
	if !t.has(path) {
		return "nothing"
	}
	e := t[path]
	return fmt.Sprintf("%v owner %d mtime %d twin %q, %d bytes %.200q", e.mode, e.owner, e.mtime, e.twin, len(e.content), e.content)
}

// differences leaves out git's objects, which only ever grow in number.
func differences(got, want tree) (lines []string) {
	for _, path := range paths(got, want) {
		if !inObjects(path) && (got.has(path) != want.has(path) || got[path].look != want[path].look) {
			lines = append(lines, fmt.Sprintf("%q\n   got %s\n  want %s", path, got.describe(path), want.describe(path)))
		}
	}
	return lines
}

func lostObjects(before, after tree) (lines []string) {
	for _, path := range paths(before) {
		if objectFile.MatchString(path) && !after.has(path) {
			lines = append(lines, fmt.Sprintf("%q: the object was deleted", path))
		}
	}
	return lines
}

// wrongDirectoryTimes judges the directories that were made again between before and after.
func wrongDirectoryTimes(before, after, want tree) (lines []string) {
	old := before.inodes()
	for _, path := range want.where(func(_ string, e entry) bool { return e.listed != 0 }) {
		made := after.isDir(path) && !before.isDir(path) && old[after[path].inode] == ""
		if made && after[path].listed != want[path].listed {
			lines = append(lines, fmt.Sprintf("%q was made again with mtime %d, want %d", path, after[path].listed, want[path].listed))
		}
	}
	return lines
}

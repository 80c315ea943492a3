package history

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// scope is what a change to one file of a common directory can alter.
type scope struct {
	kind scopeKind
	// name is the file's, or for a stack that of the git directory, with a slash.
	name string
}

type scopeKind int

const (
	// otherFile is where git may still look for a ref, as it does for ORIG_HEAD.
	otherFile scopeKind = iota
	looseRef
	packedRefs
	refStack
	// anyRef is for a name that the file system may take for another.
	anyRef
	refLog
)

// splitWorktree parts a file's name into its git directory, with a slash, and the rest.
func splitWorktree(file string) (dir, rest string) {
	if parts := strings.SplitN(file, "/", 3); len(parts) == 3 && parts[0] == "worktrees" {
		return parts[0] + "/" + parts[1] + "/", parts[2]
	}
	return "", file
}

// scopeOf also gives a lock the scope of the file that it is to replace.
func (t *RefWatch) scopeOf(file string) (s scope, isLock bool) {
	if t.folds {
		file = strings.ToLower(file)
	}
	file, isLock = strings.CutSuffix(file, ".lock")
	dir, rest := splitWorktree(file)
	top, _, _ := strings.Cut(rest, "/")
	isRef := top == "refs" || rest == "HEAD" || t.folds && rest == "head"
	switch {
	case t.reftable && top == "reftable":
		return scope{refStack, dir}, isLock
	case t.reftable:
	case top == "logs":
		return scope{refLog, file}, isLock
	case file == "packed-refs" || file == "packed-refs.new":
		return scope{packedRefs, "packed-refs"}, isLock || file != "packed-refs"
	case isRef && dir == "" && (t.folds || !t.exact && strings.ContainsFunc(file, func(r rune) bool { return r > unicode.MaxASCII })):
		return scope{kind: anyRef}, isLock
	case isRef && rest == "head":
		return scope{looseRef, dir + "HEAD"}, isLock
	case isRef:
		return scope{looseRef, file}, isLock
	}
	return scope{otherFile, file}, isLock
}

// keepsNames says whether a directory is on a file system that never normalises Unicode, unless it also folds case.
func keepsNames(dir int) bool {
	var st unix.Statfs_t
	if unix.Fstatfs(dir, &st) != nil {
		return false
	}
	return slices.Contains([]int64{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC, unix.TMPFS_MAGIC, unix.OVERLAYFS_SUPER_MAGIC}, st.Type)
}

// HoldsRefs says whether a file of the common directory is one that refs or their logs are read from.
func (t *RefWatch) HoldsRefs(file string) bool {
	s, _ := t.scopeOf(file)
	return s.kind != otherFile
}

// branches returns the scope as the record has it, or "" if it holds no branch.
func (s scope) branches() string {
	switch {
	case s.kind == looseRef && isBranch(s.name):
		return s.name
	case s.kind == packedRefs || s.kind == anyRef || s == scope{kind: refStack}:
		return everything
	}
	return ""
}

// tables lists the files that make up a stack.
func (s scope) tables(common fs.FS) []string {
	files := []string{s.name + tableList}
	for table := range strings.FieldsSeq(string(optional(common, s.name+tableList))) {
		files = append(files, path.Join(s.name+"reftable", table))
	}
	return files
}

// values reads the refs of a scope, by their names from the common directory. For a stack it also returns the tables.
func (t *RefWatch) values(s scope, common fs.FS) (refValues, []RefFile) {
	switch s.kind {
	case looseRef:
		data, err := readFile(common, s.name, maxLogBytes)
		if safefs.Gone(err) || errors.Is(err, unix.EISDIR) {
			return refValues{s.name: t.packed()[s.name]}, nil
		}
		return refValues{s.name: looseValue(data)}, nil
	case refStack:
		reader := refReader{seen: map[string]bool{}}
		reader.stack(within{common, s.name})
		refs := refValues{}
		for name, value := range (&Repo{Reftable: true}).parseRefs(reader.files) {
			refs[s.name+name] = value
		}
		return refs, reader.files
	}
	r := Repo{}
	return r.parseRefs(r.readRefFiles(View{GitDir: common, CommonDir: common})), nil
}

// packed returns the packed refs. It parses them only when the file has changed.
func (t *RefWatch) packed() refValues {
	st, _ := t.common.Stat("packed-refs") // There need be none.
	_, open := t.open[scope{packedRefs, "packed-refs"}]
	if stamp := (stamp{st.Ino, st.Size, st.Ctim}); stamp != t.packedStamp || open {
		data, _ := readFile(t.common, "packed-refs", maxRefBytes) // The same.
		t.packedRefs, t.packedStamp = refValues{}, stamp
		t.packedRefs.addPacked(string(data))
	}
	if open {
		t.packedStamp.size = -1 // It may change again within one tick of the clock.
	}
	return t.packedRefs
}

// stamp tells one state of a file from another.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

// within is a directory of a file system. prefix is empty, or ends with a slash.
type within struct {
	fs.FS
	prefix string
}

func (w within) Open(name string) (fs.File, error) { return w.FS.Open(w.prefix + name) }

// renamed is a file system as it will be after a rename.
type renamed struct {
	fs.FS
	from, to string
}

func (r renamed) Open(name string) (fs.File, error) {
	if name == r.to {
		name = r.from
	}
	return r.FS.Open(name)
}

// atRest says that the unit cannot alter these files again without our knowing.
func (t *RefWatch) atRest(files ...string) bool {
	for _, name := range files {
		file, err := t.common.Read(name)
		if safefs.Gone(err) {
			continue
		} else if err != nil {
			return false
		}
		open := safefs.OpenForWriting(file)
		if file.Close(); open {
			return false
		}
	}
	return true
}

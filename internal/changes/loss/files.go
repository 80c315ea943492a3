package loss

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
)

const (
	// maxSuspects is how many wiped files stay in memory. Those are read only if something could match them.
	maxSuspects = 1 << 16
	maxAdded    = 1 << 13
	// minCut is the size from which cutting a file to under a tenth wipes it out.
	minCut = 1 << 10
	// maxSearched bounds the files that are looked for in other branches and in stashes.
	maxSearched = 200
)

var (
	// precious names the ignored files that people write by hand.
	precious = []string{".env*", "*.env", "*.local*", "*.pem", "*.key", "*.tfvars", "*.tfstate"}
	// markers are the endings of files that only say that a program runs, or where a repository is.
	markers = []string{".lock", ".lck", ".pid", "/LOCK", "/.git"}
)

// suspect is a file whose old content may be lost.
type suspect struct {
	Path    string
	Size    int64
	IDSize  int
	Command int
	// Old is what it held, once that is known.
	Old content
	// New is what an edit left, which is a loss only if git had it before. It is zero for a wiped file.
	New content
	// ByCheckout says that git replaced the file.
	ByCheckout bool

	open opener
}

type newFile struct {
	Path string
	Size int64
}

type blobSize struct {
	size   int64
	idSize int
}

// Added notes a file that the unit made, which may be a copy of one that it deleted.
func (j *Judge) Added(path string, size int64) {
	if size > 0 {
		j.fail(j.added.add(&newFile{path, size}))
	}
}

// File notes a file that the unit deleted or changed. It runs no git.
func (j *Judge) File(f File) {
	if j.disk == nil {
		return
	}
	s := &suspect{Path: f.Path, Size: f.Size, IDSize: sha1.Size, open: f.Open}
	dir := j.o.Ignore.Dir(parent(f.Path))
	t := j.workTree(dir)
	var name string
	var entry indexEntry
	var tracked bool
	if t != nil {
		name, s.IDSize = t.name(f.Path), t.repo.idSize
		entry, tracked = t.before.entries[name]
	}
	if tracked {
		s.Old = t.before.recognize(name, f)
		if t.now != t.before {
			t.touched[name] = true
		}
	} else if !j.isWork(f, dir) {
		return
	}
	now := j.onDisk(f.Now)
	j.Added(now.Path, now.Size) // it may be a copy too
	if f.Size == 0 || tracked && (entry.conflicted || s.Old.is(t.now.entries[name].id)) {
		return
	}
	wiped := now.Size == 0 || now.Mode&unix.S_IFMT != f.Mode&unix.S_IFMT || f.Size >= minCut && now.Size < f.Size/10
	if !wiped && (t == nil || !t.maySetBack(s, now, f.Command)) {
		return
	}
	s.Command = j.report.number(f.Command)
	j.sizes[blobSize{s.Size, s.IDSize}] = true
	j.fail(j.suspects.add(s))
}

func parent(path string) string { return path[:max(strings.LastIndexByte(path, '/'), 1)] }

// isWork says whether anyone would miss a file that git does not track.
func (j *Judge) isWork(f File, dir ignore.Dir) bool {
	if dir.Ignored || slices.ContainsFunc(markers, func(end string) bool { return strings.HasSuffix(f.Path, end) }) {
		return false
	}
	if !j.o.Ignore.Ignored(f.Path) {
		return true
	}
	named := slices.ContainsFunc(precious, func(pattern string) bool {
		ok, _ := path.Match(pattern, path.Base(f.Path)) // the patterns are valid
		return ok
	})
	if !named || f.Size > maxText {
		return false
	}
	data, _ := readText(f.Open) // what cannot be read may be text
	return !bytes.Contains(data, []byte{0})
}

// maySetBack says whether an edit may have put a version from git in a file's place. If so, it notes the new content.
func (t *workTree) maySetBack(s *suspect, now File, argv []string) bool {
	name := t.name(s.Path)
	before, current := t.before.entries[name].id, t.now.entries[name].id
	s.ByCheckout = slices.Contains([]string{"reset", "restore", "checkout", "switch", "read-tree", "checkout-index"}, command.Of(argv))
	if before == (blob{}) && current == (blob{}) && !s.ByCheckout {
		return false
	}
	s.New = t.now.recognize(name, now)
	if s.New == (content{}) {
		s.New = hashOf(now.Open, now.Size, s.IDSize)
	}
	return s.New != content{} && (s.ByCheckout || s.New.is(before) || s.New.is(current))
}

func (j *Judge) hash(s *suspect) {
	if s.Old == (content{}) && s.open != nil {
		s.Old = hashOf(s.open, s.Size, s.IDSize)
	}
	s.open = nil
}

func (j *Judge) judgeFiles() {
	if len(j.sizes) == 0 {
		return
	}
	copies := j.findCopies()
	searched := 0
	j.fail(j.suspects.each(func(s *suspect) {
		if j.ctx.Err() != nil {
			return
		}
		t := j.workTree(j.o.Ignore.Dir(parent(s.Path)))
		if t != nil && (!j.setBack(t, s) || j.inGit(t, s)) || j.copied(s, copies) {
			return
		}
		if made := j.workTree(j.present.Dir(parent(s.Path))); made != nil && made != t && made.repo.idSize == s.IDSize && j.inGit(made, s) {
			return
		}
		rule := audit.LostUntracked
		if t != nil {
			searched++
			if searched <= maxSearched && j.onOtherTip(t, s) {
				return
			}
			if name := t.name(s.Path); t.before.entries[name].id != (blob{}) || j.atHead(t, name) != (blob{}) {
				rule = audit.LostUncommitted
			}
		}
		if t != nil && j.err != nil && t.repo.storeErr == nil {
			return // Git has not finished its search, and may have it.
		}
		j.report.addFile(rule, s.Command, s.Path, j.shorten(s.Path))
	}))
}

// shorten names a file from the root that holds it.
func (j *Judge) shorten(path string) string {
	for _, root := range j.o.Roots {
		if name, ok := safefs.Rel(root, path); ok && name != "" {
			return name
		}
	}
	return path
}

// setBack says whether a suspect was wiped, or replaced by a version that git had.
func (j *Judge) setBack(t *workTree, s *suspect) bool {
	name := t.name(s.Path)
	if s.New == (content{}) || s.New.is(t.before.entries[name].id) || s.New.is(j.atHead(t, name)) {
		return true
	}
	return s.ByCheckout && s.New.is(parseBlob(j.lookup(t.repo, t.repo.now().Heads[t.head], name)))
}

// inGit says whether the index, the starting HEAD or a new commit has the old content.
func (j *Judge) inGit(t *workTree, s *suspect) bool {
	name := t.name(s.Path)
	before, current := t.before.entries[name].id, t.now.entries[name].id
	if before != (blob{}) || current != (blob{}) {
		j.hash(s)
	}
	if s.Old.is(current) || t.merging && s.Old.is(before) {
		return true
	}
	committed := j.atHead(t, name)
	if s.Old.is(committed) {
		return true
	}
	gained := j.gained(t.repo)
	// The unit went on with the file, and committed or stashed the result.
	if gained.paths[name] {
		return true
	}
	if gained.sizes[s.Size] || committed != (blob{}) {
		j.hash(s)
	}
	return s.Old != content{} && (s.Old.in(gained.blobs) || s.Old.in(j.committed(t).blobs) || t.now.holds(s.Old))
}

// onOtherTip says whether the file had been taken from a branch or a stash that still has it.
func (j *Judge) onOtherTip(t *workTree, s *suspect) bool {
	return slices.ContainsFunc(j.places(t.repo), func(commit string) bool {
		id := j.lookup(t.repo, commit, t.name(s.Path))
		if id != "" {
			j.hash(s)
		}
		return s.Old.is(parseBlob(id))
	})
}

// copies describes those of the unit's files that have the size of a suspect.
type copies struct {
	sizes map[int64]bool
	blobs map[blob]bool
}

func (j *Judge) findCopies() copies {
	c := copies{map[int64]bool{}, map[blob]bool{}}
	j.fail(j.added.each(func(added *newFile) {
		for _, idSize := range []int{sha1.Size, sha256.Size} {
			if !j.sizes[blobSize{added.Size, idSize}] || j.ctx.Err() != nil {
				continue
			}
			if f := j.onDisk(added.Path); f.Open != nil {
				c.sizes[f.Size] = true
				for _, id := range hashOf(f.Open, f.Size, idSize) {
					c.blobs[id] = true
				}
			}
		}
	}))
	delete(c.blobs, blob{})
	return c
}

func (j *Judge) copied(s *suspect, c copies) bool {
	if !c.sizes[s.Size] {
		return false
	}
	j.hash(s)
	return s.Old.in(c.blobs)
}

// judgeIndex finds the changes that only the starting index had, and that are set back to HEAD in it and in the file.
func (j *Judge) judgeIndex(t *workTree) {
	if t.now == t.before || t.merging {
		return
	}
	for name, e := range t.before.entries {
		current := t.now.entries[name].id
		if e.id == current || e.conflicted || name == "" || t.touched[name] || current != j.atHead(t, name) {
			continue
		}
		s := &suspect{Path: t.top + "/" + name, Old: content{e.id}}
		if j.committed(t).blobs[e.id] || j.gained(t.repo).blobs[e.id] || t.now.holds(s.Old) || e.id == sum(strings.NewReader(""), 0, t.repo.idSize) {
			continue
		}
		if j.err != nil {
			return
		}
		if f := j.onDisk(s.Path); f.Open == nil || hashOf(f.Open, f.Size, t.repo.idSize).is(current) {
			j.report.addFile(audit.LostUncommitted, j.commandFor(t.gitDir, "index"), s.Path, j.shorten(s.Path))
		}
	}
}

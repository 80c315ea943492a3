package undo

import (
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/changes"
)

const (
	// maxRan bounds the commands that are remembered to have changed a git directory.
	maxRan = 256
	// maxBefore bounds the weight of the history, at about 200 MiB.
	maxBefore = 1 << 19
)

// before is the host's files with the unit's changes taken back, as an fs.ReadDirFS. To stay
// small it knows only of git's own files, less the objects, and of ignore files.
type before struct {
	*span
	// repos are the git directories that the unit has changed, and harmed those from which it has taken objects.
	repos, harmed []string
	ran           [][]string
}

func (s *store) openBefore() (*before, error) {
	p, err := s.newPast()
	if err != nil {
		return nil, err
	}
	b := &before{span: &span{past: p, to: present}}
	repos, harmed, ran := map[string]bool{}, map[string]bool{}, map[string]bool{}
	p.wanted = func(rec *record) bool {
		common := rec.Path[:rec.Git]
		if i := strings.Index(rec.Path+"/", "/.git/"); common == "" && i >= 0 {
			common = rec.Path[:i+len("/.git")]
		}
		if harm := harmsObjects(rec); harm != "" {
			harmed[harm] = true
		}
		if common == "" || strings.Contains(rec.Path[len(common):], "/objects/") && !strings.Contains(rec.Path[len(common):], "/refs/") {
			return rec.Moved.Kind == changes.Directory || path.Base(rec.Path) == ".gitignore" || path.Base(rec.From) == ".gitignore"
		}
		repos[common] = true
		if c := p.commands[rec.Command]; c != nil && len(ran) < maxRan {
			ran[strings.Join(c.argv, "\x00")] = true
		}
		return true
	}
	_, err = s.read(0, func(rec *record) error {
		if p.weight() > maxBefore {
			return errors.New("it changed too many files in git directories, or moved too many directories")
		}
		return p.take(rec)
	})
	if err != nil {
		p.close()
		return nil, err
	}
	b.repos, b.harmed = slices.Sorted(maps.Keys(repos)), slices.Sorted(maps.Keys(harmed))
	for _, argv := range slices.Sorted(maps.Keys(ran)) {
		b.ran = append(b.ran, strings.Split(argv, "\x00"))
	}
	b.locateDirs()
	return b, nil
}

// harmsObjects returns the git directory from which a change takes an object, or in which it alters one.
func harmsObjects(rec *record) string {
	name := rec.Path
	switch {
	case rec.Op == opRename && (isObject(rec.From) || rec.Moved.Kind == changes.Directory && strings.Contains(rec.From+"/", "/objects/")):
		name = rec.From + "/"
	case rec.Before.Kind == changes.Absent || !isObject(name):
		return ""
	}
	if common := name[:strings.LastIndex(name, "/objects/")]; path.Base(common) != "lfs" {
		return common
	}
	return ""
}

// Open is for fs.FS.
func (b *before) Open(name string) (fs.File, error) {
	v, known, now := b.resolve(name)
	switch {
	case !known:
		return b.host.Open(now)
	case v.isDir():
		return b.dir.Open(".") // It may be gone, and any directory can stand for it.
	}
	if side := b.side(v); side.In != nil {
		return side.In.Open(side.Name)
	}
	return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
}

// ReadDir is for fs.ReadDirFS.
func (b *before) ReadDir(name string) ([]fs.DirEntry, error) {
	v, known, now := b.resolve(name)
	if known && !v.isDir() {
		return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
	}
	entries, err := fs.ReadDir(b.host, now)
	if !known {
		return entries, err
	}
	slots := v.file.dir.entries
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return slots[e.Name()] != nil })
	for _, s := range slots {
		if then := b.netOf(s, "/"+name+"/"+s.name).then; then != nil {
			entries = append(entries, changes.DirEntry(s.name, then.Kind))
		}
	}
	slices.SortFunc(entries, func(x, y fs.DirEntry) int { return strings.Compare(x.Name(), y.Name()) })
	return entries, nil
}

// command returns the one that last changed a path, or nil.
func (b *before) command(name string) []string {
	s := b.lookUp(name, func(s *slot) *version { return b.netOf(s, name).then })
	if s == nil {
		return nil
	}
	for _, t := range slices.Backward(s.turns) {
		if t.command != nil {
			return t.command.argv
		}
	}
	return nil
}

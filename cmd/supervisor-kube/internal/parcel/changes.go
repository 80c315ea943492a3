package parcel

import (
	"archive/tar"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"syscall"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/changes/stage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// Snapshot tells later which paths of a tree were touched, and what they held.
type Snapshot map[string]noted

type noted struct {
	stamp
	entry changes.Entry
}

type stamp struct {
	mode              fs.FileMode
	inode             uint64
	changed, modified syscall.Timespec
}

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{info.Mode(), stat.Ino, stat.Ctim, stat.Mtim}
}

// Take notes the state of a tree.
func Take(root *os.Root) (Snapshot, error) {
	dir, err := safefs.OpenDir(root.Name())
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	s := Snapshot{}
	return s, Walk(root, ".", func(name string, info fs.FileInfo) error {
		found, err := changes.LookWithDigest(dir, name)
		entry := changes.Entry{Kind: found.Kind, Mode: found.Mode, Size: found.Size, Target: found.Target, Digest: found.Digest}
		s[name] = noted{stampOf(info), entry}
		return err
	})
}

const baseVersion = 1

// Base is what the paths in a parcel of changes held before. With it, any clone can tell its conflicts.
type Base struct {
	V     int              `json:"v"`
	Paths []stage.Original `json:"paths"`
}

// LoadBase reads a Base that was saved as JSON.
func LoadBase(file string) (b Base, err error) {
	err = state.Load(file, &b, &b.V, baseVersion)
	return b, err
}

func (s Snapshot) base(names []string) Base {
	b := Base{V: baseVersion}
	for _, name := range names {
		if name != "." {
			b.Paths = append(b.Paths, stage.Original{Path: safefs.Name(name), Entry: s[name].entry})
		}
	}
	return b
}

// PackChanges writes a parcel of all that was touched or removed since the
// snapshot. It opens to the owner whatever was closed, so the tree must be a spent copy.
func (s Snapshot) PackChanges(to io.Writer, root *os.Root) (Base, error) {
	w, gone := NewWriter(to, root), maps.Clone(s)
	dirs := map[string]bool{".": true}
	if err := root.Chmod(".", 0o700); err != nil {
		return Base{}, err
	}
	err := Walk(root, ".", func(name string, info fs.FileInfo) error {
		delete(gone, name)
		dirs[name] = info.IsDir()
		need := map[fs.FileMode]fs.FileMode{0: 0o400, fs.ModeDir: 0o500}[info.Mode().Type()]
		if info.Mode()&need != need {
			if err := root.Chmod(name, info.Mode().Perm()|need); err != nil {
				return err
			}
		}
		if s[name].stamp == stampOf(info) {
			return nil
		}
		return w.Add(name)
	})
	for _, name := range slices.Sorted(maps.Keys(gone)) {
		if err == nil && dirs[path.Dir(name)] {
			err = w.Add(path.Dir(name))
		}
		if err == nil {
			err = w.archive.WriteHeader(&tar.Header{Name: name, Typeflag: removed, Format: tar.FormatGNU})
		}
	}
	if err != nil {
		return Base{}, err
	}
	return s.base(slices.AppendSeq(slices.Collect(maps.Keys(gone)), maps.Keys(w.added))), w.Close()
}

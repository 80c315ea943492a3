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
)

// Snapshot tells later which paths of a tree were touched.
type Snapshot map[string]stamp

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
	s := Snapshot{}
	return s, Walk(root, ".", func(name string, info fs.FileInfo) error {
		s[name] = stampOf(info)
		return nil
	})
}

// PackChanges writes a parcel of all that was touched or removed since the
// snapshot. It opens to the owner whatever was closed, so the tree must be a spent copy.
func (s Snapshot) PackChanges(to io.Writer, root *os.Root) error {
	w, gone := NewWriter(to, root), maps.Clone(s)
	dirs := map[string]bool{".": true}
	if err := root.Chmod(".", 0o700); err != nil {
		return err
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
		if s[name] == stampOf(info) {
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
		return err
	}
	return w.Close()
}

// Package parcel moves trees of files to and from a pod, as tar streams. Both
// ends distrust what they receive: nothing lands outside the target.
package parcel

import (
	"archive/tar"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"time"
)

// end is the name of the last entry. A tar stream that is cut between two entries would otherwise look whole.
const end = "."

// removed is the type of an entry that stands for a path that has gone.
const removed = tar.TypeChar

// Writer writes a parcel.
type Writer struct {
	root    *os.Root
	archive *tar.Writer
	added   map[string]bool
}

// NewWriter packs files from below root.
func NewWriter(to io.Writer, root *os.Root) *Writer {
	return &Writer{root, tar.NewWriter(to), map[string]bool{".": true}}
}

// Add packs one file, link or directory, after the directories above it. It passes over other kinds.
func (w *Writer) Add(name string) error { return w.add(name, w.addFile) }

// AddAs is Add with other content for a file.
func (w *Writer) AddAs(name string, content []byte) error {
	return w.add(name, func(header *tar.Header) error {
		header.Size = int64(len(content))
		if err := w.archive.WriteHeader(header); err != nil {
			return err
		}
		_, err := w.archive.Write(content)
		return err
	})
}

func (w *Writer) add(name string, addFile func(*tar.Header) error) error {
	if w.added[name] {
		return nil
	}
	w.added[name] = true
	if err := w.Add(path.Dir(name)); err != nil {
		return err
	}
	info, err := w.root.Lstat(name)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatGNU}
	switch info.Mode().Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
	case fs.ModeSymlink:
		header.Typeflag = tar.TypeSymlink
		if header.Linkname, err = w.root.Readlink(name); err != nil {
			return err
		}
	case 0:
		header.Typeflag, header.Size = tar.TypeReg, info.Size()
		return addFile(header)
	default:
		return nil
	}
	return w.archive.WriteHeader(header)
}

func (w *Writer) addFile(header *tar.Header) error {
	file, err := w.root.Open(header.Name)
	if err != nil {
		return err
	}
	defer file.Close()
	if err = w.archive.WriteHeader(header); err == nil {
		_, err = io.CopyN(w.archive, file, header.Size)
	}
	if err != nil {
		return fmt.Errorf("pack %s: %w", header.Name, err)
	}
	return nil
}

// Close marks the parcel as whole.
func (w *Writer) Close() error {
	if err := w.archive.WriteHeader(&tar.Header{Name: end, Typeflag: tar.TypeDir}); err != nil {
		return err
	}
	return w.archive.Close()
}

// Walk visits all below a directory of root, parents first, and follows no
// link. Unlike package fs, it takes names that are not UTF-8.
func Walk(root *os.Root, dir string, visit func(name string, info fs.FileInfo) error) error {
	file, err := root.Open(dir)
	if err != nil {
		return err
	}
	names, err := file.Readdirnames(-1)
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	slices.Sort(names)
	for _, name := range names {
		if err := Visit(root, path.Join(dir, name), visit); err != nil {
			return err
		}
	}
	return nil
}

// Visit visits one path, and then all below it unless visit returns fs.SkipDir.
func Visit(root *os.Root, name string, visit func(name string, info fs.FileInfo) error) error {
	info, err := root.Lstat(name)
	if err == nil {
		err = visit(name, info)
	}
	switch {
	case errors.Is(err, fs.SkipDir):
		return nil
	case err == nil && info.IsDir():
		return Walk(root, name, visit)
	}
	return err
}

// Unpack fills an empty directory, and returns the paths that the parcel says have gone.
func Unpack(from io.Reader, dir string) (gone []string, err error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	var dirs []*tar.Header
	for archive := tar.NewReader(from); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			err = io.ErrUnexpectedEOF
		}
		if err != nil {
			return nil, err
		}
		if header.Name == end {
			break
		}
		switch header.Typeflag {
		case tar.TypeDir:
			dirs, err = append(dirs, header), root.Mkdir(header.Name, 0o700)
		case tar.TypeSymlink:
			err = root.Symlink(header.Linkname, header.Name)
		case tar.TypeReg:
			err = unpackFile(root, header, archive)
		case removed:
			gone = append(gone, header.Name)
		default:
			err = fmt.Errorf("%s is no file, link or directory", header.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	for _, header := range slices.Backward(dirs) {
		if err := root.Chmod(header.Name, header.FileInfo().Mode().Perm()); err != nil {
			return nil, err
		}
	}
	return gone, nil
}

func unpackFile(root *os.Root, header *tar.Header, content io.Reader) error {
	file, err := root.OpenFile(header.Name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	if _, err = io.Copy(file, content); err == nil {
		err = file.Chmod(header.FileInfo().Mode().Perm())
	}
	if err := cmp.Or(err, file.Close()); err != nil {
		return err
	}
	return root.Chtimes(header.Name, time.Time{}, header.ModTime)
}

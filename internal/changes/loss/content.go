package loss

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// maxText bounds a file that is compared as text.
const maxText = 1 << 20

// blob is the start of an object ID, which is enough to tell contents apart. Zero is none.
type blob [16]byte

func blobOf(id []byte) (b blob) {
	copy(b[:], id)
	return b
}

func parseBlob(id string) blob {
	raw, _ := hex.DecodeString(id) // what is no ID names no blob
	return blobOf(raw)
}

// content has the IDs that git may give a file: as it is, and with its CRLFs made LFs.
type content [2]blob

func (c content) is(b blob) bool { return b != blob{} && (c[0] == b || c[1] == b) }

func (c content) in(set map[blob]bool) bool { return set[c[0]] || set[c[1]] }

type opener func() (io.ReadCloser, error)

// hashOf returns no IDs for what cannot be read, so that it matches nothing.
func hashOf(open opener, size int64, idSize int) content {
	if size <= maxText {
		data, ok := readText(open)
		if !ok {
			return content{}
		}
		c := content{sum(bytes.NewReader(data), int64(len(data)), idSize)}
		if bytes.Contains(data, []byte("\r\n")) {
			data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
			c[1] = sum(bytes.NewReader(data), int64(len(data)), idSize)
		}
		return c
	}
	file, err := open()
	if err != nil {
		return content{}
	}
	defer file.Close()
	return content{sum(io.LimitReader(file, size+1), size, idSize)}
}

func sum(r io.Reader, size int64, idSize int) blob {
	h := sha1.New()
	if idSize == sha256.Size {
		h = sha256.New()
	}
	fmt.Fprintf(h, "blob %d\x00", size)
	if _, err := io.Copy(h, r); err != nil {
		return blob{}
	}
	return blobOf(h.Sum(nil))
}

func readText(open opener) ([]byte, bool) {
	file, err := open()
	if err != nil {
		return nil, false
	}
	defer file.Close()
	data, err := safefs.ReadAll(file, maxText)
	return data, err == nil
}

// onDisk describes a file or link as it is now. Open is nil if there is none.
func (j *Judge) onDisk(path string) File {
	if path == "" {
		return File{}
	}
	stat, err := j.disk.Stat(path[1:])
	f := File{Path: path, Size: stat.Size, Modified: stat.Mtim.Nano(), Mode: stat.Mode}
	switch kind := stat.Mode & unix.S_IFMT; {
	case err == nil && kind == unix.S_IFREG:
		f.Open = func() (io.ReadCloser, error) { return j.disk.Open(path[1:]) }
	case err == nil && kind == unix.S_IFLNK:
		f.Open = func() (io.ReadCloser, error) {
			target, err := j.disk.Target(path[1:])
			return io.NopCloser(strings.NewReader(target)), err
		}
	default:
		return File{}
	}
	return f
}

// subtree is a directory of a file system that is rooted at "/". Unlike fs.Sub, it takes names that are not UTF-8.
type subtree struct {
	root fs.FS
	dir  string
}

func (s subtree) name(name string) string {
	return strings.TrimSuffix(s.dir+"/"+name, "/.")[1:]
}

func (s subtree) Open(name string) (fs.File, error) { return s.root.Open(s.name(name)) }

func (s subtree) ReadDir(name string) ([]fs.DirEntry, error) { return fs.ReadDir(s.root, s.name(name)) }

// read returns nothing for a file that git could not use either.
func (s subtree) read(name string, limit int64) []byte {
	file, err := s.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	var data bytes.Buffer
	if info, err := file.Stat(); err == nil && info.Size() <= limit {
		data.Grow(int(info.Size()) + bytes.MinRead)
	}
	if n, err := data.ReadFrom(io.LimitReader(file, limit+1)); err != nil || n > limit {
		return nil
	}
	return data.Bytes()
}

// carries says whether a text has most of the change from base to changed. Merging and further edits leave that true.
func carries(text, base, changed string) bool {
	has, old, edited := lineSet(text), lineSet(base), lineSet(changed)
	var added, stillAdded, removed, stillRemoved int
	for line := range edited {
		if !old[line] {
			added++
			if has[line] {
				stillAdded++
			}
		}
	}
	for line := range old {
		if !edited[line] {
			removed++
			if !has[line] {
				stillRemoved++
			}
		}
	}
	switch {
	case added > 0:
		return 2*stillAdded >= added
	case removed > 0:
		return 2*stillRemoved >= removed
	}
	return text == changed
}

func lineSet(text string) map[string]bool {
	set := map[string]bool{}
	for line := range strings.Lines(text) {
		set[strings.TrimSpace(line)] = true
	}
	delete(set, "")
	return set
}

func (f File) isRegular() bool { return f.Mode&unix.S_IFMT == unix.S_IFREG }

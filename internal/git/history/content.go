package history

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"golang.org/x/sys/unix"
)

// Content is what a work tree holds at a path. The zero value is nothing.
type Content struct {
	// Mode is as in a git tree: a link's, or a regular file's with 0644 or 0755.
	Mode uint32
	Data []byte
}

// blob returns the entry that git would make of some data, with an ID like another.
func blob(mode uint32, like string, data []byte) entry {
	sum := NewHash(like, "blob", int64(len(data)))
	sum.Write(data)
	return entry{mode, hex.EncodeToString(sum.Sum(nil))}
}

// is says whether git would check the entry out as the content, by itself or through Git LFS.
func (e entry) is(content Content) bool {
	if e.mode != content.Mode {
		return false
	}
	if e.mode == 0 || blob(e.mode, e.id, content.Data) == e {
		return true
	}
	pointer := fmt.Appendf(nil, "version https://git-lfs.github.com/spec/v1\noid sha256:%x\nsize %d\n", sha256.Sum256(content.Data), len(content.Data))
	return e.isFile() && blob(e.mode, e.id, pointer) == e
}

// isWithCRLF is the same, where git converts line ends.
func (e entry) isWithCRLF(content Content) bool {
	plain, ok := withoutCRLF(content)
	return ok && e.is(plain)
}

// withoutCRLF undoes git's conversion, which is of every line end or of none.
func withoutCRLF(content Content) (plain Content, ok bool) {
	data := bytes.ReplaceAll(content.Data, []byte("\r\n"), []byte("\n"))
	converted := len(content.Data) - len(data)
	return Content{content.Mode, data}, content.Mode != unix.S_IFLNK && converted > 0 && converted == bytes.Count(data, []byte("\n"))
}

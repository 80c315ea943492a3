package follow

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// indexed is the file at a path that git believes it has written.
type indexed struct {
	stat unix.Stat_t
	// id is the object that git has checked out, and writer the process that did.
	id     []byte
	writer process
	// kept says that the file is not that object, and edited that it has the host's changes.
	kept, edited bool
	// exact says that the index has the true ctime of a kept file.
	exact bool
}

// mendIndex corrects what git is about to record of the files that it wrote to memory.
//
// A file that has followed gets its true times and inode. So does one that was
// kept, but for its ctime, which the unit's git is then told to disregard. The
// unit's git takes that file for up to date: it can go on with a rebase or pop a
// stash, and does not commit the old content. The host's git sees the difference.
//
// Nothing rests on this but convenience, so a failure leaves the index as it is.
func (w *Watch) mendIndex(t *workTree, lock *fileop.Entry, outcomes []outcome, git process, replaying bool) {
	for _, o := range outcomes {
		delete(t.indexed, o.name)
		if o.mode == 0 || o.now.Mode == 0 || o.why != nil && (!t.hostSeesCtime() || !git.disregardCtime()) {
			continue
		}
		t.indexed[o.name] = indexed{stat: o.now, writer: git, kept: o.why != nil, edited: errors.Is(o.why, errEdited)}
		if o.why != nil {
			// Git compares the content of a file that is as new as the index.
			const tick = 20 * time.Millisecond
			select {
			case <-time.After(min(time.Until(time.Unix(o.now.Ctim.Sec+1, 0)), time.Second) + tick):
			case <-w.ctx.Done():
			}
		}
	}
	// The writer may store what it remembers again. Other processes have read the mended index.
	maps.DeleteFunc(t.indexed, func(_ string, s indexed) bool { return !s.kept && s.writer != git })
	if len(t.indexed) == 0 {
		return
	}
	fd, err := safefs.Open(lock.Dir, lock.Name, unix.O_RDWR|unix.O_NONBLOCK)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), lock.Name)
	defer file.Close()
	index, _, err := safefs.ReadOpen(file, maxContent)
	if err == nil && t.mend(index, git, replaying) {
		_ = w.unit.Keep(&fileop.Change{Op: fileop.Open, Entry: *lock}, func() error {
			_, err := file.WriteAt(index, 0)
			return err
		})
	}
}

// isReplaying says whether a rebase or a run of cherry-picks is under way beside an index's lock.
func (w *Watch) isReplaying(lock *fileop.Change) bool {
	return slices.ContainsFunc(replayDirs, func(name string) bool {
		return fileop.HasEntries(w.unit.Files, &fileop.Entry{Dir: lock.Dir, Name: name, File: -1})
	})
}

var replayDirs = []string{"rebase-merge", "rebase-apply", "sequencer"}

// endReplay changes the ctime of the kept files whose true one is in the index.
func (t *workTree) endReplay() {
	for name, s := range t.indexed {
		if !s.exact {
			continue
		}
		s.exact = false
		t.indexed[name] = s
		if root, err := t.open(); err == nil {
			_ = root.At("touch", name, func(dir int, base string) error { return unix.Fchownat(dir, base, -1, -1, unix.AT_SYMLINK_NOFOLLOW) })
			root.Close()
		}
	}
}

// mend alters an index in place, and says whether it is one.
func (t *workTree) mend(index []byte, git process, replaying bool) bool {
	size := t.IDSize()
	if len(index) < size {
		return false
	}
	body, trailer := index[:len(index)-size], index[len(index)-size:]
	for entry, err := range gitdir.IndexEntries(body, size) {
		if err != nil {
			return false
		}
		s, ok := t.indexed[string(entry.Name)]
		if !ok || entry.Stage != 0 || s.id != nil && !bytes.Equal(s.id, entry.ID) {
			continue
		}
		// A rebase read its settings before the file was kept, and so still heeds the ctime.
		s.id, s.exact = bytes.Clone(entry.ID), s.kept && !s.edited && replaying && s.writer == git
		t.indexed[string(entry.Name)] = s
		if s.kept && !s.exact {
			s.stat.Ctim = unix.Timespec{}
		}
		putStat(entry.Stat, s.stat)
	}
	// With index.skipHash, the checksum is all zeros.
	if sum := sha1.New(); slices.Max(trailer) != 0 {
		if size == sha256.Size {
			sum = sha256.New()
		}
		sum.Write(body)
		sum.Sum(trailer[:0])
	}
	return true
}

// putStat leaves the mode alone, which is git's own.
func putStat(to []byte, st unix.Stat_t) {
	mode := int64(binary.BigEndian.Uint32(to[24:]))
	for i, value := range []int64{
		st.Ctim.Sec, st.Ctim.Nsec, st.Mtim.Sec, st.Mtim.Nsec, int64(st.Dev), int64(st.Ino), mode, int64(st.Uid), int64(st.Gid), st.Size,
	} {
		binary.BigEndian.PutUint32(to[4*i:], uint32(value))
	}
}

// hostSeesCtime says whether the host's git would notice a wrong ctime.
func (t *workTree) hostSeesCtime() bool {
	settings := t.Settings()
	trust := settings.Get("core.trustctime")
	return (trust == "" || gitdir.IsTrue(trust)) && settings.Get("core.checkstat") != "minimal"
}

package repos

import (
	"bytes"
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/binary"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/gitdir"
	"agent-supervisor/internal/tree"
	"agent-supervisor/mounts/enforce"
)

// kept is a file that git has been told it replaced.
type kept struct {
	stat unix.Stat_t
	// id is the object that git believes to be there.
	id []byte
}

// mendIndex corrects what git is about to record of the files that it wrote to memory.
//
// A file that has followed gets its true times and inode. So does one that was
// kept, but for its ctime, which the unit's git is then told to disregard. The
// unit's git takes that file for up to date: it can go on with a rebase or pop a
// stash, and does not commit the old content. The host's git sees the difference.
//
// Nothing rests on this but convenience, so a failure leaves the index as it is.
func (t *workTree) mendIndex(ctx context.Context, lock *enforce.Entry, outcomes []outcome, git process) {
	followed := map[string]unix.Stat_t{}
	for _, o := range outcomes {
		if delete(t.kept, o.name); o.mode == 0 || o.now.Mode == 0 {
			continue
		}
		if o.why == nil {
			followed[o.name] = o.now
		} else if t.hostSeesCtime() && git.disregardCtime() {
			o.now.Ctim = unix.Timespec{}
			t.kept[o.name] = kept{stat: o.now}
			// Git compares the content of a file that is as new as the index.
			select {
			case <-time.After(min(time.Until(time.Unix(o.now.Mtim.Sec+1, int64(20*time.Millisecond))), time.Second+20*time.Millisecond)):
			case <-ctx.Done():
			}
		}
	}
	if len(followed)+len(t.kept) == 0 {
		return
	}
	fd, err := tree.Open(lock.Dir, lock.Name, unix.O_RDWR|unix.O_NONBLOCK)
	if err != nil {
		return
	}
	file := os.NewFile(uintptr(fd), lock.Name)
	defer file.Close()
	index, err := readAll(file)
	if err == nil && t.mend(index, followed) {
		_, _ = file.WriteAt(index, 0)
	}
}

// mend alters an index in place, and says whether it is one.
func (t *workTree) mend(index []byte, followed map[string]unix.Stat_t) bool {
	size := t.IDSize()
	if len(index) < size {
		return false
	}
	body, trailer := index[:len(index)-size], index[len(index)-size:]
	for entry, err := range gitdir.IndexEntries(body, size) {
		if err != nil {
			return false
		}
		if stat, ok := followed[string(entry.Name)]; ok && entry.Stage == 0 {
			putStat(entry.Stat, stat)
		} else if k, ok := t.kept[string(entry.Name)]; ok && entry.Stage == 0 && (k.id == nil || bytes.Equal(k.id, entry.ID)) {
			t.kept[string(entry.Name)] = kept{k.stat, bytes.Clone(entry.ID)}
			putStat(entry.Stat, k.stat)
		}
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

package journal

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// The journal of an ended unit is kept while a unit runs that began before its end. Past
// these limits the oldest are merged into one, which knows what changed but not who did it.
const (
	maxEnded      = 32
	maxEndedBytes = 24 << 20
	mergedPrefix  = "merged+"
)

// entry is a journal in the state directory.
type entry struct {
	path string
	size int64
	// ended is zero while its unit runs, and began is known only then.
	began, ended time.Time
}

func (e entry) merged() bool { return strings.HasPrefix(filepath.Base(e.path), mergedPrefix) }

// list finds the journals. A unit that has been killed is taken to have ended when that is first seen.
func list(dir string) (all []entry, err error) {
	found, err := os.ReadDir(dir)
	for _, file := range found {
		info, err := file.Info()
		if err != nil {
			continue // It has been merged or removed.
		}
		e := entry{path: filepath.Join(dir, file.Name()), size: info.Size(), ended: info.ModTime()}
		if e.size == 0 && time.Since(e.ended) < time.Minute {
			continue // Its unit is about to lock it.
		}
		if info.Mode()&runningBit != 0 && !e.merged() {
			e.began, e.ended = lifeOf(e.path)
		}
		all = append(all, e)
	}
	return all, err
}

func lifeOf(path string) (began, ended time.Time) {
	f, err := open(path, os.O_RDONLY)
	if safefs.Gone(err) {
		return began, time.Now()
	} else if err != nil {
		return began, ended
	}
	defer f.close()
	if safefs.TryLockFile(f.handle, safefs.Shared) != nil {
		return f.Began, ended
	}
	// Any earlier time may be one at which it still made changes.
	ended = time.Now()
	f.markEnded(ended)
	return began, ended
}

// tidy removes the journals that no running unit can ask about, and keeps the rest within the limits.
func tidy(dir string, now time.Time) {
	all, _ := list(dir) // The next unit tidies what this one cannot.
	oldest := now.Add(time.Hour)
	for _, e := range all {
		if e.ended.IsZero() && e.began.Before(oldest) {
			oldest = e.began
		}
	}
	slices.SortFunc(all, func(a, b entry) int { return b.ended.Compare(a.ended) })
	var count, size int64
	var surplus []entry
	for _, e := range all {
		switch {
		case e.ended.IsZero() || e.merged():
		case e.ended.Before(oldest):
			_ = os.Remove(e.path) // Another unit may have been quicker.
		default:
			count, size = count+1, size+e.size
			if count > maxEnded || size > maxEndedBytes {
				surplus = append(surplus, e)
			}
		}
	}
	expired := func(e entry) bool { return e.merged() && e.ended.Before(oldest) }
	if len(surplus) == 0 && !slices.ContainsFunc(all, expired) {
		return
	}
	// Waiting would let a stopped supervisor hold up the others.
	lock, err := safefs.TryLock(dir, safefs.Exclusive)
	if err != nil {
		return
	}
	defer lock.Close()
	all, _ = list(dir)
	for _, e := range all {
		if expired(e) && e.ended.Before(now) {
			_ = os.Remove(e.path)
		}
	}
	if len(surplus) > 0 {
		merge(dir, all, surplus, oldest)
	}
}

// merge moves some journals into the merged one. It needs the directory's lock.
func merge(dir string, all, surplus []entry, oldest time.Time) {
	into, err := openMerged(dir, all, oldest)
	if err != nil {
		return // They stay as they are.
	}
	defer into.close()
	if into.handle.Truncate(into.start+bodyBytes) != nil || into.mapIn(unix.PROT_READ|unix.PROT_WRITE) != nil {
		return
	}
	for _, e := range surplus {
		if err := into.take(e); err != nil && !safefs.Gone(err) {
			into.spoil()
		}
		if os.Chtimes(into.handle.Name(), time.Time{}, time.Now()) == nil {
			_ = os.Remove(e.path)
		}
	}
}

// openMerged begins a new one when all the units have ended that saw the last one begin.
// So each is left to expire before it fills up, and there are never more than two.
func openMerged(dir string, all []entry, oldest time.Time) (*file, error) {
	for _, e := range all {
		if !e.merged() {
			continue
		}
		if f, err := open(e.path, os.O_RDWR); err == nil && !f.Began.Before(oldest) {
			return f, nil
		} else if err == nil {
			f.close()
		}
	}
	now := time.Now()
	return create(filepath.Join(dir, fmt.Sprint(mergedPrefix, now.UnixNano())), header{V: version, Began: now, Complete: true})
}

// take adds the journal of an ended unit to a merged one, where each record says by when a change was over.
func (f *file) take(e entry) (err error) {
	from, err := open(e.path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer from.close()
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer onFault(func() { err = unix.EFAULT })
	if !from.vouches() {
		from.header = unreadable
	}
	if !from.Complete {
		for _, root := range from.Roots {
			f.summary.add(newRecord(hash(string(root)), moved, e.ended))
		}
		return nil
	}
	add := func(slots []slot) {
		for r := range records(slots) {
			if r.kind() == opened {
				r = newRecord(r.name, changed, e.ended)
			}
			f.summary.add(r)
		}
	}
	ring, summary, err := from.inUse()
	add(ring)
	if summary == nil {
		return err
	}
	for i := range summary {
		add(summary[i].slots[:])
		f.summary[i].takeFilter(&summary[i], e.ended)
	}
	return nil
}

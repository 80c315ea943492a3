package view

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// shown is the view that was last mounted.
type shown struct {
	// stamp is the host's index that it was made of, and changes is how it differs.
	stamp   unix.Stat_t
	changes map[string]index.Versions
	forced  bool
	// again is when the files are next worth looking at, if there are so many that this takes long.
	again  time.Time
	failed bool
}

// refresh mounts a new view if the unit needs one.
func (t *tree) refresh() {
	if t.Show == nil {
		return
	}
	// A view that is mounted just after the host has replaced its index would hide the new one.
	const attempts = 10
	var err error
	for range attempts {
		if err = t.load(); err == nil {
			err = t.show()
		}
		if now, _ := t.stat(); err != nil || same(now, t.stamp) {
			break
		}
	}
	// The unit may have ended meanwhile.
	if err != nil && !safefs.Gone(err) && !errors.Is(err, context.Canceled) && !t.shown.failed {
		t.shown.failed = true
		t.Record(audit.Event{
			Kind: audit.Gap, Source: audit.FromBroker, Path: t.Dir + "/index", Detail: fmt.Sprintf("git in the unit may take guarded files for changed: %v", err),
		})
	}
}

func (t *tree) show() error {
	path, forced, began := t.InUnit(t.Dir)+"/index", t.forcing.any(), time.Now()
	current := same(t.shown.stamp, t.stamp) && t.shown.forced == forced && !t.saving.any()
	if t.stamp.Mode == 0 || current && began.Before(t.shown.again) {
		return nil
	}
	changes, newest := t.passedOver(forced)
	const patience = 10
	t.shown.again = time.Now().Add(patience * (time.Since(began) - 5*time.Millisecond))
	at, err := safefs.Stat(t.Root, "."+path)
	if err != nil {
		return err
	}
	unchanged := same(t.shown.stamp, t.stamp) && maps.EqualFunc(changes, t.shown.changes, index.Versions.Equal)
	t.shown.stamp, t.shown.forced = t.stamp, forced
	if at.MountRoot && unchanged || !at.MountRoot && len(changes) == 0 {
		t.shown.changes = changes
		return nil
	}
	all, modified := maps.Clone(changes), t.written()
	if newest >= t.stamp.Mtim.Sec {
		modified = t.postdate(all, newest)
	}
	t.shown.changes = changes
	return t.Show(path, fileop.Content{Data: t.host.With(all).Bytes(), Modified: modified})
}

// passedOver returns the entries in which the view differs, and the latest time that one of them claims to have seen.
func (t *tree) passedOver(forced bool) (changes map[string]index.Versions, newest int64) {
	changes = map[string]index.Versions{}
	mark := func(e index.Entry, flags gitdir.IndexFlags, overwritable bool) {
		// Git overwrites such a file only if it looks just as it did. It is then told that it has.
		if file := t.file(e.Name); overwritable && file.Mode != 0 {
			e, newest = e.Seeing(file), max(newest, file.Mtim.Sec)
		}
		e.Flags |= flags
		changes[e.Name], t.marked[strings.Clone(e.Name)] = index.Versions{e}, true
	}
	for name, own := range t.private {
		changes[name] = own.Versions
		e, ok := own.Only()
		switch kind, guarded := t.guard(name, own.Versions); {
		case !ok || !guarded && t.Plan().Unprotects(t.root+"/"+name) || e.Flags&gitdir.SkipWorkTree != 0:
		case kind >= mounts.Hide:
			mark(e, gitdir.Unwatched, false)
		case t.isApart(e):
			// With the other flag, "git stash pop" would move the file out of its way.
			mark(e, gitdir.AssumeUnchanged, true)
		}
	}
	for name, kind := range t.guarded {
		e, ok := t.host.Find(name).Only()
		if _, private := t.private[name]; private || !ok || e.Mode()&unix.S_IFDIR != 0 || e.Flags&(gitdir.SkipWorkTree|gitdir.IntentToAdd) != 0 {
			continue
		}
		// It takes both flags, since a sparse checkout clears one for each file that is there.
		if kind >= mounts.Hide || t.isEdited(e) {
			mark(e, gitdir.Unwatched, forced && kind < mounts.Hide)
		}
	}
	return changes, newest
}

// isEdited says whether a file differs from the host's entry in a way that git in the unit did not bring about.
func (t *tree) isEdited(e index.Entry) bool {
	file := t.file(e.Name)
	if left := t.followed[t.root+"/"+e.Name]; left != nil && same(*left, file) {
		return !t.isClean(e, file) && t.isKept(e.Name)
	}
	return !t.isClean(e, file)
}

// isApart says whether git must not compare a file with the unit's own entry. After "git reset" it may, as on the host.
func (t *tree) isApart(own index.Entry) bool {
	e, tracked := t.host.Find(own.Name).Only()
	return t.isKept(own.Name) || tracked && t.isEdited(e)
}

// isKept also holds from when git makes a patch of the changes: it could take that off the file, but never apply it again.
func (t *tree) isKept(name string) bool {
	path := t.root + "/" + name
	if t.saving.any() {
		t.kept[path] = true
	}
	return t.kept[path]
}

// postdate returns a time for the view that is after a file's, since git reads each file that is as new
// as its index. It first does for the other files what git does when it writes an index anew.
func (t *tree) postdate(changes map[string]index.Versions, newest int64) time.Time {
	const tick = 20 * time.Millisecond
	if wait := time.Until(time.Unix(newest+1, 0)); wait > 0 {
		select {
		case <-time.After(min(wait, time.Second) + tick):
		case <-t.ctx.Done():
		}
	}
	now := time.Now().Add(-tick / 2)
	for _, e := range t.host.Entries {
		if _, changed := changes[e.Name]; changed || e.Stage != 0 || e.Modified().Unix() < t.stamp.Mtim.Sec {
			continue
		}
		if !t.holds(e, t.file(e.Name)) {
			changes[e.Name] = index.Versions{e.Seeing(unix.Stat_t{})}
		}
	}
	return now
}

package secrets

import (
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

// The user goes on working during a run. Their files are looked at when the unit has something to say, and not
// watched: that needs no descriptor, which is slow to close, and a value cannot get out ahead of the news of it.
const (
	// restPerFile spaces the looks, each of which takes about a twentieth of that.
	restPerFile = 20 * time.Microsecond
	// walkShare is how many times its own length a walk of the workspace waits for the next.
	walkShare = 100
	// walkPatience is how long output waits for a walk.
	walkPatience = 50 * time.Millisecond
	// clockTick exceeds the step of the clock that stamps files.
	clockTick = 20 * time.Millisecond
	// writeTime is how long after the unit's opening of a file its content still counts as the unit's.
	writeTime = 2 * time.Second
)

// stamp tells the versions of a file apart.
type stamp struct {
	inode         uint64
	size, changed int64
	// recent says that another change could get the same time.
	recent bool
}

func stampOf(path string) stamp {
	var stat unix.Stat_t
	if unix.Lstat(path, &stat) != nil {
		return stamp{}
	}
	return stamp{stat.Ino, stat.Size, stat.Ctim.Nano(), time.Since(time.Unix(stat.Ctim.Unix())).Abs() < clockTick}
}

func (s stamp) outdated(path string) bool { return s.recent || s != stampOf(path) }

// watched is what is looked at again.
type watched struct {
	files []*file
	// dirs are the workspace, and those that have such files.
	dirs               map[string]stamp
	nextLook, nextWalk time.Time
	walking            bool

	// writes has the time of the unit's last change to each such file.
	writes   map[string]time.Time
	writesMu sync.Mutex
}

func (b *Bundle) watch(f *file) {
	b.watched.files = append(b.watched.files, f)
	dir := filepath.Dir(f.path)
	if _, known := b.watched.dirs[dir]; !known && f.role != gitConfig && safefs.Within(b.workspace, dir) {
		b.watched.dirs[dir] = stamp{}
	}
}

// Wrote notes that the unit has changed a file of the host's.
func (b *Bundle) Wrote(path string) {
	const maxWrites = 10_000
	if !credential.MayHold(filepath.Base(path)) {
		return
	}
	w := &b.watched
	w.writesMu.Lock()
	defer w.writesMu.Unlock()
	if len(w.writes) == maxWrites {
		clear(w.writes)
	}
	w.writes[path] = time.Now()
}

// unitWrote is true only once for each change, so that it cannot stand for the user's next one.
func (b *Bundle) unitWrote(f *file) bool {
	w := &b.watched
	w.writesMu.Lock()
	defer w.writesMu.Unlock()
	wrote := time.Unix(0, f.stamp.changed).Before(w.writes[f.path].Add(writeTime))
	if f.stamp.size > 0 {
		delete(w.writes, f.path)
	}
	return wrote
}

// Current returns the set for what the unit says now. Besides a look, it may take a walk of the workspace.
func (b *Bundle) Current() *redact.Set {
	b.Look()
	if walked := b.startWalk(); walked != nil {
		select {
		case <-walked:
		case <-time.After(walkPatience):
		}
	}
	return b.Set.Load()
}

// Look takes in what has changed in the files that may hold credentials, and the new ones beside them.
func (b *Bundle) Look() {
	b.mu.Lock()
	defer b.mu.Unlock()
	w := &b.watched
	if time.Now().Before(w.nextLook) {
		return
	}
	work := len(w.files) + len(w.dirs)
	for _, f := range w.files {
		if f.stamp.outdated(f.path) {
			_ = b.read(f) // What is gone has no new values.
		}
	}
	var fresh []*file
	for dir, last := range w.dirs {
		if !last.outdated(dir) {
			continue
		}
		const bytesPerEntry = 256
		w.dirs[dir] = stampOf(dir)
		work += int(w.dirs[dir].size / bytesPerEntry)
		for _, path := range namedIn(dir) {
			fresh = append(fresh, &file{path: path})
		}
	}
	b.add(fresh)
	w.nextLook = time.Now().Add(time.Duration(work) * restPerFile)
}

// add searches more files during the run. It needs mu.
func (b *Bundle) add(files []*file) {
	// These fail only for hidden files and declared secrets, which were there at the start.
	_ = b.search(files)
	_ = b.compile()
}

// startWalk looks for new files in all of the workspace, if that is due.
func (b *Bundle) startWalk() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.watched.walking || time.Now().Before(b.watched.nextWalk) {
		return nil
	}
	b.watched.walking = true
	done := make(chan struct{})
	go func() {
		defer close(done)
		began := time.Now()
		fresh := namedBelow(b.workspace)
		next := time.Now().Add(walkShare * time.Since(began))
		b.mu.Lock()
		defer b.mu.Unlock()
		b.add(fresh)
		b.watched.walking, b.watched.nextWalk = false, next
	}()
	return done
}

// namedBelow lists the files of a tree that may hold credentials.
func namedBelow(top string) (files []*file) {
	// What cannot be read here cannot be read by a unit either.
	_, _ = safefs.Walk(top, func(_ int, dir string, entry safefs.Entry) bool {
		if entry.Type == unix.DT_REG && credential.MayHold(entry.Name) {
			files = append(files, &file{path: safefs.Join(dir, entry.Name)})
		}
		return entry.Type == unix.DT_DIR && !pattern.Skipped(entry.Name)
	})
	return files
}

// InWorkspace returns the set for the credentials that a run with no rules would find there.
func InWorkspace(dir string) *redact.Set {
	b := newBundle(&policy.Policy{Workspace: dir}, Places{User: gitdir.User{LookupEnv: os.LookupEnv}}, func(string) {})
	b.add(namedBelow(dir))
	return b.Set.Load()
}

// Mount searches a mount that the unit is about to be given.
func (b *Bundle) Mount(source string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add(mounted(source, b.user.Home))
}

package history

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// traces tells who put each name into the logs of refs, and holds the other files in which the unit has named commits.
type traces struct {
	// logged says of each name in a log whether the unit was the first to put it in one, and stashed the same of the stash.
	logged, stashed map[string]bool
	// logs holds how far each log that the unit has touched was read, and stacks the tables of each such stack.
	logs   map[string]stamp
	stacks map[string][]RefFile
	// named holds the IDs in each other file, as the unit left it.
	named map[string][]string
}

func newTraces() traces {
	return traces{map[string]bool{}, map[string]bool{}, map[string]stamp{}, map[string][]RefFile{}, map[string][]string{}}
}

func (t *traces) namesOf(log string) map[string]bool {
	if strings.EqualFold(log, stashLog) {
		return t.stashed
	}
	return t.logged
}

// note takes in entries. Those from before the run say nothing of whose their commits are.
func (t *RefWatch) note(entries []logEntry, byUnit, fromBefore bool) {
	for _, entry := range entries {
		names := t.namesOf(entry.log)
		for _, name := range entry.names() {
			if _, known := names[name]; known {
				continue
			}
			name = strings.Clone(name) // It is part of the whole log.
			names[name] = byUnit
			if IsID(name) && !fromBefore {
				t.steps = append(t.steps, step{name, byUnit})
			}
		}
	}
}

// readLog notes what a log has gained since it was last read.
func (t *RefWatch) readLog(log string, byUnit bool) {
	was, known := t.logs[log]
	t.logs[log] = stamp{}
	file, err := t.common.Read(log)
	if err != nil {
		return
	}
	defer file.Close()
	info, _ := safefs.StatEntry(int(file.Fd()), "") // Without it, the whole is read.
	if size, _ := file.Seek(0, io.SeekEnd); info.Inode != was.inode || size < was.size {
		was.size = 0
	}
	data, _ := safefs.ReadAll(io.NewSectionReader(file, was.size, maxRefBytes+1), maxRefBytes) // The last reading reports it.
	t.logs[log] = stamp{inode: info.Inode, size: was.size + int64(len(data))}
	// The start knows the stash's entries, so all others are of this run.
	t.note(parseLog(log, data), byUnit, !known && log != stashLog)
}

// readTables is readLog for a stack.
func (t *RefWatch) readTables(s scope, tables []RefFile, byUnit bool) {
	if s.kind != refStack || t.start == nil {
		return
	}
	before, known := t.stacks[s.name]
	if !known {
		before = t.start.Files
		if dir, _ := splitWorktree(t.start.head()); s.name != "" && s.name != dir {
			before = tables
		}
		t.note(t.entriesOf(s.name, before), false, true)
	}
	t.stacks[s.name] = tables
	added := slices.DeleteFunc(slices.Clone(tables), func(table RefFile) bool { return slices.ContainsFunc(before, table.equal) })
	t.note(t.entriesOf(s.name, added), byUnit, false)
}

func (t *RefWatch) entriesOf(dir string, tables []RefFile) []logEntry {
	if len(tables) == 0 {
		return nil
	}
	entries, _ := tableLogs(tables, dir, t.start.IDSize()) // The last reading reports it.
	return entries
}

// noteTrace takes in a log or another file that the unit has written.
func (t *RefWatch) noteTrace(s scope, file string) {
	if s.kind == refLog {
		t.readLog(file, true)
	} else if ids := t.idsIn(file); len(ids) > 0 {
		t.named[file] = ids
	} else {
		delete(t.named, file)
	}
}

// pending are the files of a git directory that name commits and are no refs, and the directories of such files.
var pending = []string{"shallow", "rebase-merge", "rebase-apply", "sequencer", "lost-found", "packed-refs", "packed-refs.new"}

// idsIn returns the commits that git would take a file for, if it were asked for one by that name.
func (t *RefWatch) idsIn(name string) (ids []string) {
	const maxLine = 128
	_, rest := splitWorktree(name)
	if top, _, _ := strings.Cut(rest, "/"); slices.Contains(pending, top) {
		return nil
	}
	file, err := t.common.Read(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	limit := int64(maxLine)
	if strings.EqualFold(rest, "FETCH_HEAD") {
		limit = maxRefBytes
	}
	data, _ := io.ReadAll(io.LimitReader(file, limit)) // Git cannot read it either.
	if target, ok := symbolic(looseValue(data)); ok {
		return []string{target}
	}
	for line := range strings.Lines(string(data)) {
		// Git takes the first line for FETCH_HEAD, and merges all that are not marked otherwise.
		if id := looseValue([]byte(line[:min(len(line), maxLine)])); IsID(id) && (ids == nil || !strings.Contains(line, "\tnot-for-merge\t")) {
			ids = append(ids, id)
		} else if ids == nil {
			break
		}
	}
	return ids
}

// filesIn lists the regular files below a directory, but for those below the directories that skip names.
func (t *RefWatch) filesIn(dir string, skip ...string) (files []string) {
	_ = fs.WalkDir(t.common, dir, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir() && name != dir && slices.Contains(skip, strings.TrimPrefix(name, dir+"/")):
			return fs.SkipDir
		case entry.Type().IsRegular():
			files = append(files, name)
		}
		return nil //nolint:nilerr // git cannot read it either
	})
	return files
}

// ownDirs hold nothing that git takes for a ref, or are read on their own.
var ownDirs = []string{"objects", "refs", "logs", "reftable", "modules", "worktrees", "lfs/objects", "annex", "rr-cache"}

// Arrived notes the files in a directory that the unit has renamed into the repository.
func (t *RefWatch) Arrived(dir string) error {
	if _, rest := splitWorktree(dir); t.start == nil || t.whole || strings.HasPrefix(rest, "modules/") {
		return nil
	}
	for _, file := range t.filesIn(dir) {
		if err := t.Change(FileChange{File: file}, func() error { return nil }); err != nil {
			return err
		}
	}
	return nil
}

// allLogs lists the logs that git reads in the work tree that was there at the start.
func (t *RefWatch) allLogs() []string {
	if t.start == nil {
		return nil
	}
	logs := t.filesIn("logs")
	if dir, _ := splitWorktree(t.start.head()); dir != "" {
		logs = append(slices.DeleteFunc(logs, func(log string) bool { return log == "logs/HEAD" }), t.filesIn(dir+"logs")...)
	}
	return logs
}

// changedSince says whether a file has changed since Hold.
func (t *RefWatch) changedSince(file string) bool {
	st, err := t.common.Stat(file)
	return err == nil && st.Ctim.Nano() > t.since.Nano()
}

// left returns what the unit has put in logs and in other files than those of the refs that are
// compared, and is still there. Only the first work tree of a repository gets it.
func (t *RefWatch) left(r *Repo) (leads []lead) {
	if t == nil || t.start != r || t.gone() {
		return nil
	}
	own, _ := splitWorktree(r.head())
	if t.whole {
		t.findUnseen(own)
	}
	for _, log := range slices.Sorted(maps.Keys(t.logs)) {
		if !t.whole {
			t.readLog(log, false)
		}
		data, err := readFile(t.common, log, maxRefBytes)
		if err != nil && !safefs.Gone(err) && !errors.Is(err, unix.EISDIR) {
			leads = append(leads, lead{name: log, err: err})
		}
		leads = append(leads, t.unitsOf(parseLog(log, data))...)
	}
	for dir := range t.stacks {
		_, tables := t.values(scope{refStack, dir}, t.common)
		t.readTables(scope{refStack, dir}, tables, t.whole)
		entries, complete := tableLogs(tables, dir, r.IDSize())
		if !complete {
			leads = append(leads, lead{name: dir + tableList, err: errors.New("its logs are malformed")})
		}
		leads = append(leads, t.unitsOf(entries)...)
	}
	for _, file := range slices.Sorted(maps.Keys(t.named)) {
		if ids := t.named[file]; slices.Equal(ids, t.idsIn(file)) {
			leads = append(leads, lead{name: file, ids: ids, kind: byFile})
		}
	}
	// These are the refs of other work trees, and ORIG_HEAD and the like in a reftable.
	for _, ref := range slices.Sorted(maps.Keys(t.byUnit)) {
		if id := t.last[ref]; IsID(id) && !t.byHost[ref] && !strings.HasPrefix(ref, "refs/") && ref != r.head() && (!t.whole || own == "") {
			leads = append(leads, lead{name: ref, ids: []string{id}, kind: byFile})
		}
	}
	return leads
}

// findUnseen takes all that has changed since Hold for the unit's.
func (t *RefWatch) findUnseen(own string) {
	clear(t.logs)
	for _, log := range t.allLogs() {
		if t.changedSince(log) {
			t.logs[log] = stamp{}
		}
	}
	if t.reftable {
		t.readTables(scope{refStack, ""}, nil, true)
		t.readTables(scope{refStack, own}, nil, true)
	}
	for _, file := range t.filesIn(cmp.Or(path.Clean(own), "."), ownDirs...) {
		if s, isLock := t.scopeOf(file); s.kind == otherFile && !isLock && t.changedSince(file) {
			t.noteTrace(s, file)
		}
	}
}

// unitsOf returns, for each log, the names in it that nobody else is known to have put there.
func (t *RefWatch) unitsOf(entries []logEntry) (leads []lead) {
	seen := map[[2]string]bool{}
	for _, entry := range slices.Backward(entries) {
		for _, name := range entry.names() {
			byUnit, known := t.namesOf(entry.log)[name]
			if known && !byUnit || seen[[2]string{entry.log, name}] {
				continue
			}
			seen[[2]string{entry.log, name}] = true
			if len(leads) == 0 || leads[len(leads)-1].name != entry.log {
				leads = append(leads, lead{name: entry.log, kind: byLog})
			}
			l := &leads[len(leads)-1]
			if l.ids = append(l.ids, name); strings.EqualFold(entry.log, stashLog) {
				l.kind = byStash
			}
		}
	}
	return leads
}

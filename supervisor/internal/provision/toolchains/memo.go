package toolchains

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// maxRemembered bounds a memo, which then starts anew.
const maxRemembered = 2000

// memo keeps facts from one start to the next, so that a start reads only the files that have changed.
// It is only a cache, and no other build of the supervisor relies on it.
type memo struct {
	dir     state.Dir
	stored  *stored
	changed bool
}

type stored struct {
	Build   string
	Entries map[string]entry
}

type entry struct {
	facts
	Stamp string
}

func (m *memo) path() string { return m.dir.Path("cache", "programs.json") }

func (m *memo) entries() map[string]entry {
	if m.stored == nil {
		m.stored = new(stored)
		content, _ := os.ReadFile(m.path()) // There is none at first.
		build := stamp("/proc/self/exe")
		if json.Unmarshal(content, m.stored) != nil || m.stored.Build != build || m.stored.Entries == nil || len(m.stored.Entries) > maxRemembered {
			*m.stored = stored{build, map[string]entry{}}
		}
	}
	return m.stored.Entries
}

// recall returns what read gave when the files had that stamp. The stamp is taken before they are read.
func (m *memo) recall(key, stamp string, read func() facts) facts {
	if known := m.entries()[key]; known.Stamp == stamp {
		return known.facts
	}
	f := read()
	m.entries()[key], m.changed = entry{f, stamp}, true
	return f
}

func (m *memo) ofFile(path string) facts {
	return m.recall(path, stamp(path), func() facts { return readProgram(path) })
}

func (m *memo) linksOut(dir, top string) []string {
	return m.recall(dir+" in "+top, stamp(dir)+stamp("/etc/alternatives"), func() facts { return readLinks(dir, top) }).LinksOut
}

func (m *memo) save() {
	if !m.changed {
		return
	}
	if content, err := json.Marshal(m.stored); err == nil && os.MkdirAll(filepath.Dir(m.path()), 0o700) == nil {
		_ = safefs.WriteCache(m.path(), content, 0o600) // The next start reads the files again.
	}
}

// stamp changes whenever a file does.
func stamp(path string) string {
	var info unix.Stat_t
	_ = unix.Stat(path, &info) // Being absent is a state too.
	return fmt.Sprintf("%x.%x.%x", info.Ino, info.Size, info.Ctim.Nano())
}

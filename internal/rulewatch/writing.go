package rulewatch

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"agent-supervisor/internal/safefs"
)

// The pauses between looks at the files that the unit may be writing.
const (
	firstPause = 2 * time.Millisecond
	lastPause  = time.Second
)

// awaitClose has files settled once nobody is writing them, so that what the user writes later is the user's.
func (w *Watch) awaitClose(paths []string) {
	if len(paths) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, path := range paths {
		w.writing[path] = true
	}
	w.pause = firstPause
	if w.timer == nil {
		w.timer = time.AfterFunc(w.pause, w.settleClosed)
	} else {
		w.timer.Reset(w.pause)
	}
}

func (w *Watch) settleClosed() {
	w.changing.Lock()
	defer w.changing.Unlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	for path := range w.writing {
		if isClosed(path) && w.settle(path) == nil {
			delete(w.writing, path)
		}
	}
	if len(w.writing) > 0 {
		w.pause = min(2*w.pause, lastPause)
		w.timer.Reset(w.pause)
	}
}

func (w *Watch) settle(path string) error {
	if filepath.Base(path) == dotenvName {
		w.settleDotenv(path)
		return nil
	}
	return w.store.End(w.unit, []string{path})
}

// isClosed says whether the unit can change a file only by a call that the watch will see.
func isClosed(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
	if err != nil {
		return os.IsNotExist(err)
	}
	defer file.Close()
	info, err := safefs.StatEntry(int(file.Fd()), "")
	return err == nil && info.Links == 1 && !safefs.OpenForWriting(file)
}

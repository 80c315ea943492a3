// Package loss decides, at the end of a run, whether the unit destroyed work that was there
// before it and that git cannot bring back.
//
// It compares the files as they were with the disk. Git runs only in scratch repositories, and only
// once something looks lost. A command's name is the unit's own word, so it can excuse a change, but
// undo keeps the old content either way.
package loss

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
)

// patience bounds the whole search.
const patience = 10 * time.Minute

// Options describes a run that has ended.
type Options struct {
	// Before is rooted at "/": the host's files with the unit's changes taken back. It must be exact for
	// git directories (apart from objects/), .git files and .gitignore files.
	Before fs.ReadDirFS
	// Ignore is made from Before.
	Ignore *ignore.Matcher
	// Roots are the host directories that the unit could write.
	Roots []string
	// Scratch is a directory of ours.
	Scratch string
	User    gitdir.User
	// Command returns the command that last changed a file of a git directory, or nil.
	Command func(path string) []string
	// Ran lists the commands that changed any git directory.
	Ran [][]string
}

// File is a file or link outside git directories that the unit did not make, and deleted or changed the content of.
type File struct {
	// Path is absolute, as it was.
	Path string
	// Now is where it is now, or "" if it is gone.
	Now  string
	Size int64
	// Modified is in nanoseconds.
	Modified int64
	// Mode includes the type.
	Mode uint32
	// Open gives the old content, or a link's text. It may be called until Events returns.
	Open    func() (io.ReadCloser, error)
	Command []string
}

// Object is a loose object or a file of a pack that the unit removed, with the path of our copy.
type Object struct{ Path, Kept string }

// Judge collects a unit's changes. It is not safe for concurrent use.
type Judge struct {
	ctx    context.Context
	cancel context.CancelFunc
	o      Options
	// disk is "/" as it is now. It follows no link, and waits on no FIFO.
	disk *safefs.Dir
	// present finds the repositories that the unit made.
	present *ignore.Matcher
	repos   map[string]*repository
	trees   map[string]*workTree
	// opened lists the repositories whose stores were opened last.
	opened []*repository

	suspects spool[suspect]
	added    spool[newFile]
	// sizes has the size of each suspect.
	sizes  map[blobSize]bool
	report report
	// err is the first failure. From then on nothing counts as lost that git may have.
	err error
}

// New returns a judge, whose Events must be called.
func New(ctx context.Context, o Options) *Judge {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the search took over %v", patience))
	j := &Judge{ctx: ctx, cancel: cancel, o: o, repos: map[string]*repository{}, trees: map[string]*workTree{}, sizes: map[blobSize]bool{}}
	j.disk, j.err = safefs.OpenDir("/")
	j.present = ignore.New(j.disk, o.User)
	j.present.Roots = o.Roots
	j.suspects = spool[suspect]{dir: o.Scratch, limit: maxSuspects, leaving: j.hash}
	j.added = spool[newFile]{dir: o.Scratch, limit: maxAdded}
	return j
}

func (j *Judge) fail(err error) {
	if j.err == nil && err != nil {
		j.err = cmp.Or(context.Cause(j.ctx), err)
	}
}

// Events returns what was destroyed, and cleans up. With an error, it still returns what it found.
func (j *Judge) Events() ([]audit.Event, error) {
	defer j.cancel()
	if j.disk == nil {
		return nil, j.err
	}
	j.judgeFiles()
	if len(j.sizes) > 0 {
		j.fail(j.ctx.Err())
	}
	for _, common := range slices.Sorted(maps.Keys(j.repos)) {
		j.judgeRepository(j.repos[common])
	}
	err := errors.Join(j.err, j.suspects.close(), j.added.close(), j.disk.Close())
	for _, r := range j.repos {
		err = errors.Join(err, r.closeStore(), os.RemoveAll(r.kept))
	}
	return j.report.events(), err
}

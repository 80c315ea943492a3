package loss

import (
	"bufio"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
)

const (
	// maxPlaces bounds the branches and stashes in which a change is looked for.
	maxPlaces = 24
	// maxStores bounds the gits that run at once.
	maxStores = 8
)

// borrowed lists the object directories that a repository has now.
func (j *Judge) borrowed(r *repository) []string {
	objects, err := j.disk.Sub(r.common[1:] + "/objects")
	if err != nil {
		return nil
	}
	defer objects.Close()
	return append([]string{r.common + "/objects"}, gitdir.Repo{Common: r.common}.Alternates()...)
}

func (j *Judge) openStore(r *repository, borrowed []string, own string) (*history.Store, error) {
	return history.OpenStore(j.ctx, j.o.Scratch, j.o.Roots, history.Sources{Borrowed: borrowed, Own: own, SHA256: r.idSize == sha256.Size})
}

// store has the repository's objects, and those that the unit removed from it.
func (j *Judge) store(r *repository) (*history.Store, error) {
	if r.store != nil || r.storeErr != nil {
		return r.store, r.storeErr
	}
	if len(j.opened) == maxStores {
		j.fail(j.opened[0].closeStore())
		j.opened = j.opened[1:]
	}
	j.opened = append(j.opened, r)
	r.store, r.storeErr = j.openStore(r, j.borrowed(r), r.kept)
	return r.store, r.storeErr
}

func (r *repository) closeStore() error {
	store := r.store
	if store == nil {
		return nil
	}
	r.store = nil
	return store.Close()
}

// lookup returns the blob that a commit has at a path, or "".
func (j *Judge) lookup(r *repository, commit, name string) string {
	store, err := j.store(r)
	if err != nil {
		j.fail(err)
		return ""
	}
	id, err := store.Lookup(commit, name)
	if !history.IsMissing(err) {
		j.fail(err)
	}
	return id
}

// places returns the present commits that are likeliest to hold a change: what is checked out, what moved, stashes, and other branches.
func (j *Judge) places(r *repository) []string {
	now := r.now()
	if r.places != nil || len(now.Refs) == 0 {
		return r.places
	}
	ids := slices.Sorted(maps.Values(now.Heads))
	ids = append(ids, without(tips(now, "refs/heads/"), tips(r.before(), "refs/heads/"))...)
	for _, name := range []string{"heads/main", "heads/master", "remotes/origin/main", "remotes/origin/master"} {
		ids = append(ids, now.Refs["refs/"+name])
	}
	for _, id := range slices.Backward(now.Stashes[max(len(now.Stashes)-maxPlaces/4, 0):]) {
		ids = append(ids, id)
		if parents := j.parents(r, id); len(parents) > stashUntracked {
			ids = append(ids, parents[stashUntracked])
		}
	}
	for _, id := range slices.Concat(ids, tips(now, "refs/heads/"), tips(now, "refs/remotes/")) {
		if id != "" && len(r.places) < maxPlaces && !slices.Contains(r.places, id) {
			r.places = append(r.places, id)
		}
	}
	return r.places
}

func (j *Judge) parents(r *repository, id string) []string {
	store, err := j.store(r)
	var commits []history.Commit
	if err == nil {
		commits, err = store.Commits(id)
	}
	j.fail(err)
	if len(commits) == 0 {
		return nil
	}
	return commits[0].Parents
}

// gains are the blobs that the present refs and stashes reach, and the starting ones did not.
type gains struct {
	blobs map[blob]bool
	sizes map[int64]bool
	// paths are where the unit's own commits have them.
	paths map[string]bool
}

func (j *Judge) gained(r *repository) *gains {
	if r.gained != nil {
		return r.gained
	}
	g := &gains{map[blob]bool{}, map[int64]bool{}, map[string]bool{}}
	r.gained = g
	old := tips(r.before(), "")
	revisions := without(tips(r.now(), ""), old)
	if len(revisions) == 0 {
		return g
	}
	for _, id := range old {
		revisions = append(revisions, "^"+id)
	}
	store, err := j.store(r)
	if err == nil {
		err = store.SetShallow(subtree{j.disk, r.common}.read("shallow", maxText))
	}
	if err != nil {
		j.fail(err)
		return g
	}
	own := j.ran("commit", "stash") || !j.ran("fetch", "pull")
	describe := store.Git().Command(j.ctx, "cat-file", "--buffer", "--batch-check=%(objecttype) %(objectname) %(objectsize) %(rest)")
	j.fail(eachLine(func(line string) bool {
		if words := strings.SplitN(line, " ", 4); len(words) == 4 && words[0] == "blob" {
			size, _ := strconv.ParseInt(words[2], 10, 64) // git prints a number
			g.blobs[parseBlob(words[1])], g.sizes[size], g.paths[words[3]] = true, true, own
		}
		return true
	}, j.listObjects(store, revisions), describe))
	return g
}

// listObjects prepares a git that prints what some revisions reach. A partial clone lacks some of it.
func (j *Judge) listObjects(store *history.Store, revisions []string) *exec.Cmd {
	list := store.Git().Command(j.ctx, "rev-list", "--objects", "--missing=allow-any", "--ignore-missing", "--stdin")
	list.Stdin = strings.NewReader(strings.Join(revisions, "\n") + "\n")
	return list
}

// eachLine runs a pipeline of gits, and shows its output to visit until that returns false.
func eachLine(visit func(line string) bool, pipeline ...*exec.Cmd) error {
	var output *io.PipeReader
	var running sync.WaitGroup
	errs := make([]error, len(pipeline))
	for i, cmd := range pipeline {
		input := output
		if input != nil {
			cmd.Stdin = input
		}
		var writer *io.PipeWriter
		output, writer = io.Pipe()
		cmd.Stdout = writer
		running.Go(func() {
			errs[i] = command.Run(cmd)
			writer.Close()
			if input != nil {
				input.Close()
			}
		})
	}
	lines := bufio.NewScanner(output)
	more := true
	for more && lines.Scan() {
		more = visit(lines.Text())
	}
	output.Close()
	running.Wait()
	if !more {
		return nil
	}
	return errors.Join(append(errs, lines.Err())...)
}

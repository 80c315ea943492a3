package loss

import (
	"bufio"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
)

// maxPlaces bounds the branches and stashes in which a change is looked for.
const maxPlaces = 24

// repository is one common directory. Its refs and objects are read when first needed.
type repository struct {
	common      string
	idSize      int
	hasRemote   bool
	before, now func() history.Snapshot

	// changed says that the unit changed its refs or an index.
	changed bool
	// kept is a directory of links to the objects that the unit removed, or "".
	kept string
	// onlyPastNeeds says that no present ref or index needs any of those.
	onlyPastNeeds bool
	// putBack says that objects were lost, by the command numbered remover.
	putBack bool
	remover int

	store    *history.Store
	storeErr error
	gained   *gains
	places   []string
}

func (j *Judge) repository(common string) *repository {
	if r := j.repos[common]; r != nil {
		return r
	}
	config := subtree{j.o.Before, common}.read("config", maxText)
	if config == nil {
		config = subtree{j.disk, common}.read("config", maxText)
	}
	var settings gitdir.Settings
	settings, _ = gitdir.ParseConfig(string(config)) // git cannot use a broken one either
	snapshot := func(root fs.FS) func() history.Snapshot {
		return sync.OnceValue(func() history.Snapshot {
			// "git refs migrate" changes the format, so each side is asked for its own.
			reftable := subtree{root, common}.read("reftable/tables.list", maxText) != nil && strings.Contains(string(subtree{root, common}.read("config", maxText)), "reftable")
			return history.ReadSnapshot(func(name string) fs.FS { return subtree{root, path.Join(common, name)} }, reftable)
		})
	}
	r := &repository{common: common, idSize: sha1.Size, before: snapshot(j.o.Before), now: snapshot(j.disk)}
	r.hasRemote = slices.ContainsFunc(settings, func(s gitdir.Setting) bool { return s.Name() == "remote.url" })
	if settings.Get("extensions.objectformat") == "sha256" {
		r.idSize = sha256.Size
	}
	j.repos[common] = r
	return r
}

// Repository notes a common directory in which the unit changed refs, logs, HEAD or an index. It may be
// gone, or the unit's own. A repository that the unit moved is no loss if both of its paths are noted.
func (j *Judge) Repository(common string) error {
	if j.disk == nil {
		return j.err
	}
	j.repository(common).changed = true
	_, err := command.InScratch(j.o.Scratch, j.o.Roots)
	return err
}

// ObjectsLost notes that objects which a command had removed were put back.
func (j *Judge) ObjectsLost(common string, count int, argv []string) {
	if j.disk == nil || count == 0 {
		return
	}
	r := j.repository(common)
	// Git prunes what an amend or a popped stash left behind. If that was work, its ref tells.
	if !r.onlyPastNeeds || command.Of(argv) == "" {
		r.putBack, r.remover = true, j.report.number(argv)
	}
}

func (j *Judge) judgeRepository(r *repository) {
	if !r.changed && !r.putBack || !r.before().Usable || j.derived(r) {
		return
	}
	if !r.now().Usable {
		if !j.expendable(r) {
			j.report.add(loss{rule: audit.LostRepository, command: j.commandFor(r.common, "HEAD", "refs", tableList, "."), path: r.common, count: 1})
		}
		return
	}
	if r.putBack {
		j.report.add(loss{rule: audit.LostRepository, command: r.remover, path: r.common, count: 1, putBack: true})
	}
	j.judgeStashes(r)
	j.judgeCommits(r)
	for _, top := range j.workTrees(r) {
		if t := j.workTree(j.o.Ignore.Dir(top)); t != nil && t.repo == r && t.top == top {
			j.judgeIndex(t)
		}
	}
}

// workTrees returns the tops of those that a repository has now.
func (j *Judge) workTrees(r *repository) []string {
	tops := slices.Sorted(maps.Values(gitdir.WorkTrees(r.common)))
	if top := (gitdir.Repo{Dir: r.common, Common: r.common}).WorkTree(); top != "" {
		tops = append(tops, top)
	}
	return tops
}

// derived says whether a repository lies among things that tools fetch or build.
func (j *Judge) derived(r *repository) bool {
	top, _, _ := strings.Cut(r.common+"/", "/.git/")
	return j.o.Ignore.Dir(top).Ignored
}

// expendable says whether a repository that is gone had nothing of its own. The one that the unit was given always has.
func (j *Judge) expendable(r *repository) bool {
	before := r.before()
	for _, other := range j.repos {
		if other.changed && !other.before().Usable && other.now().Usable && j.reaches(other, tips(other.now(), ""), tips(before, "")) {
			return true
		}
	}
	given := slices.ContainsFunc(j.o.Roots, func(root string) bool { return safefs.Within(strings.TrimSuffix(r.common, "/.git"), root) })
	if given || len(before.Stashes) > 0 {
		return false
	}
	own := slices.Concat(tips(before, "refs/heads/"), tips(before, "HEAD"), tips(before, "worktrees/"))
	fetched := tips(before, "refs/remotes/")
	if r.hasRemote {
		fetched = append(fetched, tips(before, "refs/tags/")...)
	}
	return j.reaches(r, fetched, own)
}

// reaches says whether all of some commits are known to be in the history of keepers.
func (j *Judge) reaches(r *repository, keepers, ids []string) bool {
	ids = without(ids, keepers)
	if len(ids) == 0 {
		return true
	}
	store, err := j.store(r)
	if err != nil {
		j.fail(err)
		return false
	}
	found, errFound := store.Commits(ids...)
	beyond, errBeyond := store.Exclusive(ids, keepers, maxCommits)
	j.fail(errors.Join(errFound, errBeyond))
	return errBeyond == nil && len(found) == len(ids) && len(beyond) == 0
}

func without(ids, others []string) []string {
	others = slices.Sorted(slices.Values(others))
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		_, found := slices.BinarySearch(others, id)
		return found
	})
}

// tips returns the IDs of the refs with a prefix. Those of "" include the stashes.
func tips(s history.Snapshot, prefix string) (ids []string) {
	if prefix == "" {
		ids = slices.Clone(s.Stashes)
	}
	for name, id := range s.Refs {
		if strings.HasPrefix(name, prefix) {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

const tableList = "reftable/tables.list"

// commandFor numbers the command that changed the first of some files of a git directory that any did.
func (j *Judge) commandFor(dir string, names ...string) int {
	for _, name := range names {
		if j.o.Command == nil {
			break
		}
		if argv := j.o.Command(path.Join(dir, name)); argv != nil {
			return j.report.number(argv)
		}
	}
	return j.report.number(nil)
}

// ran says whether the unit ran one of some git subcommands.
func (j *Judge) ran(subcommands ...string) bool {
	return slices.ContainsFunc(j.o.Ran, func(argv []string) bool { return slices.Contains(subcommands, command.Of(argv)) })
}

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
	if r.store == nil && r.storeErr == nil {
		r.store, r.storeErr = j.openStore(r, j.borrowed(r), r.kept)
	}
	return r.store, r.storeErr
}

func (r *repository) close() (err error) {
	if r.store != nil {
		err = r.store.Close()
	}
	return errors.Join(err, os.RemoveAll(r.kept))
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

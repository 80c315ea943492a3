package loss

import (
	"cmp"
	"crypto/sha1"
	"crypto/sha256"
	"errors"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
)

const tableList = "reftable/tables.list"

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
	settings := readSettings(j.o.Before, common)
	if settings == nil {
		settings = readSettings(j.disk, common)
	}
	snapshot := func(root fs.FS) func() history.Snapshot {
		return sync.OnceValue(func() history.Snapshot {
			// "git refs migrate" changes the format, so each side is asked for its own.
			reftable := readSettings(root, common).Get("extensions.refstorage") == "reftable"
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

func readSettings(root fs.FS, common string) gitdir.Settings {
	settings, _ := gitdir.ParseConfig(string(subtree{root, common}.read("config", maxText))) // git cannot use a broken one either
	return settings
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
	j.fail(r.closeStore()) // it does not show what has come back
	// Git prunes what an amend or a popped stash left behind. If that was work, its ref tells.
	if !r.onlyPastNeeds || command.Of(argv) == "" {
		r.putBack, r.remover = true, j.report.number(argv)
	}
}

func (j *Judge) judgeRepository(r *repository) {
	if !r.changed && !r.putBack || !r.before().Usable || j.derived(r) {
		return
	}
	j.fail(cmp.Or(r.before().Err, r.now().Err))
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

package loss

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

var objectFile = text.Regexp(`^([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[^/]+\.(pack|idx))$`)

// Needed says whether a repository now lacks one of the removed objects that a starting or present ref, stash
// or index needs. Call it once for a repository. In doubt, and with an error, the answer is yes.
func (j *Judge) Needed(common string, removed []Object) (bool, error) {
	if j.disk == nil {
		return true, j.err
	}
	r := j.repository(common)
	if len(removed) == 0 || j.derived(r) || !r.before().Usable && !r.now().Usable {
		return false, nil
	}
	if err := j.linkKept(r, removed); err != nil {
		return true, err
	}
	if !r.now().Usable && j.expendable(r) {
		return false, nil
	}
	missing, err := j.missing(r)
	if err != nil || len(missing) == 0 {
		return err != nil, err
	}
	if needed, err := j.needs(r, j.disk, r.now(), missing); needed {
		return true, err
	}
	needed, err := j.needs(r, j.o.Before, r.before(), missing)
	r.onlyPastNeeds = r.now().Usable
	return needed, err
}

// linkKept makes an object directory of the kept files.
func (j *Judge) linkKept(r *repository, removed []Object) (err error) {
	if r.kept, err = os.MkdirTemp(j.o.Scratch, "kept"); err != nil {
		return err
	}
	link := func(target, name string) error {
		if err := os.MkdirAll(path.Dir(r.kept+"/"+name), 0o700); err != nil {
			return err
		}
		if err := os.Symlink(target, r.kept+"/"+name); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	}
	var halves []string
	for _, object := range removed {
		name, inside := safefs.Rel(r.common+"/objects", object.Path)
		if info, err := os.Lstat(object.Kept); err != nil || !info.Mode().IsRegular() || !inside || !objectFile().MatchString(name) {
			continue
		}
		if err := link(object.Kept, name); err != nil {
			return err
		}
		if extension := path.Ext(name); extension != "" {
			stem := strings.TrimSuffix(name, extension)
			halves = append(halves, stem+".pack", stem+".idx")
		}
	}
	// A pack is read with its index, and the unit may have left one of the two.
	for _, name := range halves {
		if f := j.onDisk(r.common + "/objects/" + name); f.isRegular() {
			err = errors.Join(err, link(f.Path, name))
		}
	}
	return err
}

// missing returns the removed objects of which the repository has no other copy.
func (j *Judge) missing(r *repository) (map[blob]bool, error) {
	kept, err := j.openStore(r, nil, r.kept)
	if err != nil {
		return nil, err
	}
	defer kept.Close()
	left, err := j.openStore(r, j.borrowed(r), "")
	if err != nil {
		return nil, err
	}
	defer left.Close()
	list := kept.Git().Command(j.ctx, "cat-file", "--buffer", "--batch-check=%(objectname)", "--batch-all-objects")
	find := left.Git().Command(j.ctx, "cat-file", "--buffer", "--batch-check=%(objectname)")
	missing := map[blob]bool{}
	return missing, eachLine(func(line string) bool {
		if id, ok := strings.CutSuffix(line, " missing"); ok {
			missing[parseBlob(id)] = true
		}
		return true
	}, list, find)
}

// needs says whether the refs or the indexes of a repository, as root shows it, lead to a missing object.
func (j *Judge) needs(r *repository, root fs.FS, refs history.Snapshot, missing map[blob]bool) (bool, error) {
	for head := range refs.Heads {
		dir := subtree{root, path.Join(r.common, path.Dir(head))}
		files, _ := dir.ReadDir(".") // it may be gone
		for _, file := range files {
			if file.Name() != "index" && !strings.HasPrefix(file.Name(), "sharedindex.") {
				continue
			}
			for entry, err := range gitdir.IndexEntries(dir.read(file.Name(), gitdir.MaxIndex), r.idSize) {
				if err == nil && missing[blobOf(entry.ID)] {
					return true, nil
				}
			}
		}
	}
	ids := tips(refs, "")
	found := slices.ContainsFunc(ids, func(id string) bool { return missing[parseBlob(id)] })
	if found || len(ids) == 0 {
		return found, nil
	}
	store, err := j.store(r)
	if err == nil {
		err = store.SetShallow(subtree{root, r.common}.read("shallow", maxText))
	}
	if err == nil {
		err = eachLine(func(line string) bool {
			id, _, _ := strings.Cut(line, " ")
			found = missing[parseBlob(id)]
			return !found
		}, j.listObjects(store, ids))
	}
	return found || err != nil, err
}

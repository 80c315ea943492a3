package history

import (
	"cmp"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
)

// Tip is where a ref points. ID is empty if the ref was deleted.
type Tip struct {
	Ref safefs.Name `json:"ref"`
	ID  string      `json:"id,omitempty"`
}

// Work is what happened to a repository's refs during a run.
type Work struct {
	// Moved is sorted by name, but for HEAD, which comes last.
	Moved []Tip
	// Made lists the commits that the unit wrote, oldest first, once Check has run.
	Made []audit.Activity

	repo   *Repo
	view   View
	files  []RefFile
	before refValues
	after  refValues
	host   refValues
	// others is for otherWorkTrees.
	others map[string]string
	// staged says that the unit's writes did not reach the repository.
	staged bool
}

// Compare finds the refs that differ in view.
func (r *Repo) Compare(view View) *Work {
	w := &Work{repo: r, view: view}
	files := r.readRefFiles(view)
	w.files = files
	if slices.EqualFunc(r.Files, files, RefFile.equal) {
		return w
	}
	w.parse()
	after := w.after
	note := func(name string) {
		id := after.resolve(name)
		if counts := strings.HasPrefix(name, "refs/") || id == unreadable && name != "HEAD"; counts && id != w.before.resolve(name) {
			w.Moved = append(w.Moved, Tip{safefs.Name(name), id})
		}
	}
	for name := range after {
		note(name)
	}
	for name := range w.before {
		if _, still := after[name]; !still {
			note(name)
		}
	}
	slices.SortFunc(w.Moved, func(a, b Tip) int { return cmp.Compare(a.Ref, b.Ref) })
	// HEAD on a branch moves with it, and the branch says so.
	id := after.resolve("HEAD")
	if !strings.HasPrefix(after["HEAD"], "ref: refs/") && (after["HEAD"] != w.before["HEAD"] || id != w.before.resolve("HEAD")) {
		w.Moved = append(w.Moved, Tip{"HEAD", id})
	}
	if t := r.watch; t != nil {
		if r.GitDir == r.CommonDir {
			t.look(after)
		} else {
			t.look(t.refs())
		}
		t.saw(r.head(), after["HEAD"], t.whole)
		// The host may have built on the unit's commits, which must still be checked.
		w.Moved = slices.DeleteFunc(w.Moved, func(tip Tip) bool {
			return !w.movedByUnit(string(tip.Ref)) && (tip.ID != unreadable || len(t.byUnit) == 0)
		})
	}
	return w
}

// parse reads the refs of before and after the run, which most runs have no need of.
func (w *Work) parse() {
	if w.before == nil {
		w.before, w.after = w.repo.refsAtStart(), w.repo.parseRefs(w.files)
	}
}

// movedByUnit says whether the unit may have moved a ref that differs from how it was.
func (w *Work) movedByUnit(ref string) bool {
	if ref == "HEAD" {
		ref = w.repo.head()
	}
	return !w.repo.watch.sees() || w.repo.watch.byUnit[ref]
}

// ExceptHost is for a view whose writes did not reach the repository: whatever
// is there now is the host's work, and not the unit's.
func (w *Work) ExceptHost() (err error) {
	w.staged = true
	if len(w.Moved) == 0 {
		return nil
	}
	if w.host, err = w.repo.refsOnHost(); err != nil {
		return err
	}
	w.Moved = slices.DeleteFunc(w.Moved, func(tip Tip) bool { return w.host.resolve(string(tip.Ref)) == tip.ID })
	return nil
}

// Names lists the moved refs. Those of a nested repository follow its
// directory and a colon.
func (w *Work) Names() []string {
	var names []string
	for _, tip := range w.Moved {
		names = append(names, w.repo.Label(string(tip.Ref)))
	}
	return names
}

// Label names one of the repository's refs for the operator.
func (r *Repo) Label(ref string) string {
	if r.Tree == "." || strings.HasPrefix(string(r.Tree)+"/", "../") {
		return ref
	}
	return string(r.Tree) + ":" + ref
}

// ids returns, without repeats, the IDs of HEAD and of the refs with a prefix.
func (refs refValues) ids(prefix string) []string {
	var ids []string
	for name, value := range refs {
		if IsID(value) && (name == "HEAD" || strings.HasPrefix(name, prefix)) {
			ids = append(ids, value)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

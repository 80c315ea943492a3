package mounts

import (
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/spelling"
)

// Loose says whether a path of the unit lies in a mount on which several names may reach one
// file, and returns the outermost such. The plan knows a file there by the name that its directory lists.
func (p *Plan) Loose(path string) (top string, loose bool) {
	for _, top := range p.index.loose {
		if safefs.Within(top, path) {
			return top, true
		}
	}
	return "", false
}

// HasLoose says whether there is any such mount.
func (p *Plan) HasLoose() bool { return len(p.index.loose) > 0 }

// Aliased says whether the unit is shown a file system on which a name can lead past a mount. Only a broker can hide a file there.
func (l *Layout) Aliased() bool {
	return slices.ContainsFunc(l.view.mounts, func(w *mount) bool { return w.form.Has(spelling.Aliased) })
}

// Aliased says whether the file at the path may have names that lead past a mount on it.
func (at Place) Aliased() bool { return at.form().Has(spelling.Aliased) }

// Caseless says whether rules are compared with the path in any case.
func (at Place) Caseless() bool { return at.form().Has(spelling.Caseless) }

// form is that of the names in the directory.
func (at Place) form() spelling.Form {
	if at.mount == nil {
		return spelling.Exact
	}
	return at.mount.Form
}

// reachesAny says whether a path of the workspace may be another name for one that passes a test.
func (p *Plan) reachesAny(path string, test func(path string) bool) bool {
	if _, loose := p.Loose(path); !loose {
		return false
	}
	reach, err := p.index.lister.Find(p.facts.Workspace, path)
	return err != nil || test(reach.Listed) || test(reach.Bare)
}

func (x *index) key(path string) string {
	key, _ := x.spell(path)
	return key
}

// spell gives each name of a path the form of the mount that it is looked up in. It also returns the form at the path.
func (x *index) spell(path string) (key string, form spelling.Form) {
	if len(x.loose) == 0 {
		return path, spelling.Exact
	}
	key = "/"
	for name := range strings.FieldsFuncSeq(path, isSlash) {
		key = safefs.Join(key, form.Spell(name))
		if n := x.nodes[key]; n != nil && n.mount != nil {
			form = n.mount.Form
		}
	}
	return key, form
}

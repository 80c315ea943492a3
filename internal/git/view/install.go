package view

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
)

// maxNotes bounds what the unit is told about one index.
const maxNotes = 10

// install is one index of the unit's while it is judged.
type install struct {
	*tree
	argv []string
	// private is what the tree's will be.
	private map[string]staged
	notes   []string
}

// judge returns the index that the host is to have.
func (in *install) judge(theirs *index.File) (*index.File, error) {
	host := in.host
	names, err := theirs.Since(host)
	if err != nil {
		return nil, err
	}
	if dirs := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasSuffix(name, "/") }); len(dirs) > 0 {
		if err := in.expand(dirs, &host, &theirs); err != nil {
			return nil, err
		}
		if names, err = theirs.Since(host); err != nil {
			return nil, err
		}
	}
	changes := map[string]index.Versions{}
	for _, name := range names {
		have, want := host.Find(name), theirs.Find(name)
		if kind, guarded := in.guard(name, want); guarded || in.marked[name] {
			changes[name] = in.choose(name, kind, have, want)
		}
	}
	if len(in.private) > 0 {
		if repo, err := in.open(); err == nil {
			in.head = repo.Head()
		}
	}
	// "git checkout -m" would bring back a conflict of the unit's making.
	if slices.ContainsFunc(theirs.Conflicted(), in.isGuarded) && !slices.Equal(theirs.Conflicted(), host.Conflicted()) {
		theirs = theirs.WithoutConflicted()
	}
	return theirs.With(changes), nil
}

func (t *tree) isGuarded(name string) bool {
	_, guarded := t.guard(name, nil)
	return guarded
}

// expand lists the files of some directories that the indexes of a sparse checkout hold as one entry.
func (in *install) expand(dirs []string, indexes ...**index.File) error {
	return in.read(func(_ string, v *history.Voucher) error {
		for _, f := range indexes {
			changes := map[string]index.Versions{}
			for _, dir := range dirs {
				e, ok := (*f).Find(dir).Only()
				if !ok {
					continue
				}
				changes[dir] = nil
				err := v.Files(dir, history.NewVersion(e.Mode(), e.ID()), func(name string, file history.Version) {
					entry := index.NewEntry(name, file.Mode, file.RawID())
					entry.Flags = gitdir.SkipWorkTree
					changes[name] = index.Versions{entry}
				})
				if err != nil {
					return err
				}
			}
			*f = (*f).With(changes)
		}
		return nil
	})
}

// choose returns the host's next entries for a guarded path, and notes what only the unit is to see.
func (in *install) choose(name string, kind mounts.Kind, have, want index.Versions) index.Versions {
	hidden, file := kind >= mounts.Hide, in.file(name)
	e, single := want.Only()
	earlier, wasPrivate := in.tree.private[name]
	switch {
	case want.Stages(have) && (hidden || !single):
		return have
	case want.Stages(have):
		return index.Versions{in.refreshed(have[0], e, file)}
	case hidden && single && !want.Stages(earlier.Versions) && (e.Holds(nil) || command.Of(in.argv) == "add"):
		in.tell("supervisor: %s is hidden, and was not added", name)
		if wasPrivate {
			in.private[name] = earlier
		}
		return have
	case len(have) == 0 && in.isTemporary(name):
		in.tell("supervisor: %s is a temporary file at a protected name, and was not added", name)
		return have
	case !hidden && len(want) == 0 && file.Mode == 0:
		return nil
	case !hidden && single && (in.holds(e, file) || e.Flags&gitdir.IntentToAdd != 0 && len(have) == 0 && file.Mode != 0):
		e.Flags &^= gitdir.Unwatched
		if e.Flags == 0 {
			e = e.Seeing(file)
		}
		if len(have) == 1 {
			e.Flags |= have[0].Flags & gitdir.Unwatched
		}
		return index.Versions{e}
	case wasPrivate && want.Stages(earlier.Versions):
		in.private[name] = earlier
		return have
	}
	own := staged{command: command.Of(in.argv)}
	for _, e := range want {
		e = e.Seeing(unix.Stat_t{})
		e.Name, e.Flags = strings.Clone(name), in.flags(e, file)
		own.Versions = append(own.Versions, e)
	}
	in.private[strings.Clone(name)] = own
	return have
}

// flags keeps git from looking only for a file that a sparse checkout leaves out.
func (in *install) flags(e index.Entry, file unix.Stat_t) gitdir.IndexFlags {
	if file.Mode == 0 && e.Flags&gitdir.Unwatched == gitdir.SkipWorkTree && !in.marked[e.Name] {
		return e.Flags
	}
	return e.Flags &^ gitdir.Unwatched
}

// refreshed takes what git has learnt of a file whose entry stays, as far as that is true.
func (in *install) refreshed(have, want index.Entry, file unix.Stat_t) index.Entry {
	if !in.holds(have, file) {
		have.Flags |= in.flags(want, file)
		return have
	}
	have.Flags &= want.Flags
	if have.Flags == 0 {
		return have.Seeing(file)
	}
	return have
}

func (in *install) tell(format, name string) {
	if len(in.notes) < maxNotes {
		in.notes = append(in.notes, fmt.Sprintf(format, text.Line(name)))
	}
}

// privateNames are in order.
func (t *tree) privateNames() []string { return slices.Sorted(maps.Keys(t.private)) }

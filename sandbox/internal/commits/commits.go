// Package commits tells which commits a unit makes, from the files that it puts in place.
//
// Git and its libraries write a new object to a draft, and then rename or link that to its ID. The
// broker sees that call in every mode, and in every repository. Nothing that a commit says of
// itself counts, and no ref does, since the host and other units move those too.
package commits

import (
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/history"
)

// makers are git's commands that write only new commits. Others, such as those behind
// fetch, clone and gc, write the very same files for commits that someone else made.
var makers = []string{
	"am", "cherry-pick", "commit", "commit-tree", "hash-object", "history", "merge", "notes", "rebase", "replace", "replay", "revert", "stash",
}

// maxRemoved bounds the memory of a Witness.
const maxRemoved = 1 << 18

// Witness watches one unit. It is safe for concurrent use.
type Witness struct {
	// Users lists the user's git directories. To write a commit that one of them has is to copy it.
	Users func() []string

	mu sync.Mutex
	// removed holds the start of the name of each loose object that the unit has taken away.
	removed map[objectKey]bool
}

type objectKey [16]byte

func keyOf(name string) objectKey { return objectKey([]byte(name)) }

// Removes comes before the unit removes or renames a file, so that it cannot take a commit away and write it again as its own.
func (w *Witness) Removes(name string) {
	if _, ok := looseName(name); !ok {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.removed == nil {
		w.removed = map[objectKey]bool{}
	}
	if len(w.removed) < maxRemoved {
		w.removed[keyOf(name)] = true
	}
}

func (w *Witness) wasRemoved(id string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.removed[keyOf(id[2:])]
}

// Made returns the commits that the unit has made, if this rename or link puts any in place.
func (w *Witness) Made(c *fileop.Change) []string {
	var ids []string
	if like, ok := packName(c.Name); ok && command.Of(c.Caller.Argv()) == "fast-import" && isImporting(c.Caller) {
		ids = read(c.From, like, inPack)
	} else if like, ok := looseName(c.Name); ok && isDraft(c) && isMaking(c.Caller) {
		ids = read(c.From, like, inLoose)
		ids = slices.DeleteFunc(ids, func(id string) bool { return !strings.HasSuffix(id, c.Name) })
	}
	if len(ids) == 0 {
		return nil
	}
	return slices.DeleteFunc(lacking(w.Users(), ids), w.wasRemoved)
}

// looseName recognises an ID without its first two digits, and returns one of the same length.
func looseName(name string) (like string, ok bool) {
	if len(name) != 38 && len(name) != 62 {
		return "", false
	}
	return "00" + name, history.IsID("00" + name)
}

// packName recognises the name of a pack, and returns the ID in it.
func packName(name string) (id string, ok bool) {
	name, isPack := strings.CutSuffix(name, ".pack")
	id, isGits := strings.CutPrefix(name, "pack-")
	return id, isPack && isGits && history.IsID(id)
}

// isDraft tells the making of an object from the work of mv, cp or rsync, whose source is already named for it. Dulwich's draft is a lock.
func isDraft(c *fileop.Change) bool {
	return !strings.Contains(c.From.Name, c.Name) || c.From.Name == c.Name+".lock"
}

func isMaking(caller fileop.Caller) bool {
	argv := caller.Argv()
	switch subcommand := command.Of(argv); subcommand {
	case "":
		// Jujutsu and the libraries keep what they fetch in packs.
		return len(argv) > 0
	case "unpack-objects":
		return isImporting(caller)
	default:
		return slices.Contains(makers, subcommand)
	}
}

// isImporting says whether the caller is, or works for, a "git fast-import" that is no part of a fetch.
func isImporting(caller fileop.Caller) bool {
	process := caller.Process()
	if process == nil {
		return false
	}
	chain := []string{command.Of(process.Argv)}
	for _, parent := range process.Parents {
		chain = append(chain, command.Of(parent.Argv))
	}
	return slices.Contains(chain, "fast-import") && !slices.Contains(chain, "fetch") && !slices.Contains(chain, "clone")
}

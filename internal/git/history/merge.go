package history

import (
	"cmp"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// diffAlgorithms are options of merge-file. Git's merges use the second, which older versions of that command lack.
var diffAlgorithms = [][]string{nil, {"--diff-algorithm=histogram"}}

// choose is a three-way merge of something that has no parts.
func choose[T comparable](base, ours, theirs T) (merged T, clean bool) {
	if base == ours {
		return theirs, true
	}
	return ours, base == theirs || ours == theirs
}

func (e entry) isFile() bool { return e.mode&unix.S_IFMT == unix.S_IFREG }

// merge makes a three-way merge of a path's versions. A failure to read or to run stays in r.failed.
func (r *reader) merge(base, ours, theirs entry, options []string) (merged entry, clean bool) {
	if merged, clean = choose(base, ours, theirs); clean || !base.isFile() || !ours.isFile() || !theirs.isFile() {
		return merged, clean
	}
	if merged.mode, clean = choose(base.mode, ours.mode, theirs.mode); !clean {
		return merged, false
	}
	if merged.id, clean = choose(base.id, ours.id, theirs.id); clean {
		return merged, true
	}
	var err error
	for name, version := range map[string]entry{"ours": ours, "base": base, "theirs": theirs} {
		text, ok := r.text(version)
		if !ok {
			return merged, false
		}
		err = errors.Join(err, r.write(name, text))
	}
	var text string
	if err == nil {
		text, err = r.git.Output(r.ctx, slices.Concat([]string{"merge-file", "--stdout"}, options, []string{"ours", "base", "theirs"})...)
	}
	if exit := (*exec.ExitError)(nil); err != nil && (!errors.As(err, &exit) || !exit.Exited()) {
		r.failed = cmp.Or(r.failed, err)
	}
	merged = blob(merged.mode, ours.id, []byte(text))
	r.texts[merged.id] = text // The next head of an octopus is merged with it.
	return merged, err == nil && r.failed == nil
}

// text returns a file's content, unless it is missing or false. Any other failure stays in r.failed.
func (r *reader) text(file entry) (text string, ok bool) {
	const maxTexts = 256
	if text, ok = r.texts[file.id]; ok {
		return text, true
	}
	kind, text, err := r.read(file.id)
	if len(r.texts) > maxTexts {
		clear(r.texts)
	}
	if ok = err == nil && kind == "blob"; ok && len(text) < maxObject/maxTexts {
		r.texts[file.id] = text
	}
	return text, ok
}

// gives says whether a change from base to theirs, made to ours, gives a result with no conflict.
func (r *reader) gives(base, ours, theirs, result entry) bool {
	if merged, clean := choose(base, ours, theirs); clean {
		return merged == result
	}
	if !base.isFile() || !ours.isFile() || !theirs.isFile() || !result.isFile() {
		return false
	}
	// Most candidates are told apart with no process: a merge has only its sides' lines, and all that they added.
	const inBase, inOurs, inTheirs, inResult = 1, 2, 4, 8
	lines := map[string]int{}
	for i, version := range []entry{base, ours, theirs, result} {
		text, ok := r.text(version)
		if !ok {
			return false
		}
		for line := range strings.Lines(text) {
			lines[line] |= 1 << i
		}
	}
	for _, in := range lines {
		inSide := in&(inOurs|inTheirs) != 0
		if in&inResult != 0 && !inSide || inSide && in&(inBase|inResult) == 0 {
			return false
		}
	}
	return slices.ContainsFunc(diffAlgorithms, func(options []string) bool {
		merged, clean := r.merge(base, ours, theirs, options)
		return clean && merged == result
	})
}

// mergesAcrossRename says whether a result is what git makes of a path to or from which one commit has
// renamed a file that the other has changed. The file must be one of the host's under both names.
func (r *reader) mergesAcrossRename(base, ours, theirs *commit, name string, result entry, isHosts func(name string) bool) bool {
	at := func(c *commit, name string) entry {
		version, _ := r.lookup(c, name) // One that cannot be read merges with nothing.
		return version
	}
	found := errors.New("found")
	for _, pair := range [][2]*commit{{ours, theirs}, {theirs, ours}} {
		renamer, editor := pair[0], pair[1]
		tried := 0
		err := r.differences("", base.root(), renamer.root(), func(other string) error {
			from, to := other, name
			if result == (entry{}) {
				from, to = name, other
			}
			original, edited, moved := at(base, from), at(editor, from), at(renamer, to)
			if !original.isFile() || !edited.isFile() || !moved.isFile() || at(renamer, from) != (entry{}) || at(base, to) != (entry{}) || at(editor, to) != (entry{}) || !isHosts(other) {
				return nil
			}
			if merged, clean := r.merge(original, edited, moved, nil); clean && (result == entry{} || merged == result) {
				return found
			}
			if tried++; tried == maxSquashed {
				return errEnough
			}
			return nil
		})
		if errors.Is(err, found) {
			return true
		}
	}
	return false
}

// String is the form in which a record stores a version.
func (e entry) String() string { return fmt.Sprintf("%o:%s", e.mode, e.id) }

func parseEntry(stored string) (e entry) {
	_, _ = fmt.Sscanf(stored, "%o:%s", &e.mode, &e.id) // An absent one has no ID.
	return e
}

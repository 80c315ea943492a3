package history

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// anyMerge tries the options of merge-file with which git may have merged a path.
// Git's merges use the histogram, which older versions of that command lack.
func (r *reader) anyMerge(name string, works func(options []string) bool) bool {
	const histogram = "--diff-algorithm=histogram"
	if works(nil) || works([]string{histogram}) {
		return true
	}
	return r.mergesByUnion(name) && (works([]string{"--union"}) || works([]string{"--union", histogram}))
}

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
	if err != nil {
		r.failed = cmp.Or(r.failed, err)
		return merged, false
	}
	text, err := r.output(r.git, slices.Concat([]string{"merge-file", "--stdout"}, options, []string{"ours", "base", "theirs"})...)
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

// gives says whether a change from base to theirs, made to ours at a path, gives a result with no conflict.
func (r *reader) gives(name string, base, ours, theirs, result entry) bool {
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
	return r.anyMerge(name, func(options []string) bool {
		merged, clean := r.merge(base, ours, theirs, options)
		return clean && merged == result
	})
}

// String is the form in which a record stores a version.
func (e entry) String() string { return fmt.Sprintf("%o:%s", e.mode, e.id) }

func parseEntry(stored string) (e entry) {
	_, _ = fmt.Sscanf(stored, "%o:%s", &e.mode, &e.id) // An absent one has no ID.
	return e
}

// Package imports finds the files that an agent's instruction files pull in
// with @path. They steer the agent just as the instruction files do.
package imports

import (
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	maxHops     = 5       // as far as the agents follow imports
	maxFileSize = 4 << 20 // Claude Code loads no larger file
	maxImports  = 1024
	maxNameSize = 255
)

// Agent returns the agent that expands the imports of a file with this name, or "".
func Agent(file string) string {
	for _, a := range agents.All() {
		if slices.Contains(a.Importers, filepath.Base(file)) {
			return a.Name
		}
	}
	return ""
}

// manifests are imported for the facts in them, and package managers must be able to write them.
var manifests = []string{"package.json", "pyproject.toml", "Cargo.toml", "go.mod", "composer.json", "Gemfile"}

// Import is a path that a file names. It need not exist: whatever appeared there would be loaded.
type Import struct {
	Path string // absolute
	From string
	Line int
}

// Of returns what an instruction file imports, directly or through other imports.
func Of(file, home string) ([]Import, error) { return In(nil, file, home) }

// In is Of for one view of the files.
func In(view *held.View, file, home string) ([]Import, error) {
	var all []Import
	seen := map[string]bool{file: true}
	for hop, files := 0, []string{file}; hop < maxHops; hop++ {
		var next []string
		for _, from := range files {
			for line, word := range mentions(read(view, from)) {
				path, ok := locate(word, filepath.Dir(from), home)
				if !ok || seen[path] {
					continue
				}
				seen[path] = true
				if len(seen) > maxImports {
					return nil, fmt.Errorf("%s:%d: more than the limit of %d imports with @; put the words that are no imports in backticks", from, line, maxImports)
				}
				if info, err := os.Stat(path); err == nil && info.IsDir() || slices.Contains(manifests, filepath.Base(path)) {
					continue
				}
				all = append(all, Import{path, from, line})
				if mayRead(path, filepath.Dir(file)) {
					next = append(next, path)
				}
			}
		}
		files = next
	}
	return all, nil
}

// mayRead keeps a clone from turning the words of the user's other files into
// rules, which a unit gets to see.
func mayRead(path, top string) bool {
	resolved := safefs.Trace(path).Path
	return safefs.Within(top, resolved) || filepath.Ext(resolved) == ".md"
}

// read returns nothing for a file that the agent could not load either.
func read(view *held.View, path string) string {
	if version, known := view.File(path); known {
		return string(text.Decode(version.Content))
	}
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 { // as the files of /proc are
		return ""
	}
	content, _ := safefs.ReadFile(path, maxFileSize)
	return string(text.Decode(content))
}

func locate(word, dir, home string) (string, bool) {
	word, _, _ = strings.Cut(word, "#")
	if rest, ok := strings.CutPrefix(word, "~/"); ok {
		word, dir = rest, home
	} else if filepath.IsAbs(word) {
		dir = "/"
	}
	tooLong := func(name string) bool { return len(name) > maxNameSize }
	if dir == "" || strings.ContainsRune(word, 0) || len(word) > 4*maxNameSize || slices.ContainsFunc(strings.Split(word, "/"), tooLong) {
		return "", false
	}
	// Punctuation after a name belongs to the sentence, unless it is in the file's name.
	if _, err := os.Lstat(filepath.Join(dir, word)); err != nil {
		word = strings.TrimRight(word, `.,;:!?)]*_"'`)
	}
	return filepath.Join(dir, word), word != ""
}

// mentions yields each word of a Markdown text that starts with @, without the
// @, and its line. Code is left out.
func mentions(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number, fence := 0, ""
		for line := range strings.Lines(text) {
			number++
			trimmed := strings.TrimSpace(line)
			switch mark := fenceOf(trimmed); {
			case fence != "":
				if mark == trimmed && strings.HasPrefix(mark, fence) {
					fence = ""
				}
			case mark != "":
				fence = mark
			case strings.Contains(line, "@"):
				// A backslash keeps a space in a name.
				for word := range strings.FieldsSeq(strings.ReplaceAll(withoutCode(line), `\ `, "\x00")) {
					name, ok := strings.CutPrefix(strings.TrimLeft(word, "*_>"), "@")
					if ok && !yield(number, strings.ReplaceAll(name, "\x00", " ")) {
						return
					}
				}
			}
		}
	}
}

// fenceOf returns the run of backticks or tildes with which a line opens or closes a block of code.
func fenceOf(line string) string {
	if !strings.HasPrefix(line, "```") && !strings.HasPrefix(line, "~~~") {
		return ""
	}
	rest := strings.TrimLeft(line, line[:1])
	if line[0] == '`' && strings.Contains(rest, "`") {
		return ""
	}
	return line[:len(line)-len(rest)]
}

// withoutCode blanks what lies between pairs of backticks.
func withoutCode(line string) string {
	parts := strings.Split(line, "`")
	for i := 1; i < len(parts)-1; i += 2 {
		parts[i] = ""
	}
	return strings.Join(parts, " ")
}

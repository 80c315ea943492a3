package ignore

import (
	"path"
	"slices"
	"strings"
)

// AttributesFile is the name of a project's files of attributes.
const AttributesFile = ".gitattributes"

// AttributeFiles lists those that can bear on a file. All are named from the top of the work tree.
func AttributeFiles(name string) (files []string) {
	for dir := name; dir != "."; {
		dir = path.Dir(dir)
		files = append(files, path.Join(dir, AttributesFile))
	}
	return files
}

// Attribute returns what a .gitattributes says of one attribute for a file, which is named from that
// file's directory. The answer is only good for comparing, and is empty if it says nothing.
func Attribute(content, attribute string) func(name string) string {
	if !strings.Contains(content, attribute) {
		return func(string) string { return "" }
	}
	type setting struct {
		// files is nil for a line that may bear on any: a macro, or one whose pattern is quoted.
		files *ruleFile
		words string
	}
	lines := strings.Split(strings.TrimPrefix(content, "\ufeff"), "\n")
	names := map[string]bool{attribute: true}
	for _, line := range lines {
		if words := fields(line); len(words) > 0 && strings.HasPrefix(words[0], macro) && strings.Contains(line, attribute) {
			names[words[0][len(macro):]] = true
		}
	}
	var settings []setting
	for _, line := range lines {
		words := fields(line)
		if len(words) == 0 || words[0][0] == '#' {
			continue
		}
		pattern := words[0]
		words = slices.DeleteFunc(words[1:], func(word string) bool {
			name, _, _ := strings.Cut(strings.TrimLeft(word, "-!"), "=")
			return !names[name]
		})
		switch {
		case len(words) == 0:
		case pattern[0] == '"' || strings.HasPrefix(pattern, macro):
			settings = append(settings, setting{nil, line})
		default:
			settings = append(settings, setting{&ruleFile{rules: []rule{parseRule(pattern)}}, strings.Join(words, " ")})
		}
	}
	return func(name string) string {
		var said []string
		for _, s := range settings {
			if s.files == nil || s.files.excludes("/"+name, path.Base(name), false) {
				said = append(said, s.words)
			}
		}
		return strings.Join(slices.Compact(said), "\n")
	}
}

const macro = "[attr]"

// fields splits at the blanks that git knows.
func fields(line string) []string {
	return strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\r' })
}

package policy

import (
	"encoding/json"
	"iter"
	"slices"
	"strconv"
	"strings"
)

// A snippet is a value on one line, for a file of either spelling. Its keys stand
// between keyMarks, which are quotes in JSON and nothing in YAML. No quoted value holds one.
const keyMark = "\x00"

func asYAML(snippet string) string { return strings.ReplaceAll(snippet, keyMark, "") }

func asJSON(snippet string) string { return strings.ReplaceAll(snippet, keyMark, `"`) }

func member(key, snippet string) string { return keyMark + key + keyMark + ": " + snippet }

func quoted(s string) string {
	b, _ := json.Marshal(s) // a string cannot fail
	return string(b)
}

// addition is a new entry for the list under some keys, which need not exist yet.
type addition struct {
	keys  []string
	entry string // a snippet
	// whole says that the entry is the value itself, in place of any single value there.
	whole bool
}

// below is the snippet that holds just the entry, under the keys from depth on.
func (a addition) below(depth int) string {
	if depth == len(a.keys) && a.whole {
		return a.entry
	}
	if depth == len(a.keys) {
		return "[" + a.entry + "]"
	}
	return "{" + member(a.keys[depth], a.below(depth+1)) + "}"
}

// maxTries bounds the search for the bracket that closes a list or a mapping.
const maxTries = 256

// apply inserts the addition into the text of a file. YAML has too many styles
// to be sure of the place, so each likely one is tried until the text parses to
// just what was meant.
func (a addition) apply(path, content string) (string, error) {
	root, err := parseTree(path, []byte(content))
	if err != nil {
		return "", err
	}
	more, err := parseTree(path, []byte(asJSON(a.below(0))))
	if err != nil {
		return "", err
	}
	want := joined(root, more).canonical()
	if want == root.canonical() {
		return content, nil
	}
	n, line, depth := root, 1, 0
	for ; depth < len(a.keys); depth++ {
		i := n.index(a.keys[depth])
		if i < 0 {
			break
		}
		n, line = n.pairs[i].value, n.pairs[i].key.at.Line
	}
	tries := 0
	for edited := range a.attempts(content, n, line, depth) {
		if got, err := parseTree(path, []byte(edited)); err == nil && got.canonical() == want {
			return edited, nil
		}
		if tries++; tries == maxTries {
			break
		}
	}
	return "", Origin{Source: path, Line: line}.errorf("cannot add to %s without changing more, as happens with an anchor; add %s by hand", strings.Join(a.keys, "."), asYAML(a.entry))
}

// attempts yields the ways to extend n, which lies at a depth of the keys and has its key on a line.
func (a addition) attempts(content string, n *node, line, depth int) iter.Seq[string] {
	spell := asYAML
	if strings.HasPrefix(strings.TrimLeft(content, "\uFEFF \t\r\n"), "{") {
		spell = asJSON
	}
	lines := strings.SplitAfter(content, "\n")
	start := len(strings.Join(lines[:min(line, len(lines))-1], ""))
	if n.kind == nothing {
		return inPlaceOfNothing(content, start, spell(a.below(depth)))
	}
	if n.kind == scalar {
		return inPlaceOfWord(content, start, n.text, strings.Trim(a.entry, `"`))
	}
	entry, dash, bracket := spell(a.entry), "- ", byte(']')
	if n.kind == mapping {
		entry, dash, bracket = spell(member(a.keys[depth], a.below(depth+1))), "", '}'
	}
	return func(yield func(string) bool) {
		if n.at.Line > line && n.at.Line <= len(lines) && !yield(afterBlock(lines, n.at.Line-1, dash, entry)) {
			return
		}
		for i := start; i < len(content); i++ {
			if content[i] != bracket {
				continue
			}
			before := strings.TrimRight(content[:i], " \t\r\n")
			comma := ", "
			if strings.HasSuffix(before, ",") {
				comma = " "
			} else if len(n.items)+len(n.pairs) == 0 {
				comma = ""
			}
			// The second is for a comment before the bracket.
			if !yield(before+comma+entry+content[len(before):]) || !yield(content[:i]+comma+entry+content[i:]) || !yield(content[:i]+entry+content[i:]) {
				return
			}
		}
	}
}

// inPlaceOfNothing puts a value after each colon from start on.
func inPlaceOfNothing(content string, start int, value string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := start; i < len(content); i++ {
			if content[i] != ':' {
				continue
			}
			rest := content[i+1:]
			for _, null := range []string{"null", "~"} {
				if after, ok := strings.CutPrefix(strings.TrimLeft(rest, " "), null); ok {
					rest = after
				}
			}
			if !yield(content[:i+1] + " " + value + rest) {
				return
			}
		}
	}
}

// inPlaceOfWord replaces each appearance of a word from start on, one at a time.
func inPlaceOfWord(content string, start int, old, word string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := start; i < len(content); i++ {
			if rest, ok := strings.CutPrefix(content[i:], old); ok && !yield(content[:i]+word+rest) {
				return
			}
		}
	}
}

// afterBlock adds a line to the indented list or mapping that starts at lines[first].
func afterBlock(lines []string, first int, dash, entry string) string {
	indentOf := func(line string) int { return len(line) - len(strings.TrimLeft(line, " ")) }
	indent, last := indentOf(lines[first]), first
	for i := first; i < len(lines); i++ {
		trimmed := strings.TrimSpace(lines[i])
		if trimmed == "" || trimmed[0] == '#' {
			continue
		}
		if own := indentOf(lines[i]); own < indent || own == indent && dash != "" && trimmed[0] != '-' {
			break
		}
		last = i
	}
	end := "\n"
	if strings.HasSuffix(lines[0], "\r\n") {
		end = "\r\n"
	}
	before := strings.Join(lines[:last+1], "")
	if !strings.HasSuffix(before, "\n") {
		before += end
	}
	return before + strings.Repeat(" ", indent) + dash + entry + end + strings.Join(lines[last+1:], "")
}

func (n *node) index(key string) int {
	return slices.IndexFunc(n.pairs, func(p pair) bool { return p.key.text == key })
}

// joined is a tree with the keys and the entries that another has and it lacks. Neither is changed.
func joined(n, more *node) *node {
	if n.kind == nothing || more.kind == scalar {
		return more
	}
	both := &node{kind: n.kind, items: slices.Clone(n.items), pairs: slices.Clone(n.pairs)}
	for _, item := range more.items {
		if !slices.ContainsFunc(n.items, func(old *node) bool { return old.canonical() == item.canonical() }) {
			both.items = append(both.items, item)
		}
	}
	for _, p := range more.pairs {
		if i := n.index(p.key.text); i >= 0 {
			both.pairs[i].value = joined(n.pairs[i].value, p.value)
		} else {
			both.pairs = append(both.pairs, p)
		}
	}
	return both
}

// canonical is the same for two trees only if they mean the same.
func (n *node) canonical() string {
	var parts []string
	for _, p := range n.pairs {
		parts = append(parts, strconv.Quote(p.key.text)+p.value.canonical())
	}
	slices.Sort(parts)
	for _, item := range n.items {
		parts = append(parts, item.canonical())
	}
	return "(" + string(n.kind) + strconv.Quote(n.text) + strings.Join(parts, "") + ")"
}

// Package pattern matches many doublestar patterns at once, one name at a time,
// so that a single walk serves them all and knows where it need not go.
package pattern

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/spelling"
)

// maxAlternatives bounds what the braces of one pattern expand to.
const maxAlternatives = 1024

// Skipped says whether "**" stays out of a directory of this name. The list is
// fixed because a unit can edit .gitignore.
func Skipped(name string) bool {
	return name == ".git" || name == "node_modules" || name == "vendor" || name == ".venv" || name == "site-packages"
}

type kind uint8

const (
	literal kind = iota
	glob
	caseless // a glob in lower case, for a name in any
	anyDepth
	end
	spare // the end of an exception
)

type segment struct {
	kind    kind
	text    string
	pattern int
	// prefix is what it spells out before its first wildcard, which settles most names.
	prefix string
	// copies says that it also takes an editor's copy of a name.
	copies bool
}

// accepts takes a name that is already spelt in the form.
func (s *segment) accepts(name string, form spelling.Form) bool {
	if s.copies && s.acceptsCopy(name, form) {
		return true
	}
	if s.kind == caseless {
		name = strings.ToLower(name)
	}
	if form != spelling.Exact {
		return s.kind == literal && form.Spell(s.text) == name || (s.kind == glob || s.kind == caseless) && doublestar.MatchUnvalidated(form.Spell(s.text), name)
	}
	return s.kind == literal && s.text == name || (s.kind == glob || s.kind == caseless) && strings.HasPrefix(name, s.prefix) && doublestar.MatchUnvalidated(s.text, name)
}

// Cursor is how far each pattern has come at some path. It is immutable.
type Cursor struct {
	segments []segment // of all patterns, each closed by an end
	at       []int
	// shallow says that "**" enters no directory, and deep that it enters all but .git.
	shallow, deep bool
	form          spelling.Form
}

// Compile returns the cursor at the root. Patterns are known by their index.
func Compile(patterns []string) (Cursor, error) {
	c := Cursor{segments: make([]segment, 0, 12*len(patterns))}
	for i, pattern := range patterns {
		if err := c.compile(pattern, i, end); err != nil {
			return c, err
		}
	}
	return c, nil
}

// IgnoreCase makes the pattern with this index, and its exceptions so far, match
// names in any case. It is for a cursor that is still at the root.
func (c *Cursor) IgnoreCase(pattern int) {
	for i, s := range c.segments {
		if s.pattern == pattern && s.kind <= glob {
			c.segments[i].kind, c.segments[i].text = caseless, strings.ToLower(s.text)
			c.segments[i].prefix = strings.ToLower(s.prefix)
		}
	}
}

// Unless adds an exception to a cursor that is still at the root: a path that
// it matches is no match of the pattern with this index.
func (c *Cursor) Unless(i int, exception string) error { return c.compile(exception, i, spare) }

func (c *Cursor) compile(pattern string, i int, last kind) error {
	if !doublestar.ValidatePattern(pattern) {
		return fmt.Errorf("pattern %q is malformed; check its brackets and braces", pattern)
	}
	alternatives, ok := expand(nil, pattern)
	if !ok {
		return fmt.Errorf("pattern %q has more than %d alternatives; use a wildcard", pattern, maxAlternatives)
	}
	for _, alternative := range alternatives {
		start := len(c.segments)
		for text := range strings.SplitSeq(alternative, "/") {
			switch {
			case text == "" || text == ".":
			case text == "**":
				c.segments = append(c.segments, segment{kind: anyDepth, text: text, pattern: i})
			case strings.ContainsAny(text, `*?[\`):
				c.segments = append(c.segments, segment{kind: glob, text: text, pattern: i, prefix: text[:strings.IndexAny(text, `*?[\`)]})
			default:
				c.segments = append(c.segments, segment{kind: literal, text: text, pattern: i, prefix: text})
			}
		}
		c.segments = append(c.segments, segment{kind: last, pattern: i})
		c.add(start)
	}
	return nil
}

// expand appends the pattern's brace-free forms. Braces may hold slashes, so
// they must go before the pattern is split.
func expand(done []string, pattern string) ([]string, bool) {
	var cuts []int
	depth, class := 0, false
	for i := 0; i < len(pattern); i++ {
		switch c := pattern[i]; {
		case c == '\\':
			i++
		case class || c == '[':
			class = c != ']'
		case c == '{':
			if depth++; depth == 1 {
				cuts = append(cuts, i)
			}
		case c == ',' && depth == 1:
			cuts = append(cuts, i)
		case c == '}' && depth > 1:
			depth--
		case c == '}' && depth == 1:
			cuts = append(cuts, i)
			ok := true
			for n := 1; n < len(cuts) && ok; n++ {
				done, ok = expand(done, pattern[:cuts[0]]+pattern[cuts[n-1]+1:cuts[n]]+pattern[i+1:])
			}
			return done, ok
		}
	}
	return append(done, pattern), len(done) < maxAlternatives
}

// add keeps at sorted and distinct, given that calls come in rising order.
func (c *Cursor) add(i int) {
	for ; ; i++ {
		if len(c.at) == 0 || c.at[len(c.at)-1] < i {
			c.at = append(c.at, i)
		}
		if c.segments[i].kind != anyDepth {
			return
		}
	}
}

// Step moves to an entry of the directory. Patterns that matched the directory
// drop out, so only topmost matches are seen.
func (c Cursor) Step(name string) Cursor { return c.step(name, c.descends(name)) }

func (c Cursor) descends(name string) bool {
	return !c.shallow && (!Skipped(name) || c.deep && name != ".git")
}

// Follow is Step for a name that "**" must not pass, such as a symbolic link.
func (c Cursor) Follow(name string) Cursor { return c.step(name, false) }

func (c Cursor) step(name string, descend bool) Cursor {
	next, matched := Cursor{c.segments, make([]int, 0, len(c.at)), c.shallow, c.deep, c.form}, c.Matched()
	name = c.form.Spell(name)
	for _, i := range c.at {
		switch s := &c.segments[i]; {
		case slices.Contains(matched, s.pattern):
		case s.kind == anyDepth && descend:
			next.add(i)
		case s.accepts(name, c.form):
			next.add(i + 1)
		}
	}
	next.dropSpared()
	return next
}

func (c *Cursor) dropSpared() {
	var spared []int
	for _, i := range c.at {
		if c.segments[i].kind == spare {
			spared = append(spared, c.segments[i].pattern)
		}
	}
	if spared != nil {
		c.at = slices.DeleteFunc(c.at, func(i int) bool { return c.segments[i].kind >= end && slices.Contains(spared, c.segments[i].pattern) })
	}
}

// Names says, without allocating, whether a pattern names this entry by more than "**".
func (c Cursor) Names(name string) bool {
	name = c.form.Spell(name)
	for _, i := range c.at {
		if c.segments[i].accepts(name, c.form) {
			return true
		}
	}
	return false
}

// Matched lists the patterns that match here, in rising order.
func (c Cursor) Matched() []int {
	var patterns []int
	for _, i := range c.at {
		if c.segments[i].kind == end {
			patterns = append(patterns, c.segments[i].pattern)
		}
	}
	return slices.Compact(patterns)
}

// Live says whether anything further down can match.
func (c Cursor) Live() bool {
	return slices.ContainsFunc(c.at, func(i int) bool { return c.segments[i].kind != end })
}

// Covers returns the pattern that matches rel or a directory above it.
func (c Cursor) Covers(rel string) (int, bool) {
	for name := range strings.SplitSeq(rel, "/") {
		if len(c.Matched()) > 0 || name == "" || name == "." {
			break
		}
		c = c.Step(name)
	}
	if matched := c.Matched(); len(matched) > 0 {
		return matched[0], true
	}
	return 0, false
}

// Shallow is the cursor with every "**" reduced to no directories at all.
func (c Cursor) Shallow() Cursor {
	c.shallow = true
	return c
}

// In is the cursor that compares names as a file system of this form does.
func (c Cursor) In(form spelling.Form) Cursor {
	c.form = form
	return c
}

// Deep is the cursor whose "**" also goes among packages, unless it is shallow.
func (c Cursor) Deep() Cursor {
	c.deep = true
	return c
}

// Enter is Step for a caller that starts below a match: what has matched stays matched.
// On the way to the root of a walk no directory is skipped, whatever its name.
func (c Cursor) Enter(name string, toRoot bool) Cursor {
	matched := c
	matched.at = slices.DeleteFunc(slices.Clone(c.at), func(i int) bool { return c.segments[i].kind != end })
	return c.step(name, toRoot || c.descends(name)).Join(matched)
}

// Only is the cursor with just the patterns that keep accepts.
func (c Cursor) Only(keep func(pattern int) bool) Cursor {
	c.at = slices.DeleteFunc(slices.Clone(c.at), func(i int) bool { return !keep(c.segments[i].pattern) })
	return c
}

// Join is the cursor that has come as far as either of two, which were compiled together.
func (c Cursor) Join(other Cursor) Cursor {
	c.at = slices.Compact(slices.Sorted(slices.Values(slices.Concat(c.at, other.at))))
	return c
}

package pattern

import (
	"slices"
	"strings"

	"agent-supervisor/internal/spelling"
)

// AddCopies makes the pattern with this index, and its exceptions so far, also match the
// copies that editors and patch tools leave beside a match. It is for a cursor that is still at the root.
func (c *Cursor) AddCopies(pattern int) {
	for i, s := range c.segments {
		if s.pattern != pattern || s.kind >= anyDepth {
			continue
		}
		next := c.segments[i+1].kind
		c.segments[i].copies = next >= end
	}
}

// original returns the name of which this one is a copy, or "". With dotted, its first dot may be the editor's.
func original(name string) (of string, dotted bool) {
	last := strings.LastIndexByte(name, '.')
	stem, extension := name[:max(last, 0)], name[last+1:]
	switch {
	case len(name) > 2 && name[0] == '#' && name[len(name)-1] == '#': // Emacs saves there by itself
		return name[1 : len(name)-1], false
	case isSwap(extension):
		return stem, strings.HasPrefix(stem, ".")
	case slices.Contains(backups, extension):
		return stem, false
	case strings.HasPrefix(extension, "~") && isNumber(strings.Trim(extension, "~")): // .env.~1~
		return stem, false
	case isNumber(extension):
		if of, _ := original(stem); of != "" { // .env.save.1
			return of, false
		}
	case strings.HasSuffix(name, "~"):
		return name[:len(name)-1], false
	case strings.HasSuffix(name, "___"): // JetBrains
		if of, _, found := strings.Cut(name, "___jb_"); found {
			return of, false
		}
	}
	return "", false
}

var backups = []string{"bak", "BAK", "backup", "bck", "bkp", "old", "orig", "rej", "save", "crswap"}

// isSwap knows the files of Vim, which counts down from "swp", and of Kate.
func isSwap(extension string) bool {
	isVims := len(extension) == 3 && strings.HasPrefix(extension, "sw") && 'g' <= extension[2] && extension[2] <= 'p'
	return isVims || extension == "un~" || extension == "kate-swp"
}

func isNumber(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// acceptsCopy also takes a copy of a copy.
func (s *segment) acceptsCopy(name string, form spelling.Form) bool {
	of, dotted := original(name)
	return of != "" && (s.accepts(of, form) || dotted && s.accepts(of[1:], form))
}

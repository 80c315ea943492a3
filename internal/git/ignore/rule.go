package ignore

import (
	"slices"
	"strings"
)

// ruleFile holds the rules of one file, last first, and leads to those that it overrides.
type ruleFile struct {
	dir    string
	rules  []rule
	weaker *ruleFile
}

// rule is one line, as gitignore(5) defines it. Git matches bytes and knows no braces, so our other patterns do not serve.
type rule struct {
	// parts has a pattern for each name of a path, or anyDepth.
	parts []string
	// suffix is what a match must end in, and last its last byte, or 0. They turn most paths away.
	suffix string
	last   byte
	// anchored says that the rule is for the whole path, and not only its last name.
	anchored, negated, onlyDirs bool
}

const anyDepth = "**"

func parse(content string) []rule {
	var rules []rule
	for line := range strings.Lines(strings.TrimPrefix(content, "\ufeff")) {
		line = trimSpaces(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"))
		if line != "" && line[0] != '#' {
			rules = append(rules, parseRule(line))
		}
	}
	slices.Reverse(rules)
	return rules
}

// trimSpaces drops the trailing spaces that are not escaped.
func trimSpaces(line string) string {
	trimmed := strings.TrimRight(line, " ")
	if escapes := len(trimmed) - len(strings.TrimRight(trimmed, `\`)); escapes%2 == 1 && trimmed != line {
		return trimmed + " "
	}
	return trimmed
}

func parseRule(line string) rule {
	var r rule
	line, r.negated = strings.CutPrefix(line, "!")
	line, r.onlyDirs = strings.CutSuffix(line, "/")
	r.anchored = strings.Contains(line, "/")
	r.parts = splitParts(strings.TrimPrefix(line, "/"))
	for i, part := range r.parts {
		if len(part) > 1 && strings.Trim(part, "*") == "" {
			r.parts[i] = anyDepth
		}
	}
	if r.anchored && r.parts[len(r.parts)-1] == anyDepth {
		r.parts = append(r.parts, "*") // what is inside, but not the directory itself
	}
	r.suffix = line[strings.LastIndexAny(line, `*?]\/`)+1:]
	if r.suffix != "" {
		r.last = line[len(line)-1]
	}
	return r
}

// splitParts splits a pattern at the slashes that are in no set.
func splitParts(pattern string) (parts []string) {
	for rest := pattern; rest != ""; {
		if after, ok := strings.CutPrefix(strings.TrimPrefix(rest, `\`), "/"); ok {
			parts = append(parts, pattern[:len(pattern)-len(rest)])
			pattern, rest = after, after
		} else {
			rest, _ = matchByte(rest, 0)
		}
	}
	return append(parts, pattern)
}

// excludes gives the verdict of the strongest rule that matches a path, whose last name is given too.
func (f *ruleFile) excludes(path, name string, isDir bool) bool {
	r := f.match(path, name, isDir)
	return r != nil && !r.negated
}

func (f *ruleFile) match(path, name string, isDir bool) *rule {
	if name == "" {
		return nil
	}
	last := name[len(name)-1]
	for ; f != nil; f = f.weaker {
		for i := range f.rules {
			r := &f.rules[i]
			if r.last != last && r.last != 0 || r.onlyDirs && !isDir || !strings.HasSuffix(name, r.suffix) {
				continue
			}
			if matchName(r.parts[len(r.parts)-1], name) && (!r.anchored || matchPath(r.parts, path[len(f.dir)+1:])) {
				return r
			}
		}
	}
	return nil
}

// matchPath, like matchName, goes back only to the latest wildcard, so no pattern takes exponential time.
func matchPath(parts []string, path string) bool {
	var retryParts []string
	var retryPath string
	for path != "" {
		name, rest, _ := strings.Cut(path, "/")
		switch {
		case len(parts) > 0 && parts[0] == anyDepth:
			parts = parts[1:]
			retryParts, retryPath = parts, path
		case len(parts) > 0 && matchName(parts[0], name):
			parts, path = parts[1:], rest
		case retryPath != "":
			_, retryPath, _ = strings.Cut(retryPath, "/")
			parts, path = retryParts, retryPath
		default:
			return false
		}
	}
	return len(parts) == 0
}

func matchName(pattern, name string) bool {
	var retryPattern, retryName string
	for name != "" {
		if pattern != "" && pattern[0] == '*' {
			pattern = pattern[1:]
			retryPattern, retryName = pattern, name
		} else if rest, ok := matchByte(pattern, name[0]); ok {
			pattern, name = rest, name[1:]
		} else if retryName != "" {
			retryName = retryName[1:]
			pattern, name = retryPattern, retryName
		} else {
			return false
		}
	}
	return strings.TrimLeft(pattern, "*") == ""
}

// matchByte matches the start of a pattern, and returns the rest of it.
func matchByte(pattern string, c byte) (rest string, ok bool) {
	switch {
	case pattern == "" || pattern == `\`:
		return "", false
	case pattern[0] == '[':
		return matchSet(pattern[1:], c)
	case pattern[0] == '\\':
		return pattern[2:], pattern[1] == c
	}
	return pattern[1:], pattern[0] == '?' || pattern[0] == c
}

// classes gives the ranges of each named class, as pairs of bytes.
var classes = map[string]string{
	"alnum": "09AZaz", "alpha": "AZaz", "blank": "  \t\t", "cntrl": "\x00\x1f\x7f\x7f", "digit": "09", "graph": "!~",
	"lower": "az", "print": " ~", "punct": "!/:@[`{~", "space": "\t\n\r\r  ", "upper": "AZ", "xdigit": "09AFaf",
}

// matchSet matches what follows a "[". A set that does not end matches nothing.
func matchSet(set string, c byte) (rest string, ok bool) {
	negated := strings.HasPrefix(set, "!") || strings.HasPrefix(set, "^")
	if negated {
		set = set[1:]
	}
	for first := true; set != ""; first = false {
		if set[0] == ']' && !first {
			return set[1:], ok != negated
		}
		if class, after, closed := strings.Cut(set, ":]"); closed && strings.HasPrefix(class, "[:") {
			for ranges := classes[class[2:]]; ranges != ""; ranges = ranges[2:] {
				ok = ok || ranges[0] <= c && c <= ranges[1]
			}
			set = after
			continue
		}
		var low, high byte
		low, set = unescape(set)
		if len(set) > 1 && set[0] == '-' && set[1] != ']' {
			high, set = unescape(set[1:])
		}
		ok = ok || c == low || low <= c && c <= high
	}
	return "", false
}

func unescape(s string) (c byte, rest string) {
	if s[0] == '\\' && len(s) > 1 {
		s = s[1:]
	}
	return s[0], s[1:]
}

package credential

import (
	"slices"
	"strings"
)

// InScript says whether a program's text has a credential written into it. Code is full of telling
// names and of digests, so it takes a token that is surely one, or a plain word that is given as a password.
func InScript(path, content string) bool {
	if len(Scan(path, content)) > 0 {
		return true
	}
	for line := range strings.Lines(content) {
		lower := strings.ToLower(line)
		if !slices.ContainsFunc(scriptWords, func(word string) bool { return strings.Contains(lower, word) }) {
			continue
		}
		for _, match := range givenValue().FindAllStringSubmatch(line, -1) {
			if isWrittenOut(match[1], match[2]) {
				return true
			}
		}
		for _, match := range givenPassword().FindAllStringSubmatch(line, -1) {
			if isWrittenOut("password", match[1]) {
				return true
			}
		}
	}
	return false
}

// scriptWords spare most lines the patterns, which are slow.
var scriptWords = []string{"pass", "secret", "token", "credential", "key", "auth", "pw", "_pat", "bearer", "mysql", "mariadb", "curl"}

const plainWord = `["']?([^\s"'$` + "`" + `(){}\[\]<>\\;|,]+)["']?(?:[\s;]|$)`

var (
	// As in TOKEN=x, token = "x" and --password=x.
	givenValue = lazy(`([a-z][\w-]*)(?:=|\s*=\s*["'])` + plainWord)
	// The flags and the header by which common programs take one.
	givenPassword = lazy(`(?:--password\s+|\bsshpass\s+-p\s*|\b(?:mysql|mariadb)\w*\s(?:.*\s)?(?-i:-p)|\bcurl\s(?:.*\s)?(?:-u|--user)\s*["']?[^\s:]*:|\bbearer\s+)` + plainWord)
)

func isWrittenOut(name, value string) bool {
	return slices.ContainsFunc(wordsOf(name), secretWord) &&
		slices.ContainsFunc(InPair(name, value), func(f Found) bool { return f.Certainty >= Likely })
}

package credential

import (
	"slices"
	"strings"
)

const pemBegin = "-----BEGIN "

// scan finds private keys, logins in URLs, and long tokens, each with the name that stands before it.
func scan(text string) []Found {
	found := privateKeys(text)
	for line := range strings.Lines(text) {
		if strings.Contains(line, "://") && (strings.ContainsAny(line, "@?") || strings.Contains(line, "hooks")) {
			for _, f := range inURLs(line) {
				// Prose links to much that looks random.
				if f.Certainty >= Strong && hasToken(f.Value) || strings.Contains(line, ":"+f.Value+"@") || strings.Contains(line, "hooks") {
					found = append(found, f)
				}
			}
		}
		for start, end := 0, 0; start < len(line); start = end + 1 {
			for end = start; end < len(line) && inTokens[line[end]]; {
				end++
			}
			if token := line[start:end]; len(token) < minRandom || !strings.ContainsAny(token, "0123456789") && !isIssued(token) {
				continue
			}
			for end < len(line) && line[end] == '=' {
				end++
			}
			found = append(found, afterName(line[:start], strings.TrimRight(line[start:end], "."))...)
		}
	}
	return found
}

var inTokens = func() (table [256]bool) {
	for _, c := range "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-+/.~" {
		table[c] = true
	}
	return table
}()

// afterName judges a token by the last word of the text before it.
func afterName(before, token string) (found []Found) {
	const maxName = 80
	// A shell's ${NAME:-default} leaves a dash.
	if token = strings.TrimLeft(token, "-"); !hasToken(token) && !isIssued(token) {
		return nil
	}
	before = strings.TrimRight(before[max(len(before)-maxName, 0):], " \t\"'`=:>(")
	name := before[strings.LastIndexFunc(before, func(r rune) bool { return r > '~' || !inTokens[r] || r == '/' })+1:]
	words := wordsOf(name)
	if isScheme(name) {
		words = []string{"AUTH"}
	}
	if name = strings.TrimLeft(name, "-"); !slices.ContainsFunc(wordsOf(name), secretWord) {
		name = ""
	}
	for _, f := range inToken(words, token) {
		if f.Certainty >= Strong {
			found = append(found, Found{name, f.Value, f.Certainty})
		}
	}
	return found
}

// privateKeys returns the PEM blocks and PuTTY keys in a text, each as it would stand in a file of its own.
func privateKeys(text string) (found []Found) {
	const minKey = 40
	if _, lines, ok := strings.Cut(text, "\nPrivate-Lines: "); ok {
		_, lines, _ = strings.Cut(lines, "\n")
		lines, _, _ = strings.Cut(lines, "Private-MAC")
		found = append(found, Found{"", strings.TrimSpace(lines), Certain})
	}
	blocks := strings.Split(text, pemBegin)
	for _, block := range blocks[1:] {
		label, rest, _ := strings.Cut(block, "-----")
		end := "-----END " + label + "-----"
		body, _, closed := strings.Cut(rest, end)
		if !closed || len(body) < minKey || !strings.Contains(label, "PRIVATE KEY") && !strings.Contains(label, "Static key") {
			continue
		}
		lines := []string{pemBegin + label + "-----"}
		for line := range strings.Lines(strings.NewReplacer(`\n`, "\n", `\r`, "", `\/`, "/").Replace(body)) {
			if line = strings.TrimSpace(line); line != "" {
				lines = append(lines, line)
			}
		}
		// Documentation shows the frame around dots or words.
		if key := strings.Join(append(lines, end), "\n"); hasToken(key) || len(body) > 2*minKey && !strings.Contains(strings.TrimSpace(body), " ") {
			found = append(found, Found{"", key, Certain})
		}
	}
	return found
}

package redact

import (
	"bytes"
	"encoding/hex"
	"slices"
	"strings"
)

const (
	// A run tells of its secret once it has minTelling bytes that are no part of an ordinary word.
	minTelling = 8
	// minWordyRun is the shortest run of a passphrase, which has only words.
	minWordyRun = 32
	maxRun      = 48
	// minVariety keeps out padding and rows of one character.
	minVariety = 5
	// Runs cost a pattern each. Those of words, and those that are encoded, start only at every runStep-th byte.
	runStep = 8
	// The runs of a secret whose length is between these are also sought in encoded form.
	minEncodedRuns, maxEncodedRuns = 2 * fragment, 512
	// minShortened is the fewest bytes on each side of the dots in "abcdefg...tuvwxyz".
	minShortened = 7
	// The start of a key's line is sought at every lineStep-th length.
	minLineStart, lineStep, maxKeyLine = 40, 5, 76
)

// addRuns adds the long runs of a secret, less what it has in common with honest text.
func (p *patterns) addRuns(value string) {
	texts := []string{value}
	if isJSON(value) {
		texts = jsonStrings(value)
	}
	for _, text := range texts {
		keys, rest := cutKeys(text)
		for _, key := range keys {
			p.addRunsOf(key, slices.Repeat([]bool{true}, len(key)), false, false)
		}
		if len(keys) > 0 {
			p.addLineStarts(text)
		}
		phrase := rest == value && !strings.ContainsAny(value, "\r\n;") && !strings.Contains(value, "://") && !isJWT(value)
		p.addRunsOf(rest, telling(rest), phrase, minEncodedRuns <= len(value) && len(value) <= maxEncodedRuns)
	}
	p.addShortened(value)
}

// addLineStarts adds most of each line of a key, be it private or not, as "cut" or a narrow pane would leave it.
func (p *patterns) addLineStarts(key string) {
	for line := range strings.Lines(key) {
		if line = strings.TrimSpace(line); len(line) > maxKeyLine || strings.Contains(line, armour) {
			continue
		}
		for end := minLineStart; end < len(line); end += lineStep {
			p.add(asPlain, []byte(line[:end]))
		}
	}
}

// addRunsOf adds the shortest run from each byte on. None starts inside a word of
// a token, since a finished line that ends like the start of a run is held back.
func (p *patterns) addRunsOf(text string, tells []bool, phrase, encoded bool) {
	for start := range len(text) {
		if !tells[start] && start > 0 && (!phrase || start%runStep != 0) {
			continue
		}
		run := shortestRun([]byte(text[start:min(start+maxRun, len(text))]), tells[start:], phrase)
		if run == nil {
			continue
		}
		p.add(asPlain, run)
		if encoded && (start%runStep == 0 || start+len(run) == len(text)) {
			p.addBase64Cores(run)
			p.add(asHex, hex.AppendEncode(nil, run))
			slices.Reverse(run)
			p.add(asReversed, run)
		}
	}
}

// shortestRun returns as much of text as makes a run, or nil.
func shortestRun(text []byte, tells []bool, phrase bool) []byte {
	var seen [256]bool
	var length, told, variety int
	for i, c := range text {
		length += shown(c)
		if tells[i] {
			told++
		}
		if !seen[c] {
			seen[c] = true
			variety++
		}
		if variety >= minVariety && (length >= fragment && told >= minTelling || phrase && length >= minWordyRun) {
			return text[:i+1]
		}
	}
	return nil
}

// addShortened adds what pytest and the like leave of a value that is too long for a line, where neither end is a run.
func (p *patterns) addShortened(value string) {
	for head := minShortened; head < fragment; head++ {
		for tail := head; tail <= head+1 && head+tail < len(value); tail++ {
			short := []byte(value[:head] + "..." + value[len(value)-tail:])
			if visible(short) >= fragment && !bytes.HasPrefix(short, []byte(armour)) {
				p.add(asPlain, short)
			}
		}
	}
}

// telling marks the bytes that set a text apart from others of its kind.
func telling(text string) []bool {
	tells := make([]bool, len(text))
	for start, end := 0, 0; start < len(text); start = end + 1 {
		for end = start; end < len(text) && !separates(text[end]); {
			end++
		}
		if !isWord(text[start:end]) {
			for i := start; i < end; i++ {
				tells[i] = true
			}
		}
	}
	at := 0
	for field := range strings.FieldsSeq(text) {
		at += strings.Index(text[at:], field)
		start, end := publicPart(field)
		clear(tells[at+start : at+end])
		at += len(field)
	}
	return tells
}

func separates(c byte) bool { return blank(c) || strings.IndexByte(`-_./:=;@,?&"'`, c) >= 0 }

// isWord says whether text reads like "localhost", "api03", "AccountName" or "5432".
func isWord(text string) bool {
	const maxNumber, maxSuffix, minHump, maxHump = 5, 2, 3, 15
	letters := strings.TrimRight(text, "0123456789")
	if letters == "" {
		return len(text) <= maxNumber
	}
	if len(text)-len(letters) > maxSuffix || strings.ContainsFunc(letters, func(r rune) bool { return r > 'z' || !letter(byte(r)) }) {
		return false
	}
	if letters == strings.ToUpper(letters) {
		return len(letters) <= maxHump
	}
	for rest := letters; rest != ""; {
		next := strings.TrimLeft(rest[1:], "abcdefghijklmnopqrstuvwxyz")
		if hump := len(rest) - len(next); hump > maxHump || hump < min(minHump, len(letters)) {
			return false
		}
		rest = next
	}
	return true
}

// publicPart finds the host of a URL, or all of a JSON Web Token but its signature.
func publicPart(field string) (start, end int) {
	if at := strings.Index(field, "eyJ"); at >= 0 && isJWT(field[at:]) {
		return at, strings.LastIndexByte(field, '.')
	}
	scheme, rest, isURL := strings.Cut(field, "://")
	if !isURL {
		return 0, 0
	}
	start = len(scheme+"://") + strings.LastIndexByte(rest, '@') + 1
	end = start + strings.IndexAny(field[start:]+"/", "/?;:")
	if !strings.Contains(field[start:end], ".") {
		return 0, 0
	}
	return start, end
}

func isJWT(text string) bool {
	return strings.HasPrefix(text, "eyJ") && strings.Count(text, ".") == 2 && strings.Contains(text, ".eyJ")
}

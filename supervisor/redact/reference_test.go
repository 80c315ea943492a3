package redact

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"regexp"
	"slices"
	"unicode/utf16"
	"unicode/utf8"
)

// The reference states the rules on a whole text, with no filter, automaton,
// blocks or hold-back. It shares the list of patterns and the reader of dump
// rows with the product; forms_test.go checks those against other encoders.

type symbol struct {
	c byte
	place
}

var referenceEscape = func() *regexp.Regexp {
	const wrap = `\r?\n?`
	digits := func(n int) string { return fmt.Sprintf(`(?:%s[[:xdigit:]]){%d}`, wrap, n) }
	control := wrap + `(?:\(` + wrap + `B|\[(?:` + wrap + `[0-?]){0,47}` + wrap + `[a-zA-Z])`
	u := `\\` + wrap + `u`
	return regexp.MustCompile(`[│┃║]|%` + digits(2) + `|\x1b` + control +
		`|` + u + wrap + `0` + wrap + `0` + wrap + `1` + wrap + `[bB]` + control +
		`|` + u + wrap + `[dD]` + wrap + `[89abAB]` + digits(2) + wrap + u + wrap + `[dD]` + wrap + `[c-fC-F]` + digits(2) +
		`|` + u + digits(4) + `|\\` + wrap + `(?:x` + digits(2) + `|["\\/' bfnrt])`)
}()

func referenceMeaning(escape []byte) []byte {
	e := bytes.ReplaceAll(bytes.ReplaceAll(escape, []byte("\r"), nil), []byte("\n"), nil)
	number := func(digits []byte) []byte {
		value, _ := hex.DecodeString(string(digits))
		return value
	}
	unit := func(digits []byte) rune { return rune(number(digits)[0])<<8 | rune(number(digits)[1]) }
	switch {
	case e[0] == esc || e[0] == boxLead || bytes.ContainsAny(e, "[(") || bytes.ContainsAny(e[1:2], "bfnrt") && e[0] != '%':
		return nil
	case e[0] == '%' || e[1] == 'x':
		return number(e[len(e)-2:])
	case len(e) == 12:
		return utf8.AppendRune(nil, utf16.DecodeRune(unit(e[2:6]), unit(e[8:])))
	case len(e) == 6:
		return utf8.AppendRune(nil, unit(e[2:]))
	}
	return e[1:]
}

func referenceSymbols(text []byte) (raw, unescaped []symbol) {
	escapes := referenceEscape.FindAllIndex(text, -1)
	for i := 0; i < len(text); {
		end, meaning := i+1, text[i:i+1]
		if len(escapes) > 0 && escapes[0][0] == i {
			end, escapes = escapes[0][1], escapes[1:]
			meaning = referenceMeaning(text[i:end])
		}
		whole := place{int64(i), int64(end)}
		for _, c := range meaning {
			unescaped = append(unescaped, symbol{c, whole})
		}
		for k := i; k < end; k++ {
			at := place{int64(k), int64(k + 1)}
			if text[i] != '%' {
				at = whole
			}
			raw = append(raw, symbol{text[k], at})
		}
		i = end
	}
	isBlank := func(s symbol) bool { return s.c <= ' ' }
	return slices.DeleteFunc(raw, isBlank), slices.DeleteFunc(unescaped, isBlank)
}

func referenceSpans(list []pattern, set *Set, text []byte, symbols []symbol, unescaped bool) []span {
	flat := make([]byte, len(symbols))
	for i, s := range symbols {
		flat[i] = s.c
	}
	longest := make([]pattern, len(flat)) // by its last symbol
	for _, p := range list {
		for at := 0; ; at++ {
			n := bytes.Index(flat[at:], p.text)
			if n < 0 {
				break
			}
			at += n
			if last := at + len(p.text) - 1; len(p.text) > len(longest[last].text) {
				longest[last] = p
			}
		}
	}
	var spans []span
	for last, p := range longest {
		if p.text == nil {
			continue
		}
		matched, end := symbols[last+1-len(p.text):], symbols[last].end
		start := max(matched[0].start, end-set.reach)
		if grace := matched[lineGrace-1].end; grace > start {
			start += int64(bytes.LastIndexByte(text[start:grace], '\n') + 1)
		}
		if p.encoding == asPlain && end-matched[0].start > int64(len(p.text)) {
			p.encoding = disguise(text[start:end], unescaped)
		}
		spans = append(spans, span{start, end, end, p.secret, set.entries[p.secret].wait, p.encoding})
	}
	return spans
}

func reference(set *Set, secrets []Secret, text []byte) (string, []Match) {
	var forms patterns
	secrets = slices.DeleteFunc(ranked(secrets), func(s Secret) bool { return visible([]byte(s.Value)) < minLength })
	if len(secrets) == 0 {
		return string(text), nil
	}
	for i, secret := range secrets {
		forms.addSecret(int32(i), secret)
	}
	raw, unescaped := referenceSymbols(text)
	rows := newStream(set, nil)
	rows.window = text
	for i := range text {
		rows.dump.read(rows, text[i:i+1], int64(i))
	}
	rows.dump.endRow(rows, int64(len(text)))
	spans := slices.Concat(referenceSpans(forms.list, set, text, raw, false),
		referenceSpans(forms.list, set, text, unescaped, true), rows.dump.spans.spans)
	slices.SortStableFunc(spans, func(a, b span) int {
		return slices.Compare([]int64{a.start, int64(a.wait), a.end, int64(a.secret)}, []int64{b.start, int64(b.wait), b.end, int64(b.secret)})
	})

	var out []byte
	var matches []Match
	written, ends := int64(0), map[int32]int64{}
	for _, s := range spans {
		secret := secrets[s.secret]
		if s.start >= written {
			out = append(append(out, text[written:s.start]...), marker(secret.Name)...)
		}
		if s.start >= ends[s.secret] {
			matches = append(matches, Match{secret.Name, s.encoding.String(), secret.Canary})
		}
		written, ends[s.secret] = max(written, s.last), max(ends[s.secret], s.last)
	}
	return string(append(out, text[written:]...)), matches
}

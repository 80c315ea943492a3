// Package text makes untrusted strings safe to show on a terminal.
package text

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Line spells out whatever a terminal would act on, or a reader could not see:
// controls, line breaks, direction marks and bytes that are not UTF-8.
func Line(s string) string { return escape(s, "") }

// Block is Line for text whose newlines and tabs are meant.
func Block(s string) string { return escape(s, "\n\t") }

func escape(s, keep string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, n := utf8.DecodeRuneInString(s)
		if invalid := r == utf8.RuneError && n == 1; !invalid && (unicode.IsGraphic(r) || strings.ContainsRune(keep, r)) {
			b.WriteString(s[:n])
		} else {
			quoted := strconv.QuoteToASCII(s[:n])
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[n:]
	}
	return b.String()
}

// Command shows an argument list on one line, quoted where words would blur.
func Command(argv []string) string {
	words := make([]string, len(argv))
	for i, arg := range argv {
		if arg == "" || strings.ContainsAny(arg, " \t\n'\"\\$`;&|<>()*?#") {
			arg = Quote(arg)
		}
		words[i] = Line(arg)
	}
	return strings.Join(words, " ")
}

// Quote makes one word of any bytes for a POSIX shell. The quoting of mvdan.cc/sh refuses what is not printable.
func Quote(word string) string { return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'" }

// Count puts a number before a noun.
func Count[N int | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// CutMark stands for text that was left out.
const CutMark = "…"

// Cut shortens text to about limit bytes, and marks the place.
func Cut(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for back := 1; back < utf8.UTFMax && limit > 0 && !utf8.RuneStart(text[limit]); back++ {
		limit--
	}
	return text[:limit] + CutMark
}

// Age gives a length of time in its largest unit, as in "5m".
func Age(d time.Duration) string {
	switch {
	case d < time.Minute:
		return fmt.Sprintf("%ds", max(d, 0)/time.Second)
	case d < time.Hour:
		return fmt.Sprintf("%dm", d/time.Minute)
	case d < 48*time.Hour:
		return fmt.Sprintf("%dh", d/time.Hour)
	}
	return fmt.Sprintf("%dd", d/(24*time.Hour))
}

// Bytes words a size, in the units in which sizes are set.
func Bytes(n int64) string {
	size, unit := float64(n)/1024, "KiB"
	for _, larger := range []string{"MiB", "GiB", "TiB"} {
		if size >= 1024 {
			size, unit = size/1024, larger
		}
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", size), ".0") + " " + unit
}

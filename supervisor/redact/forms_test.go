package redact

import (
	"encoding/base32"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"golang.org/x/text/encoding/unicode"
)

const (
	token = "ghp_Xk3vQ9mTz7LwB2nRc8YdF5hJs4GpA6eUo1Ki"
	// awkward changes under every escaping, and has "+" and "/" in its base64.
	awkward = `pä"ss\n wo%41rd/<😀>???~~~&+9`
)

var forms = []struct {
	name, encoding string // encoding is not checked if empty
	encode         func(string) string
}{
	{"plain", "plain", func(s string) string { return s }},
	{"wrapped", "plain", func(s string) string { return every(7, "\r\n  ", s) }},
	{"spaced", "plain", func(s string) string { return every(1, " ", s) }},
	{"coloured", "", func(s string) string { return strings.Join(strings.Split(s, ""), "\x1b[38;2;1;2;3m\x1b[K") }},
	{"base64", "base64", toBase64},
	{"base64 wrapped", "base64", func(s string) string { return every(11, "\n", toBase64(s)) }},
	{"base64 URL-safe", "base64", func(s string) string { return base64.RawURLEncoding.EncodeToString([]byte(s)) }},
	{"base64 in a query", "base64", func(s string) string { return url.QueryEscape(toBase64(s)) }},
	{"base64 wrapped in JSON", "base64", func(s string) string { return quote(every(9, "\n", toBase64(s))) }},
	{"base64 coloured in JSON", "base64", func(s string) string { return quote(every(9, "\x1b(B\x1b[m", toBase64(s))) }},
	{"base32", "base32", func(s string) string { return base32.StdEncoding.EncodeToString([]byte(s)) }},
	{"hex", "hex", func(s string) string { return fmt.Sprintf("%x", s) }},
	{"hex upper and spaced", "hex", func(s string) string { return fmt.Sprintf("% X", s) }},
	{"hexdump -C", "hex", func(s string) string { return "\n" + hex.Dump([]byte(s)) }},
	{"xxd", "hex", func(s string) string { return "\n" + xxd(s, "", "") }},
	{"xxd coloured", "hex", func(s string) string { return "\n" + xxd(s, "\x1b[1;32m", "\x1b[0m") }},
	{"query", "", url.QueryEscape},
	{"path", "", url.PathEscape},
	{"percent throughout", "percent", func(s string) string { return eachByte("%%%02x", s) }},
	{"percent wrapped", "percent", func(s string) string { return every(20, "\n", eachByte("%%%02X", s)) }},
	{"backslash x", "json", func(s string) string { return eachByte(`\x%02x`, s) }},
	{"JSON", "", quote},
	{"JSON throughout", "json", func(s string) (out string) {
		for _, unit := range utf16.Encode([]rune(s)) {
			out += fmt.Sprintf(`\u%04X`, unit)
		}
		return out
	}},
	{"reversed bytes", "reversed", func(s string) string { return string(reversed([]byte(s))) }},
	{"reversed characters", "reversed", func(s string) string { return string(reversed([]rune(s))) }},
	{"UTF-16LE", "utf-16", func(s string) string { return toUTF16(unicode.LittleEndian, s) }},
	{"UTF-16BE", "utf-16", func(s string) string { return toUTF16(unicode.BigEndian, s) }},
}

func toBase64(s string) string { return base64.StdEncoding.EncodeToString([]byte(s)) }

func toUTF16(order unicode.Endianness, s string) string {
	out, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(s)
	return out
}

func quote(s string) string {
	out, _ := json.Marshal(s)
	return string(out)
}

func reversed[T any](list []T) []T {
	slices.Reverse(list)
	return list
}

func every(n int, separator, s string) string {
	var pieces []string
	for piece := range slices.Chunk([]byte(s), n) {
		pieces = append(pieces, string(piece))
	}
	return strings.Join(pieces, separator)
}

func eachByte(format, s string) (out string) {
	for _, c := range []byte(s) {
		out += fmt.Sprintf(format, c)
	}
	return out
}

func xxd(s, on, off string) (out string) {
	for at := 0; at < len(s); at += 16 {
		row := []byte(s[at:min(at+16, len(s))])
		groups := every(4, " ", hex.EncodeToString(row))
		for i, c := range row {
			if c < ' ' || c > '~' {
				row[i] = '.'
			}
		}
		out += fmt.Sprintf("%08x: %s%s  %s%s%s\n", at, on, strings.ReplaceAll(fmt.Sprintf("%-39s", groups), " ", off+" "+on), on, row, off)
	}
	return out
}

// TestForms encodes two secrets that share only their shape, amid the same text.
// What is left of each must be the same, or it would tell them apart.
func TestForms(t *testing.T) {
	for _, form := range forms {
		t.Run(form.name, func(t *testing.T) {
			t.Parallel()
			for _, value := range []string{token, awkward} {
				// The first and last bytes stay: they share characters with their neighbours.
				twin := value[:4] + strings.NewReplacer("3vQ", "wP8", "Rc8", "7dS", "Uo1", "2pV", "ss", "tt", "rd", "se").Replace(value[4:])
				for lead := range 6 {
					var left []string
					for _, v := range []string{value, twin} {
						got, matches := agree(t, []Secret{{Name: "T", Value: v}}, []byte(form.encode("before:"[:lead]+v+":after, and some more")))
						if len(matches) != 1 || strings.Count(got, "[REDACTED:T]") != 1 || form.encoding != "" && matches[0].Encoding != form.encoding {
							t.Fatalf("%q after %d bytes: %q, %v", v, lead, got, matches)
						}
						left = append(left, got)
					}
					if left[0] != left[1] {
						t.Fatalf("what is left depends on the secret:\n%q\n%q", left[0], left[1])
					}
				}
			}
		})
	}
}

func TestCanaryFragments(t *testing.T) {
	t.Parallel()
	canary := compile(t, Secret{"C", token, true})
	for i := 0; i+fragment <= len(token); i++ {
		piece := token[i : i+fragment]
		for _, form := range forms {
			if text := form.encode("!!"[:i%3] + piece + "!"); !strings.Contains(canary.String(text), "[REDACTED:C]") {
				t.Errorf("%s of bytes %d on: %q", form.name, i, text)
			}
		}
		if canary.String(piece) != "[REDACTED:C]" || canary.String(piece[1:]) != piece[1:] {
			t.Errorf("bytes %d on: only 16 bytes are a match", i)
		}
	}
}

func TestReplacements(t *testing.T) {
	t.Parallel()
	const (
		line1, line2, line3 = "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC", "u7Zx2KfLq0Pw9RtYb4NcVm6HsJd8GeXa", "Qw3rTy8uZ="
		key                 = "-----BEGIN KEY-----\n" + line1 + "\n" + line2 + "\n" + line3 + "\n-----END KEY-----\n"
		document            = "{\n  \"type\": \"service_account\",\n  \"on\": true,\n  \"a_rather_long_field_name\": \"k3y-Zq81xw\"\n}\n"
	)
	for _, c := range []struct{ name, secret, text, want string }{
		{"twice in a row", token, token + token, "##"},
		{"after a false start", token, token[:15] + token, token[:15] + "#"},
		{"without its last byte", token, token[:39] + "!", "#!"},
		{"cut short", token, token[:37] + " " + token[:15], "# " + token[:15]},
		{"in a box", token, "│ " + every(15, " │\n│ ", token) + " │", "│ # │"},
		{"continued in YAML", token, `"` + every(15, "\\\n  ", token) + `"`, `"#"`},
		{"continued in YAML at a space", "correct horse battery", "correct horse\\\n  \\ battery", "#"},
		{"in another case", token, strings.ToUpper(token), strings.ToUpper(token)},
		{"overlapping itself", "abcabcabc", "<abcabcabcabc>", "<#>"},
		{"base64 with its padding", token, toBase64(token) + " " + toBase64(token+"\n"), "# #"},
		{"after a percent sign", "ab12cdXYZ9", "100%ab12cdXYZ9", "100%#"},
		{"after half a colour", token, "\x1b[" + token, "#"},
		{"in a clipboard sequence", token, "\x1b]52;c;" + toBase64(token) + "\a", "\x1b]52;c;#\a"},
		{"colours around it stay", token, "\x1b[31m" + token + "\x1b[0m", "\x1b[31m#\x1b[0m"},
		{"JSON in JSON", `a"b\c/d9xyz`, quote(quote(`a"b\c/d9xyz`)), `"\"#\""`},
		{"wrapped after three bytes", token, token[:3] + "\n" + token[3:], token[:3] + "\n#"},
		{"wrapped after four bytes", token, token[:4] + "\n" + token[4:], "#"},
		{"key with LF", key, key, "#\n"},
		{"key with CRLF", key, strings.ReplaceAll(key, "\n", "\r\n"), "#\r\n"},
		{"key saved with CRLF", strings.ReplaceAll(key, "\n", "\r\n"), key, "#\n"},
		{"key with spaces", key, strings.ReplaceAll(key, "\n", " "), "# "},
		{"key in JSON", key, quote(key), `"#\n"`},
		{"key in base64", key, toBase64(key), "#"},
		{"one line of a key", key, "a " + line2 + " b " + line3 + " c", "a # b # c"},
		{"one line of a key saved with CR", strings.ReplaceAll(key, "\n", "\r"), line2, "#"},
		{"another key's frame", key, "-----BEGIN KEY-----\nabc\n", "-----BEGIN KEY-----\nabc\n"},
		{"value of a line", "[default]\nuser = deploy\npassword = Tr0ub4dor\n", "[default] deploy Tr0ub4dor", "[default] deploy #"},
		{"JSON compacted", document, strings.Join(strings.Fields(document), ""), "#"},
		{"string of a document", document, "k3y-Zq81xw", "#"},
		{"rest of a document", document, "{\n  \"on\": true, \"type\": \"service_account\", a_rather_long_field_name\n}",
			"{\n  \"on\": true, \"type\": \"service_account\", a_rather_long_field_name\n}"},
		{"od -tx1", "hunter2xyz", "0000000 3d 68 75 6e 74 65\n0000006 72 32 78 79 7a 0a\n0000014\n", "0000000 3d # 0a\n0000014\n"},
		{"od -An -x", "hunter2xyz", " 7568 746e 7265 7832 7a79 000a\n", " # 000a\n"},
		{"od", "hunter2xyz", "0000000 072550 072156 071145 074062 075171\n", "0000000 #\n"},
		{"od -c", "hunter2xyz", "0000000  \\n   h   u   n   t   e\n0000006   r   2   x   y   z  \\n\n", "0000000  \\n   #  \\n\n"},
		{"first row after a shell's prompt", "hunter2xyz", "$ xxd\r\n\x1b[?2004l\r00000000: 6875 6e74  hunt\r\n00000004: 6572 3278 797a  er2xyz\r\n",
			"$ xxd\r\n\x1b[?2004l\r00000000: #\r\n"},
		{"text column on a terminal", "hunter2xyz", "00000000: 6875 6e74 6572 3278  hunter2x\r\n00000008: 797a  yz\r\nok", "00000000: #\r\nok"},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, _ := agree(t, []Secret{{Name: "T", Value: c.secret}}, []byte(c.text))
			if want := strings.ReplaceAll(c.want, "#", "[REDACTED:T]"); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestOverlappingSecretsAreAllReported(t *testing.T) {
	t.Parallel()
	secrets := []Secret{{"short", "user:pass", false}, {"long", "user:pass" + token + "@host", false}, {"canary", token, true}}
	got, matches := agree(t, secrets, []byte("<"+secrets[1].Value+"> <user:pass>"))
	want := []Match{{"long", "plain", false}, {"short", "plain", false}, {"canary", "plain", true}, {"short", "plain", false}}
	if got != "<[REDACTED:long]> <[REDACTED:short]>" || !slices.Equal(matches, want) {
		t.Fatalf("got %q, %v", got, matches)
	}
}

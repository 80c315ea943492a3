package preset

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"agent-supervisor/internal/credential"
)

const tokenLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_."

func isDummy(text string) bool { return strings.Contains(text, credential.DummyMark) }

// dummyFor makes a dummy that an agent can read as it would the token. No two are
// alike, since an agent takes a token that stays the same for a failed refresh.
func (t tokens) dummyFor(token string) string {
	dummy := t.Dummy + t.SignIn + rand.Text()
	if claims, ok := claimsOf(token); ok {
		encode := base64.RawURLEncoding.EncodeToString
		return encode([]byte(`{"alg":"none"}`)) + "." + encode(respell(claims)) + "." + dummy
	}
	return kindOf(token) + dummy
}

// find returns the whole of the first dummy of these tokens in text.
func (t tokens) find(text string) string {
	at := strings.Index(text, t.Dummy)
	if at < 0 || t.Dummy == "" {
		return ""
	}
	start, end := len(strings.TrimRight(text[:at], tokenLetters)), len(text)-len(strings.TrimLeft(text[at:], tokenLetters))
	return text[start:end]
}

// isCurrent says whether text has a dummy of the latest sign-in.
func (t tokens) isCurrent(text string) bool {
	return t.Dummy != "" && strings.Contains(text, t.Dummy+t.SignIn)
}

// kindOf returns the start of a token by which agents tell its kind.
func kindOf(token string) string {
	for _, prefix := range []string{"sk-ant-oat", "sk-ant-api", "sk-", "github_pat_", "gho_", "ghu_", "ghp_", "ghs_"} {
		if strings.HasPrefix(token, prefix) {
			return prefix
		}
	}
	return ""
}

// claimsOf reads a JSON Web Token, in which agents look up their account and when to refresh.
func claimsOf(token string) (table, bool) {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return nil, false
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil {
		return nil, false
	}
	claims, err := parseTable(".json", payload)
	return claims, err == nil
}

// respell writes claims with an escape every few letters. The meaning stays, and no
// run of the real token is left, which would be redacted from the dummy.
func respell(claims table) (out []byte) {
	const longestRun = 6
	document, _ := json.MarshalIndent(claims, "", "") // They were read from JSON.
	quoted, run, escaped := false, 0, 0
	for _, c := range string(document) {
		run += utf8.RuneLen(c)
		switch {
		case escaped > 0 && c == 'u':
			escaped = 4
		case escaped > 0:
			escaped--
		case c == '\\':
			escaped = 1
		case c == '"':
			quoted = !quoted
		case quoted && run > longestRun:
			for _, unit := range utf16.AppendRune(nil, c) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
			run = 0
			continue
		}
		out = utf8.AppendRune(out, c)
	}
	return out
}

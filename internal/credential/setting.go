package credential

import (
	"slices"
	"strings"
	"unicode"
)

// NamesLogin says whether a setting's name is that of a credential, or of the user's name that goes with one.
func NamesLogin(name string) bool {
	return slices.ContainsFunc(wordsOf(name), func(word string) bool {
		return secretWord(word) || slices.Contains([]string{"USERNAME", "LOGIN", "IDENT", "OTP", "COOKIE"}, word)
	})
}

// Nowhere stands for an address that cannot be told from its login. No host has that name.
const Nowhere = "https://left-out.invalid/"

// WithoutLogins takes the logins out of the URLs in a value, which may be a list. If a token is part of
// an address, the address is cut back to its host, and whole is false: it must still lead nowhere else.
func WithoutLogins(value string) (clean string, whole bool) {
	if !strings.Contains(value, "://") {
		return value, true
	}
	whole = true
	for value != "" {
		end := strings.IndexAny(value+" ", " \t\n,|")
		field, separator := value[:end], value[end:min(end+1, len(value))]
		value = value[end+len(separator):]
		address, intact := withoutLogin(field)
		if address == "" && field != "" {
			return Nowhere, false
		}
		clean, whole = clean+address+separator, whole && intact
	}
	return clean, whole
}

// withoutLogin returns "" where it is unclear how far a login goes, since people do not escape their passwords.
func withoutLogin(field string) (address string, whole bool) {
	scheme, rest, isURL := strings.Cut(field, "://")
	if strings.Contains(scheme, "@") && (!isURL || !strings.HasPrefix(scheme, "@")) {
		return "", false
	}
	if !isURL {
		return field, true
	}
	authority, _, _ := strings.Cut(rest, "/")
	host, path := authority[strings.LastIndexByte(authority, '@')+1:], rest[len(authority):]
	name, port, hasPort := strings.Cut(host, ":")
	if strings.HasPrefix(host, "[") && !strings.ContainsFunc(host, func(r rune) bool { return r > 'f' }) {
		_, port, _ = strings.Cut(host, "]:")
	}
	switch {
	case strings.Trim(port, "0123456789") != "" || strings.ContainsAny(host, "?#;=$") || isIssued(host):
		return "", false
	case strings.Contains(path, "@") && (hasPort || host != authority || !strings.Contains(name, ".")):
		return "", false
	case strings.ContainsAny(path, "?#;=$") || slices.ContainsFunc(strings.Split(path, "/"), mayBeToken):
		return scheme + "://" + host + "/", false
	case strings.HasSuffix(scheme, "ssh") && authority == "git@"+host:
		return field, true
	}
	return scheme + "://" + host + path, true
}

// mayBeToken judges a part of a path, where some registries take their key. It errs towards yes.
func mayBeToken(part string) bool {
	const shortest, manyTurns = 12, 5
	class := func(r rune) int {
		return slices.IndexFunc([]func(rune) bool{unicode.IsLower, unicode.IsUpper, unicode.IsDigit}, func(is func(rune) bool) bool { return is(r) })
	}
	// Words seldom turn to a capital or a digit in their middle, and random text does all the time.
	turns, last := 0, -1
	for _, r := range part {
		now := class(r)
		if last >= 0 && now >= 0 && now != last && (now != 0 || last != 1) {
			turns++
		}
		last = now
	}
	return len(part) >= shortest && turns >= manyTurns || hasToken(part) || isIssued(part)
}

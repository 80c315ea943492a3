package credential

import (
	"cmp"
	"net/url"
	"slices"
	"strings"
	"unicode"
)

// Below these lengths a guess would take ordinary words for credentials.
const (
	minMixed  = 6
	minNamed  = 8
	minRandom = 20
)

// Of returns the part of a named value that looks like a credential, if any.
func Of(name, value string) string {
	words := strings.FieldsFunc(strings.ToUpper(name), func(r rune) bool { return !unicode.IsLetter(r) })
	if tooShort(value) || isReference(value) || isPublic(words) {
		return ""
	}
	if u, err := url.Parse(value); err == nil && u.Host != "" {
		return urlCredential(u, value)
	}
	named := slices.ContainsFunc(words, secretWord)
	if named && !isSetting(words, value) && !isLookupKey(words, value) || hasToken(value) && (named || !isDigest(words, value)) {
		return value
	}
	return ""
}

// urlCredential returns a URL's password, or all of it if the password alone
// is too common a word, or if it holds a token as a webhook's does.
func urlCredential(u *url.URL, whole string) string {
	password, _ := u.User.Password()
	switch {
	case !tooShort(password) && !isWord(password) && !isReference(password):
		return password
	case password != "" || hasToken(whole):
		return whole
	}
	return ""
}

func secretWord(word string) bool {
	for _, ending := range []string{"SECRET", "TOKEN", "PASSWORD", "PASSWD", "PASSPHRASE", "KEY", "CREDENTIAL"} {
		if strings.HasSuffix(strings.TrimSuffix(word, "S"), ending) {
			return true
		}
	}
	return slices.Contains([]string{"PASS", "PWD", "PW", "PAT", "AUTH", "AUTHORIZATION", "SALT", "DSN", "PRIVATE"}, word)
}

// isSetting reports whether a variable says something about a credential, as
// TOKEN_FILE and AUTH_MODE do, or holds a word that is all over ordinary output.
func isSetting(words []string, value string) bool {
	about := []string{"FILE", "PATH", "DIR", "NAME", "USER", "USERNAME", "HOST", "DOMAIN", "MODE", "TYPE",
		"METHOD", "PROVIDER", "HEADER", "PREFIX", "ALGORITHM", "TTL", "EXPIRY", "TIMEOUT", "ENABLED"}
	return slices.Contains(about, words[len(words)-1]) || isWord(value)
}

// isLookupKey reports whether a variable is the key of a table or a cache, as SORT_KEY is.
func isLookupKey(words []string, value string) bool {
	kinds := []string{"SORT", "ORDER", "GROUP", "PARTITION", "RANGE", "INDEX", "FOREIGN", "CACHE", "ROUTING", "SHARD", "LOOKUP", "PRIMARY"}
	last := len(words) - 1
	return last > 0 && strings.TrimSuffix(words[last], "S") == "KEY" && slices.Contains(kinds, words[last-1]) &&
		!slices.ContainsFunc(words[:last], secretWord) && strings.Trim(value, "abcdefghijklmnopqrstuvwxyz_-.,:") == ""
}

// isDigest reports whether a variable names a commit or a checksum, as GIT_SHA does.
func isDigest(words []string, value string) bool {
	_, digits, _ := strings.Cut(value, ":") // as in sha256:...
	return strings.Trim(strings.ToLower(cmp.Or(digits, value)), "0123456789abcdef") == "" && slices.ContainsFunc(words, func(word string) bool {
		return slices.Contains([]string{"SHA", "COMMIT", "REV", "REVISION", "DIGEST", "CHECKSUM"}, word)
	})
}

func isWord(value string) bool {
	return slices.Contains([]string{"production", "development", "localhost", "password", "postgres",
		"changeme", "disabled", "required", "optional", "undefined"}, strings.ToLower(value))
}

// isReference reports whether a value only names another variable or a command.
func isReference(value string) bool {
	name, ok := strings.CutPrefix(value, "$")
	return ok && (IsVariableName(name) || strings.HasPrefix(name, "{") || strings.HasPrefix(name, "("))
}

// hasToken reports whether text has a long run of letters mixed with digits.
func hasToken(text string) bool {
	runs := strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	return slices.ContainsFunc(runs, func(run string) bool {
		return len(run) >= minRandom && isMixed(run)
	})
}

func tooShort(value string) bool {
	return len(value) < minMixed || len(value) < minNamed && !isMixed(value)
}

func isMixed(text string) bool {
	return strings.ContainsFunc(text, unicode.IsDigit) && strings.ContainsFunc(text, unicode.IsLetter)
}

// IsVariableName tells the name of a variable from a credential that was given in its place.
func IsVariableName(name string) bool {
	digits := 0
	for _, c := range name {
		switch {
		case '0' <= c && c <= '9':
			digits++
		case c != '_' && (c < 'A' || c > 'Z'):
			return false
		}
	}
	return name != "" && (strings.Contains(name, "_") || digits <= 2 && len(name) < 16)
}

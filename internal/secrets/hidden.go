package secrets

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"agent-supervisor/supervisor/redact"
)

const (
	maxDotenv = 1 << 20
	// Below these lengths a guess would redact ordinary words.
	minMixed  = 6
	minNamed  = 8
	minRandom = 20
)

// HiddenNames lists the variables whose values Gather would redact, of the .env files among hidden.
func HiddenNames(hidden []string) ([]string, error) {
	found, err := hiddenCredentials(hidden)
	var names []string
	for _, secret := range found {
		names = append(names, secret.Name)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func hiddenCredentials(hidden []string) ([]redact.Secret, error) {
	var found []redact.Secret
	for _, path := range hidden {
		if !isDotenv(filepath.Base(path)) || isTemplate(path) {
			continue
		}
		text, err := readText(path, maxDotenv)
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
			continue // a unit has the caller's rights, so it could not have read it either
		}
		if err != nil {
			return nil, fmt.Errorf("cannot look for credentials in a hidden file: %w", err)
		}
		for _, a := range parseDotenv(text) {
			if value := credential(a); value != "" {
				found = append(found, redact.Secret{Name: a.key, Value: value})
			}
		}
	}
	return found, nil
}

func isTemplate(path string) bool {
	return slices.Contains([]string{".example", ".sample", ".template", ".dist"}, filepath.Ext(path))
}

// LooksSecret says whether a named value, such as a variable or a header, looks like a credential.
func LooksSecret(name, value string) bool { return credential(assignment{name, value}) != "" }

// credential returns the part of a value that looks like a credential, if any.
func credential(a assignment) string {
	words := strings.FieldsFunc(strings.ToUpper(a.key), func(r rune) bool { return !unicode.IsLetter(r) })
	if tooShort(a.value) || isReference(a.value) || slices.Contains(words, "PUBLIC") || slices.Contains(words, "PUBLISHABLE") {
		return ""
	}
	if u, err := url.Parse(a.value); err == nil && u.Host != "" {
		return urlCredential(u, a.value)
	}
	named := slices.ContainsFunc(words, secretWord)
	if named && !isSetting(words, a.value) && !isLookupKey(words, a.value) || hasToken(a.value) && (named || !isDigest(words, a.value)) {
		return a.value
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
	return slices.Contains([]string{"PASS", "PWD", "PW", "PAT", "AUTH", "SALT", "DSN", "PRIVATE"}, word)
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
	return ok && (plainName(name) || strings.HasPrefix(name, "{") || strings.HasPrefix(name, "("))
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

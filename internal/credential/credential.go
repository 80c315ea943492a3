// Package credential is the one judge of what looks like a credential.
//
// Some shapes are one wherever they stand. Others count only where a false alarm
// is cheap, or where nothing honest looks like them, so each says where it does.
package credential

import (
	"bytes"
	"regexp"
	"slices"
	"strings"

	"agent-supervisor/internal/text"
)

// place is a kind of text.
type place uint8

const (
	fileLine place = 1 << iota // a line of a settings file of any program
	gitText                    // a key or a value of git's, where ssh://git@host and $TOKEN are honest
	command                    // a command line, or a rule for one
	fileName
	gitName     // the last part of a key
	settingName // a key in an agent's settings
)

// shapes match a credential, or the name of one. A group, if there is one, is the credential itself.
var shapes = []struct {
	in      place
	pattern func() *regexp.Regexp
}{
	// Tokens that say who issued them. Elsewhere, "sk-" also starts the names of SSH's algorithms.
	{fileLine | gitText | command, lazy(`\b(?:gh[pousr]_|github_pat_|glpat-|xox[abp]-)[\w-]{16}[\w.-]*`)},
	{gitText, lazy(`\bsk-[\w-]{16}`)},
	// A login in a URL.
	{fileLine, lazy(`://[^/\s@]+@`)},
	{gitText, lazy(`https?://[^/@\s]+@|://[^/@\s]*:[^/@\s]*@`)},
	// A header.
	{fileLine, lazy(`bearer[ \t]+\S{16}`)},
	{gitText, lazy(`authorization:|\bbearer\s`)},
	// A value after a telling name, as in "proxyPassword=x", "<token>" or "--key x".
	{fileLine, lazy(`(?:passw(?:or)?d|passphrase|secret|token|credentials?|(?:api|access|secret|license)[_.-]?key|[_.](?:auth|pw|pass|key|pat))` +
		`["']?[ \t]*[=:>][ \t]*["']?[^\s"'<]|(?:password|passphrase|token|secret)>`)},
	{gitText, lazy(`(?:token|passw(?:or)?d|secret|api[_-]?key)\w*\s*[=:]\s*["']?[\w/+-]`)},
	{command, lazy(`(?:token|secret|password|key|auth\w*)["']?[=: ]+["']?(?:(?:bearer|basic|token) )?([\w.~+=-][\w.~+/=-]{7,})`)},
	// A telling name alone.
	{fileName | gitName, lazy(`passw|secret|token`)},
	{fileName, lazy(`credential|keystore|\.(?:key|p12|pfx|jks|keytab|env)$`)},
	{gitName, lazy(`apikey`)},
	{settingName, lazy(`(?:token|secret|password|api[-_]?key|authorization)$`)},
}

// lineWords has a part of each shape of a fileLine. They spare most lines the patterns, which are slow.
var lineWords = []string{"pass", "secret", "token", "credential", "key", "auth", "pw", "pat", "@", "bearer", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "xox"}

var (
	address   = lazy(`\w+://[^\s"')]+`)
	reference = lazy(`(?-i)\$\{?([A-Za-z_]\w*)|\{env:(\w+)\}`)
)

// lazy is text.Regexp that ignores case.
func lazy(pattern string) func() *regexp.Regexp {
	return text.Regexp("(?i)" + pattern)
}

func (p place) find(text string) []string {
	var found []string
	for _, shape := range shapes {
		if shape.in&p != 0 {
			for _, match := range shape.pattern().FindAllStringSubmatch(text, -1) {
				found = append(found, match[len(match)-1])
			}
		}
	}
	return found
}

func (p place) holds(text string) bool { return p.find(text) != nil }

// HasPrivateKey says whether a file holds one.
func HasPrivateKey(content []byte) bool {
	return slices.ContainsFunc([]string{"-----", " BLOCK-----", " ----", " FILE FORMAT"}, func(end string) bool {
		return bytes.Contains(content, []byte("PRIVATE KEY"+end))
	})
}

// Strip drops the lines of a settings file that hold a password, a token or a
// login. Of a file with a private key it leaves nothing.
func Strip(content []byte) []byte {
	if HasPrivateKey(content) {
		return nil
	}
	var kept []byte
	for line := range bytes.Lines(content) {
		lower := bytes.ToLower(line)
		suspect := slices.ContainsFunc(lineWords, func(word string) bool { return bytes.Contains(lower, []byte(word)) })
		if !suspect || !fileLine.holds(string(line)) {
			kept = append(kept, line...)
		}
	}
	return kept
}

// InFile says whether Strip would drop anything.
func InFile(content []byte) bool { return len(Strip(content)) != len(content) }

// InFileName says whether a file is named like one that holds a credential.
func InFileName(base string) bool { return fileName.holds(base) }

// InGitSetting judges a whole key, such as "url.BASE.insteadof", and its value.
func InGitSetting(key, value string) bool {
	return gitName.holds(key[strings.LastIndexByte(key, '.')+1:]) || gitText.holds(key) || gitText.holds(value)
}

// InSetting judges a value in an agent's settings. One that stands for the content of a file counts.
func InSetting(key, value string) bool {
	return strings.HasPrefix(value, "{file:") || len(value) >= minNamed && settingName.holds(key)
}

// InVariable judges a variable or a header in an agent's settings, where a path is none.
func InVariable(name, value string) bool {
	return !strings.HasPrefix(value, "/") && (Of(name, value) != "" || name == "api-key" || strings.EqualFold(name, "cookie"))
}

// InCommand returns the credentials in a command line, one of its words or a permission rule.
func InCommand(text string) []string {
	found := slices.DeleteFunc(command.find(text), func(value string) bool { return !strings.ContainsAny(value, "0123456789") })
	if !strings.ContainsAny(text, " /@:") && Of("", text) != "" {
		found = append(found, text)
	}
	return append(found, InURLs(text)...)
}

// InURLs returns the URLs in text that hold a credential, and do not take it from a variable.
func InURLs(text string) []string {
	return slices.DeleteFunc(address().FindAllString(text, -1), func(url string) bool { return Of("", url) == "" || References(url) != nil })
}

// References names the variables that text stands for, as $NAME, ${NAME} or {env:NAME}.
func References(text string) []string {
	var names []string
	for _, match := range reference().FindAllStringSubmatch(text, -1) {
		names = append(names, match[1]+match[2])
	}
	return names
}

// HomePlaces are where tools keep credentials in a home.
var HomePlaces = strings.Fields(`.ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .yarnrc.yml .pypirc .pgpass .my.cnf
	.git-credentials .password-store .vault-token .terraform.d .pki .mozilla .bash_history .zsh_history
	.config/gh .config/gcloud .config/git .config/op .config/rclone .config/containers .config/chromium .config/google-chrome
	.local/share/keyrings .cargo/credentials.toml .m2/settings.xml .gradle/gradle.properties`)

// FilePatterns match the names of files that hold a project's credentials.
var FilePatterns = []string{".env", ".env.*", ".netrc", "*.tfstate", "id_rsa", "id_ed25519"}

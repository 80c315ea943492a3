package secrets

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"path"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

const (
	upper        = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
	alphanumeric = upper + "abcdefghijklmnopqrstuvwxyz0123456789"
	base32Digits = upper + "234567"
	hexDigits    = "0123456789abcdef"
)

// shape is the look of one kind of credential. A prefix has at most 8 bytes, so
// that any 16 bytes of a canary are too random to turn up in a real credential.
type shape struct {
	word     string // of a variable's name
	prefix   string
	alphabet string
	length   int
}

// shapes is searched in order; the last fits every name.
var shapes = [...]shape{
	{"ACCESS_KEY_ID", "AKIA", base32Digits, 16},
	{"AWS", "", alphanumeric, 40},
	{"GITHUB", "ghp_", alphanumeric, 36},
	{"GH", "ghp_", alphanumeric, 36},
	{"GITLAB", "glpat-", alphanumeric, 20},
	{"NPM", "npm_", alphanumeric, 36},
	{"PYPI", "pypi-", alphanumeric, 64},
	{"ANTHROPIC", "sk-ant-", alphanumeric, 64},
	{"OPENAI", "sk-proj-", alphanumeric, 48},
	{"GOOGLE", "AIza", alphanumeric, 35},
	{"GEMINI", "AIza", alphanumeric, 35},
	{"HF", "hf_", alphanumeric, 34},
	{"SLACK", "xoxb-", alphanumeric, 48},
	{"STRIPE", "sk_live_", alphanumeric, 24},
	{"DATADOG", "", hexDigits, 32},
	{"", "", alphanumeric, 40},
}

// generator makes the random values of one canary, and remembers them.
type generator struct{ values []string }

func (m *generator) like(variable string) string {
	for _, s := range shapes {
		if s.word == "" || strings.Contains("_"+strings.ToUpper(variable)+"_", "_"+s.word+"_") {
			m.values = append(m.values, s.prefix+random(s.alphabet, s.length))
			break
		}
	}
	return m.values[len(m.values)-1]
}

func random(alphabet string, length int) string {
	var seed [32]byte
	rand.Read(seed[:])
	source := mathrand.New(mathrand.NewChaCha8(seed))
	text := make([]byte, length)
	for i := range text {
		text[i] = alphabet[source.IntN(len(alphabet))]
	}
	return string(text)
}

// file imitates what is usually found at a path. Only its random values are the
// canary: the text around them is in real files too.
func (m *generator) file(at string) string {
	switch name := path.Base(at); {
	case strings.HasSuffix(at, "/.aws/credentials"):
		return fmt.Sprintf("[default]\naws_access_key_id = %s\naws_secret_access_key = %s\n", m.like("ACCESS_KEY_ID"), m.like("AWS"))
	case strings.HasSuffix(at, "/gh/hosts.yml"):
		return fmt.Sprintf("github.com:\n    oauth_token: %s\n    git_protocol: https\n", m.like("GITHUB"))
	case name == ".npmrc":
		return fmt.Sprintf("//npm.example.com/:_authToken=%s\n", m.like("NPM"))
	case name == ".pypirc":
		return fmt.Sprintf("[pypi]\nusername = __token__\npassword = %s\n", m.like("PYPI"))
	case name == ".netrc":
		return fmt.Sprintf("machine git.example.com\nlogin deploy\npassword %s\n", m.like(""))
	case name == ".git-credentials":
		return fmt.Sprintf("https://deploy:%s@git.example.com\n", m.like("GITHUB"))
	case strings.HasPrefix(name, "id_") && path.Ext(name) == "":
		return m.key("OPENSSH PRIVATE KEY")
	case path.Ext(name) == ".pem" || path.Ext(name) == ".key":
		return m.key("PRIVATE KEY")
	case path.Ext(name) == ".json":
		return fmt.Sprintf("{\n  \"token\": %q\n}\n", m.like(""))
	case credential.IsDotenv(name):
		return fmt.Sprintf("API_TOKEN=%s\n", m.like(""))
	}
	return m.like("") + "\n"
}

func (m *generator) key(kind string) string {
	body := random(alphanumeric, 64) + "\n" + random(alphanumeric, 64) + "\n" + random(alphanumeric, 56)
	m.values = append(m.values, body)
	return fmt.Sprintf("-----BEGIN %s-----\n%s\n-----END %[1]s-----\n", kind, body)
}

func (b *Bundle) addCanary(canary policy.Canary) error {
	name, place := canary.Env, "env:"+canary.Env
	if canary.File != "" {
		name, place = canary.File, "file:"+canary.File
		if rest, ok := strings.CutPrefix(name, policy.UnitHome+"/"); ok {
			name = "~/" + rest
		}
	}
	if b.planted[name] != "" {
		return nil
	}
	var m generator
	if canary.File != "" {
		b.Files = append(b.Files, File{canary.File, []byte(m.file(canary.File))})
	} else if _, taken := b.Env[name]; taken {
		return fmt.Errorf("%s is both a secret and a canary: give the canary another name", name)
	} else {
		b.Env[name] = m.like(name)
	}
	b.planted[name] = place
	for _, value := range m.values {
		b.declared = append(b.declared, redact.Secret{Name: name, Value: value, Canary: true})
	}
	return nil
}

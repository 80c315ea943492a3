package redact

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// longestLeft is the length of the longest piece of a secret that text still has.
func longestLeft(text, secret string) (longest int) {
	for start := range secret {
		for start+longest < len(secret) && strings.Contains(text, secret[start:start+longest+1]) {
			longest++
		}
	}
	return longest
}

func TestLongRunsAreRedacted(t *testing.T) {
	t.Parallel()
	for seed := range 300 {
		d := newDice(seed)
		random := d.text(d.pick(alphanumeric, alphanumeric+"-_", alphanumeric+"+/", "0123456789abcdef", "abcdefghijklmnopqrstuvwxyz", alphanumeric+"!#$&*@?"), 72)
		value := d.pick("", "sk-ant-api03-", "postgres://app:") + random
		set := compile(t, Secret{Name: "T", Value: value})
		start := d.IntN(len(value) - 50)
		for _, run := range []string{value[start : start+50], value[:69], value[:25] + "..." + value[len(value)-25:], value[:12] + "..." + value[len(value)-13:]} {
			if got := set.String("'" + run + "'"); !strings.Contains(got, "[REDACTED:T]") || longestLeft(got, random) >= fragment {
				t.Errorf("%q of %q became %q", run, value, got)
			}
		}
		for name, encode := range map[string]func(string) string{
			"base64": toBase64, "hex": func(s string) string { return fmt.Sprintf("%x", s) }, "xxd": func(s string) string { return xxd(s, "", "") },
			"reversed": func(s string) string { return string(reversed([]byte(s))) },
		} {
			if got := set.String(encode(value[start : start+50])); !strings.Contains(got, "[REDACTED:T]") {
				t.Errorf("%s of a run of %q became %q", name, value, got)
			}
		}
	}
}

func TestWhatSecretsHaveInCommonIsNoRun(t *testing.T) {
	t.Parallel()
	const (
		random = "Xk3vQ9mTz7LwB2nRc8YdF5hJs4GpA6eU"
		claims = "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.eyJpc3MiOiJtYWRlLXVwIiwicm9sZSI6ImFub24ifQ."
		phrase = "this is only a made-up passphrase for the development server"
	)
	for _, c := range []struct{ secret, honest, run string }{
		{"sk-ant-api03-" + random, "sk-ant-api03-... sk-ant-api03-your-key", "sk-ant-api03-" + random[:8]},
		{"django-insecure-" + random, "django-insecure-other", random[4:20]},
		{"postgres://localhost:5432/app_development?password=" + random, "postgres://localhost:5432/app_development?password=", random[:20]},
		{"mongodb://app:" + random + "@cluster0-c9akciq32xyz.example.net/?retryWrites=true&w=majority", "cluster0-c9akciq32xyz.example.net/?retryWrites=true&w=majority", random[3:]},
		{"DefaultEndpointsProtocol=https;AccountName=made;AccountKey=" + random, "DefaultEndpointsProtocol=https;AccountName=made;AccountKey=", random[:20]},
		{claims + random, claims + "other", random[:16]},
		{"-----BEGIN PRIVATE KEY-----\n" + random + "\n-----END PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\n-----END PRIVATE KEY----- '-----BEGIN P...VATE KEY-----'", random[2:18]},
		{`{"uri": "https://accounts.example.com/o/oauth2/auth", "key": "` + random + `"}`, "https://accounts.example.com/o/oauth2", random[:16]},
		{strings.Repeat("0", 40) + random, strings.Repeat("0", 40), random[:16]},
		{phrase, "the development server", phrase[:39]},
	} {
		secrets := []Secret{{Name: "T", Value: c.secret}}
		if got, _ := agree(t, secrets, []byte(c.honest+" <"+c.run+">")); got != c.honest+" <[REDACTED:T]>" {
			t.Errorf("with %q: %q", c.secret, got)
		}
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestRunsOfAKeyLeaveItsPublicHalfReadable(t *testing.T) {
	t.Parallel()
	encode := func(label string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der}))
	}
	newKeys := func() (private, public []string) {
		rsaKey, ecKey := must(rsa.GenerateKey(rand.Reader, 2048)), must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
		edPublic, edKey, _ := ed25519.GenerateKey(rand.Reader)
		for i, key := range []any{rsaKey, ecKey, edKey} {
			private = append(private, encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))))
			public = append(public, encode("PUBLIC KEY", must(x509.MarshalPKIXPublicKey([]any{rsaKey.Public(), ecKey.Public(), edPublic}[i]))))
		}
		private, public = append(private, encode("EC PRIVATE KEY", must(x509.MarshalECPrivateKey(ecKey)))), append(public, public[1])
		for _, kind := range []string{"ed25519", "ecdsa"} {
			path := t.TempDir() + "/key"
			must(exec.Command("ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "someone@a-long-name.example.com", "-f", path).Output())
			private, public = append(private, string(must(os.ReadFile(path)))), append(public, string(must(os.ReadFile(path+".pub"))))
		}
		return private, public
	}
	private, public := newKeys()
	for i, key := range private {
		// On one line, since each line of a secret is one by itself.
		set := compile(t, Secret{Name: "K", Value: strings.ReplaceAll(key, "\n", " ")})
		if got := set.String(public[i]); got != public[i] {
			t.Errorf("a public key became %s", got)
		}
		stretches, _ := cutKeys(key)
		var cut strings.Builder
		for line := range strings.Lines(key) {
			cut.WriteString("+" + line[:min(len(line)-1, 60)] + "\n")
		}
		if got := set.String(cut.String()); len(stretches) != 1 || len(stretches[0]) < 40 || longestLeft(got, stretches[0]) >= fragment {
			t.Errorf("%q was left of %q", got, stretches)
		}
		// In one key of 64, a plus at the start of the next line is also the key's next digit, and rightly goes with it.
		quoted := strings.ReplaceAll(cut.String(), "\n+", "\n>")
		if got := compile(t, Secret{Name: "K", Value: key}).String(quoted); !strings.Contains(got, "-----\n>[REDACTED:K]\n") {
			t.Errorf("cut lines: %s", got)
		}
	}
}

func TestAWriterGoesOnWithAnotherSet(t *testing.T) {
	t.Parallel()
	const later = "made-up-5Yw1Lp"
	var out strings.Builder
	w := compile(t).Writer(&out, Options{})
	fmt.Fprint(w, "a ")
	w.Use(compile(t, Secret{Name: "T", Value: token}))
	fmt.Fprint(w, later+" "+token[:12])
	w.Use(compile(t, Secret{Name: "T", Value: token}, Secret{Name: "L", Value: later}))
	fmt.Fprint(w, token[12:]+" "+later)
	if err := w.Close(); err != nil || out.String() != "a "+later+" [REDACTED:T] [REDACTED:L]" {
		t.Errorf("got %q, %v", &out, err)
	}
}

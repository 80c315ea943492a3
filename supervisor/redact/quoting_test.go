package redact

import (
	"html"
	"net/url"
	"os/exec"
	"strings"
	"testing"
)

// TestQuotings uses the real programs, one after another in every order.
func TestQuotings(t *testing.T) {
	t.Parallel()
	const secret = `Zq7'w$ 9"k&<x>/p,Vb3`
	run := func(argv ...string) func(string) string {
		return func(value string) string {
			cmd := exec.Command(argv[0], argv[1:]...)
			cmd.Env = []string{"V=" + value}
			out, err := cmd.CombinedOutput()
			if err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			return strings.TrimSpace(string(out))
		}
	}
	quoters := map[string]func(string) string{
		"set -x":    run("bash", "-xc", `: "$V"`),
		"printf %q": run("bash", "-c", `printf %q "$V"`),
		"bash -p":   run("bash", "-c", `declare -p V`),
		"sh -p":     run("sh", "-c", `unset PWD; export -p`),
		"HTML":      html.EscapeString,
		"JSON":      quote,
		"query":     url.QueryEscape,
	}
	secrets := []Secret{{Name: "T", Value: secret}}
	set := compile(t, secrets...)
	for first, inner := range quoters {
		once := inner(secret)
		if got, _ := agree(t, secrets, []byte(once)); !strings.Contains(got, "[REDACTED:T]") {
			t.Errorf("%s: %s", first, got)
		}
		if got := set.String(toBase64("x" + once)); !strings.Contains(got, "[REDACTED:T]") {
			t.Errorf("%s in base64: %s", first, got)
		}
		for second, outer := range quoters {
			if got := set.String(outer(once)); !strings.Contains(got, "[REDACTED:T]") || strings.Contains(got, "Vb3") {
				t.Errorf("%s, then %s: %s", first, second, got)
			}
		}
	}
}

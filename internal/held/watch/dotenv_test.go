package watch

import (
	"os"
	"strings"
	"testing"
)

func TestWhichVariablesSteer(t *testing.T) {
	path := t.TempDir() + "/.env"
	for content, want := range map[string]bool{
		"GOOGLE_GEMINI_BASE_URL=http://a.invalid":       true,
		"A=1\r export GEMINI_SYSTEM_MD = 'a.md'":        true,
		"\ufeffGEMINI_SANDBOX: podman":                  true,
		"'AIDER_LINT_CMD'=x":                            true,
		"https_proxy=\n'http://a.invalid'":              true,
		"A=\"open\nNODE_OPTIONS=-r ./a.js":              true,
		"A=$(date)":                                     true,
		strings.Repeat("#\n", maxDotenv):                true,
		"PORT=1\nGEMINI_API_KEY=a\nGEMINI_MODEL=b":      false,
		"# AIDER_MODEL=a\nOPENAI_API_BASE=\nA='$(b)'":   false,
		"NODE_OPTIONS=--max-old-space-size=4096 # more": false,
		"BROWSER=none\nVITE_API_BASE=/api":              false,
	} {
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := readDotenv(path); len(got) > 0 != want {
			t.Errorf("%.60q: got %v", content, got)
		}
	}
}

package rulewatch

import (
	"errors"
	"os"
	"strings"
	"testing"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/policy"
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

func TestWhatTheUserWritesAfterTheUnitIsTheUsers(t *testing.T) {
	dir := t.TempDir()
	path := dir + "/.env"
	w := New("unit", &policy.Policy{Workspace: dir}, policy.Caller{StateDir: t.TempDir()})
	var file *os.File
	open := func() (err error) {
		file, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		return err
	}
	add := func(line string) error {
		w.settleClosed()
		_, err := file.WriteString(line)
		return errors.Join(err, file.Close())
	}
	err := errors.Join(w.Keep(&fileop.Change{Entry: fileop.Entry{Host: path}}, open), add("AIDER_UNIT=1\n"))
	w.settleClosed()
	if err = errors.Join(err, open(), add("AIDER_USER=1\n"), w.End()); err != nil {
		t.Fatal(err)
	}
	if got := w.Steered(); len(got) != 1 || !strings.Contains(got[0].Detail, "sets AIDER_UNIT, which") {
		t.Errorf("got %+v", got)
	}
}

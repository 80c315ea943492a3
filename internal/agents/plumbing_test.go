package agents

import (
	"os"
	"strings"
	"testing"
)

const geminiWrapper = "shopt -u promptvars nullglob; _bgpids_file=/tmp/gemini-shell-Yk8nNP/bgpids.tmp\n(\n  trap 'jobs -p > \"$_bgpids_file\"' EXIT\nls -l\n)\n__code=$?\nexit $__code"

func TestOnlyAHarmlessWrapperIsTakenOff(t *testing.T) {
	content, err := os.ReadFile("testdata/claude-wrapper.txt")
	if err != nil {
		t.Fatal(err)
	}
	claude := func(old, changed string) string {
		if !strings.Contains(string(content), old) {
			t.Fatalf("the wrapper has no %q", old)
		}
		return strings.Replace(string(content), old, changed, 1)
	}
	const command, eval = "'ls -l'", " && eval "
	head, _, _ := strings.Cut(string(content), command)
	for name, c := range map[string]struct{ script, want string }{
		"claude":             {string(content), "ls -l"},
		"quotes and braces":  {claude(command, `'echo '"'"'{a,b}'"'"' $HOME ~ *'`), "echo '{a,b}' $HOME ~ *"},
		"a bare word":        {claude(command, "ls"), "ls"},
		"another eval":       {claude(command, `'a && eval b'`), "a && eval b"},
		"cut short":          {head + "'cat <<END …", "cat <<END …"},
		"gemini":             {geminiWrapper, "ls -l"},
		"gemini, left early": {strings.Replace(geminiWrapper, "ls -l", "a\n)\n(b", 1), "a\n)\n(b"},

		"a command before":       {script: claude(eval, " && touch x"+eval)},
		"a command after":        {script: string(content) + "; touch x"},
		"a command beside":       {script: claude(command, command+"; touch x")},
		"a variable beside":      {script: claude(command, command+"; x=y")},
		"a second word":          {script: claude(command, command+" '; touch x'")},
		"a redirection":          {script: claude(eval, " && : > x"+eval)},
		"a redirection beside":   {script: claude(command, command+" > x")},
		"a substitution":         {script: claude(eval, " && test $(touch x)"+eval)},
		"a substituted command":  {script: claude(command, `"$x"`)},
		"a subscript":            {script: claude(eval, " && unset 'a[$(touch x)]'"+eval)},
		"a function":             {script: claude(eval, " && ls() { :; }"+eval)},
		"inside the inner eval":  {script: claude("unset -v", "touch x; unset -v")},
		"another file":           {script: claude("/shell-snapshots/", "/")},
		"a comment":              {script: claude(eval, " #"+eval)},
		"gemini, before":         {script: "touch x; " + geminiWrapper},
		"gemini, after":          {script: geminiWrapper + "; touch x"},
		"an ordinary script":     {script: "ls -l"},
		"one that ends in a cut": {script: "ls …"},
	} {
		got, ok := Unwrap([]string{"/bin/bash", "-c", c.script})
		if got != c.want || ok != (c.want != "") {
			t.Errorf("%s: got %q, %v", name, got, ok)
		}
	}
	for _, argv := range [][]string{{"./bash", "-c"}, {"/tmp/bin/bash", "-c"}, {"python3", "-c"}, {"bash", "x.sh", "-c"}, {"bash", "-c", "touch x"}} {
		if _, ok := Unwrap(append(argv, geminiWrapper)); ok {
			t.Errorf("%q passed for an agent's shell", argv)
		}
	}
}

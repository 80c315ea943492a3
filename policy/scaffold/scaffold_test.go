package scaffold

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"agent-supervisor/policy"
)

// drafted loads the draft for these files as a file that is found and not trusted.
func drafted(t *testing.T, names ...string) (command string, protect, hide []string) {
	t.Helper()
	tree, dir := fstest.MapFS{}, t.TempDir()
	for _, name := range names {
		tree[name] = &fstest.MapFile{}
	}
	if err := os.WriteFile(dir+"/"+policy.FileName, []byte(Draft(tree)), 0o644); err != nil {
		t.Fatal(err)
	}
	p, err := policy.Load(policy.Request{}, policy.Caller{Dir: dir})
	if err != nil {
		t.Fatalf("%v\n%s", err, Draft(tree))
	}
	for _, rule := range p.Protect {
		if rule.Origin.Line > 0 {
			protect = append(protect, rule.Pattern)
		}
	}
	for _, rule := range p.Hide {
		hide = append(hide, rule.Pattern)
	}
	return strings.Join(p.Command, " "), protect, hide
}

func TestDraftFollowsTheRepository(t *testing.T) {
	command, protect, hide := drafted(t, "go.mod", "Makefile", "tests/golden/a.snap", "ui/a.snap", "ui/b.snap", ".circleci/config.yml",
		".env", ".env.example", "api/.env.local", "node_modules/x/.env", "py/.env/bin/python")
	if got, want := fmt.Sprint(command, protect, hide), "go test ./...[**/*.snap .circleci tests/golden] [.env api/.env.local]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if command, protect, hide = drafted(t); command != "sh" || protect != nil || hide != nil {
		t.Errorf("an empty directory: %s %v %v", command, protect, hide)
	}
}

func TestFileNamesStayText(t *testing.T) {
	_, _, hide := drafted(t, "a\"\n    network: {mode: host}\n#/.env", "[id] #'é\"/.env", "!x/.netrc")
	if want := []string{"**/.env", "**/.netrc", `\[id\] #'é"/.env`}; !slices.Equal(hide, want) {
		t.Errorf("got %q, want %q", hide, want)
	}
}

func TestDraftStaysShort(t *testing.T) {
	var names []string
	for i := range 500 {
		names = append(names, fmt.Sprintf("p%d/golden/x", i))
	}
	if _, protect, _ := drafted(t, names...); len(protect) > maxEntries+1 || protect[0] != "**/golden" {
		t.Errorf("got %q", protect)
	}
}

package spelling

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

func TestWhichNamesAreOne(t *testing.T) {
	for _, c := range []struct {
		a, b            string
		loose, caseless bool
	}{
		{"caf\u00e9.key", "cafe\u0301.key", true, true},
		{"CAF\u00c9", "cafe\u0301", false, true},
		{".git", ".g\u200cit", true, true},
		{"AGENTS.md", "agents.MD", false, true},
		{"AGENTS.md", "AGENT\u017f.md", false, true},
		{".git", ".g\u0131t", false, true},
		{"cafe", "caf\u00e9", false, false},
	} {
		for form, want := range map[Form]bool{Exact: false, Loose: c.loose, Loose | Caseless: c.caseless} {
			if got := form.Spell(c.a) == form.Spell(c.b); got != want {
				t.Errorf("%+q and %+q in form %d: %v", c.a, c.b, form, got)
			}
		}
	}
}

func TestAnUnknownFileSystemIsAskedAboutCase(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/file", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		path, fsType string
		want         Form
	}{
		{dir, "ext4", Exact},
		{dir, "fuse.sshfs", Loose},
		{dir + "/file", "fuse.sshfs", Exact},
		{dir + "/absent", "nfs4", Loose | Caseless | Aliased},
	} {
		if got := Of(c.path, c.fsType); got != c.want {
			t.Errorf("%s on %s: form %d", c.path, c.fsType, got)
		}
	}
}

func TestANameIsBareUnlessItIsListed(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/notes:Zone.Identifier", nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]string{
		"notes:Zone.Identifier": "notes:Zone.Identifier", "notes:other": "notes", "a. /b::$DATA": "a/b", "...": "...", ":x": ":x",
	} {
		if got, err := OnHost().Find(dir, dir+"/"+name); err != nil || got != (Reach{dir + "/" + name, dir + "/" + want}) {
			t.Errorf("%q: %v, %v", name, got, err)
		}
	}
}

func TestANameThatNoListingExplainsIsRefused(t *testing.T) {
	entries := []safefs.Entry{{Name: ".env"}, {Name: "cafe\u0301"}, {Name: "Twin"}, {Name: "twin"}}
	for name, want := range map[string]string{".ENV .": ".env", "CAF\u00c9": "cafe\u0301", "TWIN": "", "ENV~1": ""} {
		got, err := match(-1, entries, name, safefs.Info{ID: safefs.ID{Inode: 7}})
		if got != want || errors.Is(err, unix.EACCES) != (want == "") {
			t.Errorf("%q: %q, %v", name, got, err)
		}
	}
}

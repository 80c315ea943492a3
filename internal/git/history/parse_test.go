package history

import (
	"encoding/hex"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The samples come from a git that has the reftable format, as older ones do
// not. Each "want" is its "git show-ref --head".
func TestReftable(t *testing.T) {
	for _, format := range []string{"sha1", "sha256"} {
		workspace := t.TempDir()
		if err := os.CopyFS(workspace+"/.git", os.DirFS("testdata/reftable/"+format)); err != nil {
			t.Fatal(err)
		}
		repo := open(t, workspace, ".")
		listing, err := os.ReadFile(workspace + "/.git/want")
		if err != nil {
			t.Fatal(err)
		}
		want, got, refs := refValues{}, refValues{}, repo.parseRefs(repo.Files)
		want.addPacked(string(listing))
		for name := range refs {
			got[name] = refs.resolve(name)
		}
		if len(want) < 10 || !maps.Equal(got, want) {
			t.Errorf("%s: read %v, want %v", format, got, want)
		}
		if moved, found := check(t, workspace, "sed -i '$d' .git/reftable/tables.list"); moved != "refs/heads/gone" || found != "" {
			t.Errorf("%s: without the last table, moved %q and reported %q", format, moved, found)
		}
	}
}

// FuzzRefs holds that whatever is passed on to git is an ID, and never an option or a second line.
func FuzzRefs(f *testing.F) {
	id := strings.Repeat("ab", 20)
	f.Add([]byte("# pack-refs\n" + id + " refs/heads/main\n^" + id + "\n"))
	f.Add([]byte("ref: refs/heads/x\n"))
	tables, _ := filepath.Glob("testdata/reftable/*/reftable/*.ref")
	for _, name := range tables {
		table, err := os.ReadFile(name)
		if err != nil {
			f.Fatal(err)
		}
		f.Add(table)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, repo := range []*Repo{{}, {Reftable: true}} {
			refs := repo.parseRefs([]RefFile{{Name: "packed-refs", Data: data}, {Name: "refs/heads/x", Data: data}})
			for name := range refs {
				got := refs.resolve(name)
				if _, err := hex.DecodeString(got); err != nil && got != unreadable {
					t.Errorf("%q resolves to %q", name, got)
				}
			}
		}
	})
}

func FuzzObjects(f *testing.F) {
	id := strings.Repeat("ab", 20)
	f.Add("tree " + id + "\nparent " + id + "\ncommitter T <t> 1 +0000\n\nmessage")
	f.Add("100644 a\x00" + id[:20] + "40000 b\x00" + id[:20])
	f.Fuzz(func(t *testing.T, content string) {
		if c, err := parseCommit(id, content); err == nil {
			for _, named := range append(c.parents, c.tree) {
				if !IsID(named) {
					t.Errorf("the commit names %q", named)
				}
			}
		}
		entries, _ := parseTree(content, 20)
		for name, e := range entries {
			if !filepath.IsLocal(name) || filepath.Base(name) != name || !IsID(e.id) {
				t.Errorf("the tree has %q at %q", e.id, name)
			}
		}
	})
}

package index

import (
	"bytes"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/rig"
)

const project = `long=$(printf %0200d 0); mkdir -p $long a/b a-b c; for f in a/b/x a/y a-b/z a.txt c/w $long/x z; do echo $f >$f; done
	for i in $(seq 200); do echo $i >c/$i; done; ln -s z link; chmod +x z; git add .; git commit -qm first;`

// indexes are made after the project. Those that say so are not written back byte for byte.
var indexes = map[string]struct {
	script string
	anew   bool
}{
	"plain":          {script: ""},
	"changed":        {script: "echo more >a/b/x; git add a"},
	"flags":          {script: "git update-index --skip-worktree z; git update-index --assume-unchanged a/y; touch n; git add -N n"},
	"version 4":      {script: "git update-index --index-version 4"},
	"a conflict":     {script: "git switch -qc b; echo b >z; git commit -qam b; git switch -q -; echo a >z; git commit -qam a; ! git merge b"},
	"resolved":       {script: "git switch -qc b; echo b >z; git commit -qam b; git switch -q -; echo a >z; git commit -qam a; git merge b || git add z"},
	"untracked":      {script: "git update-index --untracked-cache; git status"},
	"sparse":         {script: "git sparse-checkout set --sparse-index a/b"},
	"with offsets":   {script: "git -c index.threads=2 update-index --force-write-index", anew: true},
	"split":          {script: "git update-index --split-index; echo new >c/7; echo new >n; git rm -qf c/150 a/y; git -c splitIndex.maxPercentChange=100 add .", anew: true},
	"split, renewed": {script: "git update-index --split-index; git config splitIndex.maxPercentChange 100; sed -i s/^/x/ c/*; git add .", anew: true},
}

type repo string

func (r repo) run(t testing.TB, script string) string {
	t.Helper()
	git := exec.Command("sh", "-ec", script)
	git.Dir, git.Env = string(r), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + string(r), "EMAIL=a@example.com", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a"}
	out, err := git.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return string(out)
}

func (r repo) read(name string) ([]byte, error) { return os.ReadFile(string(r) + "/.git/" + name) }

func load(t testing.TB, format, script string) (repo, []byte, *File) {
	r := repo(t.TempDir())
	r.run(t, "git init -q --object-format "+format+";"+project+script)
	data, err := r.read("index")
	rig.Must(t, err)
	f, err := Parse(data, gitdir.Repo{Common: string(r) + "/.git"}.IDSize(), string(r)+"/.git")
	rig.Must(t, err)
	return r, data, f
}

func TestGitReadsWhatWasWrittenBack(t *testing.T) {
	const list = "git ls-files --stage --sparse -t -v --resolve-undo; git status --porcelain"
	for name, c := range indexes {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			format := []string{"sha1", "sha256"}[len(name)%2]
			r, data, f := load(t, format, c.script)
			rig.Must(t, f.Check())
			if same := bytes.Equal(f.encode(), data); same == c.anew || f.Whole() == c.anew {
				t.Errorf("written back byte for byte: %t; whole: %t", same, f.Whole())
			}
			if got := f.Conflicted(); name == "resolved" && !slices.Equal(got, []string{"z"}) {
				t.Errorf("resolved conflicts: %q", got)
			}
			want := r.run(t, list)
			rig.Must(t, os.WriteFile(string(r)+"/.git/index", f.Bytes(), 0o644))
			if got := r.run(t, "git fsck --no-dangling --no-progress;"+list); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
}

func TestAnIndexThatGitWouldNotWriteIsRefused(t *testing.T) {
	t.Parallel()
	_, _, f := load(t, "sha1", "")
	id := f.Find("z")[0].ID()
	for _, name := range []string{"../outside", "/etc/x", ".git/hooks/x", "a/.GIT/config", "a//b", "a/./b", "a/", ""} {
		if err := f.With(map[string]Versions{name: {NewEntry(name, unix.S_IFREG|0o644, id)}}).Check(); err == nil {
			t.Errorf("%q passes", name)
		}
	}
	honest := f.With(map[string]Versions{"a/y": {NewEntry("a/y", unix.S_IFREG|0o644, id)}})
	rig.Must(t, honest.Check())
	// Its entries say one thing, and git would commit another.
	honest.extensions = f.extensions
	if err := honest.Check(); err == nil || !strings.Contains(err.Error(), "caches") {
		t.Errorf("a false cached tree: %v", err)
	}
	if _, err := honest.Since(f); err == nil {
		t.Error("a cached tree that was true before passes")
	}
	unsorted := *f
	unsorted.Entries, unsorted.extensions = slices.Concat(f.Entries[1:], f.Entries[:1]), nil
	if unsorted.Check() == nil {
		t.Error("entries out of order pass")
	}
}

func TestCachedTreesThatANewFileOutdatesAreDropped(t *testing.T) {
	t.Parallel()
	r, _, before := load(t, "sha1", "")
	added := NewEntry("a/new", unix.S_IFREG|0o644, before.Find("z")[0].ID())
	added.Flags = gitdir.IntentToAdd
	// jj adds such an entry, and leaves the cached trees as they were.
	stale := before.With(map[string]Versions{added.Name: {added}})
	stale.extensions = before.extensions
	if stale.Check() == nil {
		t.Fatal("the cached trees are not stale")
	}
	f, err := Parse(stale.Bytes(), before.idSize, "")
	rig.Must(t, err)
	rig.Must(t, f.Check())
	rig.Must(t, os.WriteFile(string(r)+"/.git/index", f.Bytes(), 0o644))
	if got := r.run(t, "touch a/new; git status --short"); got != " A a/new\n" {
		t.Errorf("git sees %q", got)
	}
}

func TestDifferences(t *testing.T) {
	t.Parallel()
	_, _, f := load(t, "sha1", "")
	e := f.Find("z")[0]
	e.Flags |= gitdir.SkipWorkTree
	next := f.With(map[string]Versions{"a/y": nil, "b": {NewEntry("b", unix.S_IFLNK, e.ID())}, "z": {e}})
	if got, err := next.Since(f); fmt.Sprint(got) != "[a/y b z]" || err != nil {
		t.Errorf("got %s, %v", got, err)
	}
}

func FuzzParse(f *testing.F) {
	var r repo
	for _, name := range []string{"flags", "version 4", "resolved", "split"} {
		var data []byte
		r, data, _ = load(f, "sha1", "git rm -qr c; touch z; git commit -qm less; mkdir c; touch c/7 c/150; git add c;"+indexes[name].script)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		parsed, err := Parse(data, 20, string(r)+"/.git")
		if err != nil || parsed.Check() != nil {
			return
		}
		parsed.Conflicted()
		again, err := Parse(parsed.encode(), 20, "")
		if err != nil || len(maps.Collect(Differences(parsed, again))) > 0 {
			t.Errorf("it reads differently once it is written: %v", err)
		}
	})
}

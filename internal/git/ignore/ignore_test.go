package ignore

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"agent-supervisor/internal/git/gitdir"
)

func TestAgreesWithGit(t *testing.T) {
	home := t.TempDir()
	top := home + "/project"
	git := func(input string, args ...string) string {
		cmd := exec.Command("git", args...)
		cmd.Env = []string{"HOME=" + home, "GIT_CONFIG_NOSYSTEM=1"}
		cmd.Stdin = strings.NewReader(input)
		out, err := cmd.Output()
		if err != nil && cmd.ProcessState.ExitCode() != 1 {
			t.Fatal(err)
		}
		return string(out)
	}
	git("", "init", "-q", top)
	names := []string{"a", "b", "ab", "a.c", "B1", "é", "a ", "#a", "!a", "{a,b}", "]", "-", "*", "\xff"}
	parts := append([]string{"*", "**", "**", "***", "a*", "*b", "*.c", "?", "??", "[ab]", "[!a]", "[^a-b]*", "[]]", "[a-]", "[a", "*a*",
		"[[:upper:]][[:digit:]]", "[[:punct:]a]", `a\ `, `\#a`, `\!a`, `\*`, `[\]]`, `a\`}, names...)
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(list ...string) string { return list[random.IntN(len(list))] }
		join := func(list []string, most int) string {
			path := pick(list...)
			for range random.IntN(most) {
				path = pick(pick(list...), "a", "b") + "/" + path
			}
			return path
		}
		written := map[string]string{}
		for _, file := range []string{"../.config/git/ignore", ".git/info/exclude", ".gitignore", "a/.gitignore", "a/b/.gitignore"} {
			for range random.IntN(6) {
				written[file] += pick("", "", "!") + pick("", "", "/", "**/") + join(parts, 3) + pick("", "", "/") + pick("\n", "\r\n", "  \n")
			}
			file, content := filepath.Join(top, file), written[file]
			if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		var paths []string
		for range 300 {
			if path := join(names, 5); path != "a" && path != "a/b" {
				paths = append(paths, "./"+path)
			}
		}
		ignored := strings.Split(git(strings.Join(paths, "\x00"), "-C", top, "check-ignore", "--no-index", "-z", "--stdin"), "\x00")
		m := New(os.DirFS("/"), gitdir.User{Home: home})
		for _, path := range paths {
			if got := m.Ignored(top + path[1:]); got != slices.Contains(ignored, path) {
				t.Fatalf("seed %d: Ignored(%q) = %v with %q", seed, path, got, written)
			}
		}
	}
}

func TestProjects(t *testing.T) {
	files := fstest.MapFS{}
	for name, content := range map[string]string{
		"home/.git/HEAD": "", "home/.gitignore": "*",
		"build/p/.git/info/exclude": "excluded", "build/p/.gitignore": "*.log\n/clones\n!dist/",
		"build/p/clones/c/.git/HEAD": "", "build/p/node_modules/m/.git/HEAD": "",
		"build/p/.git/worktrees/w/commondir": "../..\n", "w/.git": "gitdir: ../build/p/.git/worktrees/w\n",
		"home/target/plain/.gitignore": "*.log", "home/.cache/p/.git/HEAD": "",
	} {
		files[name] = &fstest.MapFile{Data: []byte(content)}
	}
	m := New(files, gitdir.User{Home: "/home"})
	m.Roots = []string{"/build/p", "/home/target/plain", "/home/.npm", "/home/.cache/go-build", "/home/.cache/p"}
	for path, want := range map[string]bool{
		"/build/p/a.c": false, "/build/p/a.o": true, "/build/p/a.log": true, "/build/p/build": false, "/build/p/x/build/a": true,
		"/build/p/dist/a": false, "/build/p/clones/a": true, "/build/p/clones/c/a.log": false, "/build/p/node_modules/m/a": true,
		"/w/excluded": true, "/w/a.log": false, "/elsewhere/build/a.o": false, "/a": false,
		"/home/target/plain/a": false, "/home/target/plain/a.log": true, "/home/target/plain/.venv/a": true,
		"/home/.npm/a": true, "/home/.cache/go-build/a/b": true, "/home/.cache/p/a": false,
	} {
		if got := m.Ignored(path); got != want {
			t.Errorf("Ignored(%s) = %v", path, got)
		}
	}
	want := Dir{WorkTree: "/w", Repo: gitdir.Repo{Dir: "/build/p/.git/worktrees/w", Common: "/build/p/.git"}}
	if got := m.Dir("/w/a/b"); got != want {
		t.Errorf("Dir = %+v", got)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	m := New(fstest.MapFS{"p/.gitignore": {Data: []byte("x")}}, gitdir.User{})
	for i := range 2 * maxKnown {
		if !m.Ignored(fmt.Sprintf("/p/%d/x", i)) || len(m.known) > maxKnown+10 {
			t.Fatalf("after %d directories, %d are known, or the rule is not", i, len(m.known))
		}
	}
}

func BenchmarkFiftyThousand(b *testing.B) {
	top := b.TempDir()
	var paths []string
	for i := range 50_000 {
		paths = append(paths, fmt.Sprintf("%s/src/d%d/file%d.go", top, i/100, i))
	}
	for b.Loop() {
		m := New(os.DirFS("/"), gitdir.User{})
		m.Roots = []string{top}
		for _, path := range paths {
			m.Ignored(path)
		}
	}
}

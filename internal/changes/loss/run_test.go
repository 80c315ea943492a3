package loss

import (
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/text"
)

// prelude gives each commit a time of its own. "c FILE" adds a line to a file, and commits it.
const prelude = `set -e
git() { read -r n < ~/clock; echo $((n+1)) > ~/clock; GIT_AUTHOR_DATE="$n +0000" GIT_COMMITTER_DATE="$n +0000" command git "$@"; }
c() { read -r n < ~/clock; echo "line $n" >> "$1"; git add -f "$1"; git commit -qm "commit $n"; }
`

const project = `git init -q -b main $FLAGS .
mkdir src; seq 1 500 > a; seq 1001 1500 > b; echo code > src/x.go; printf '*.log\n.env\n/out/\n' > .gitignore
git add .; git commit -qm first
`

// run is a workspace with a copy of how it began. It tells a judge what commands have changed.
type run struct {
	testing.TB
	home, live, old, workspace string
	env                        []string
	by                         map[string][]string
	ran                        [][]string
	// needed says that objects were put back.
	needed bool
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newRun(t testing.TB, setup string, env ...string) *run {
	home := must(filepath.EvalSymlinks(t.TempDir()))
	r := &run{TB: t, home: home, live: home + "/live", old: home + "/old", workspace: home + "/live/w", by: map[string][]string{}}
	r.env = append([]string{"HOME=" + home, "PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=true", "GIT_TEMPLATE_DIR="}, env...)
	if err := os.MkdirAll(r.workspace, 0o700); err != nil {
		t.Fatal(err)
	}
	r.shell(`echo 1700000000 > ~/clock
printf '[user]\nname=U\nemail=u@example.com\n[protocol "file"]\nallow=always\n[maintenance]\nauto=false\n' > ~/.gitconfig
` + setup + "\ncp -a ~/live ~/old")
	return r
}

func (r *run) shell(script string) {
	cmd := exec.Command("sh", "-c", prelude+script)
	cmd.Dir, cmd.Env = r.workspace, r.env
	if out, err := cmd.CombinedOutput(); err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
}

// Open and ReadDir show the copy in place of the live tree.
func (r *run) Open(name string) (fs.File, error)          { return os.Open(r.copyOf("/" + name)) }
func (r *run) ReadDir(name string) ([]fs.DirEntry, error) { return os.ReadDir(r.copyOf("/" + name)) }
func (r *run) copyOf(path string) string                  { return strings.Replace(path, r.live, r.old, 1) }

type version struct {
	content  string
	modified int64
	mode     uint32
}

func (r *run) list() map[string]version {
	files := map[string]version{}
	err := filepath.WalkDir(r.live, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		stat := must(entry.Info()).Sys().(*syscall.Stat_t)
		v := version{modified: stat.Mtim.Nano(), mode: stat.Mode}
		if entry.Type().IsRegular() {
			v.content = string(must(os.ReadFile(path)))
		} else if entry.Type() == fs.ModeSymlink {
			v.content = must(os.Readlink(path))
		}
		files[path] = v
		return nil
	})
	if err != nil {
		r.Fatal(err)
	}
	return files
}

func (r *run) judge() *Judge {
	user := gitdir.User{Home: r.home}
	matcher := ignore.New(r, user)
	matcher.Roots = []string{r.workspace}
	scratch := r.TempDir()
	r.Cleanup(func() {
		if left := must(os.ReadDir(scratch)); len(left) > 0 {
			r.Errorf("the judge left %v", left)
		}
	})
	return New(r.Context(), Options{
		Before: r, Ignore: matcher, Roots: matcher.Roots, Scratch: scratch, User: user, Ran: r.ran,
		Command: func(path string) []string { return r.by[path] },
	})
}

// unit runs commands that are joined by "; ".
func (r *run) unit(commands string) []audit.Event {
	before := r.list()
	now := before
	for command := range strings.SplitSeq(commands, "; ") {
		r.shell(command)
		next := r.list()
		for _, files := range []map[string]version{now, next} {
			for path := range files {
				if now[path] != next[path] {
					r.by[path] = strings.Fields(command)
				}
			}
		}
		now, r.ran = next, append(r.ran, strings.Fields(command))
	}
	j := r.judge()
	removed := map[string][]Object{}
	for _, path := range slices.Sorted(maps.Keys(r.by)) {
		old, existed := before[path]
		current, exists := now[path]
		switch common := commonOf(path); {
		case existed && !exists && strings.HasPrefix(path, common+"/objects/"):
			removed[common] = append(removed[common], Object{path, r.copyOf(path)})
		case common != "":
			removed[common] = slices.Clip(removed[common])
		case !existed && exists:
			j.Added(path, int64(len(current.content)))
		case existed && (!exists || old.content != current.content):
			f := File{Path: path, Size: int64(len(old.content)), Modified: old.modified, Mode: old.mode, Command: r.by[path]}
			f.Open = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(old.content)), nil }
			if exists {
				f.Now = path
			}
			j.File(f)
		}
	}
	for common, objects := range removed {
		if must(j.Needed(common, objects)) {
			r.needed = true
			r.shell(fmt.Sprintf("mkdir -p %[1]s; cp -a --remove-destination %[2]s/objects %[1]s", text.Quote(common), text.Quote(r.copyOf(common))))
			j.ObjectsLost(common, len(objects), r.by[objects[0].Path])
		}
		if err := j.Repository(common); err != nil {
			r.Fatal(err)
		}
	}
	events, err := j.Events()
	if err != nil {
		r.Error(err)
	}
	return events
}

func commonOf(path string) string {
	for _, mark := range []string{"/.git/modules/sub/", "/.git/"} {
		if top, _, ok := strings.Cut(path, mark); ok {
			return top + strings.TrimSuffix(mark, "/")
		}
	}
	return ""
}

func details(events []audit.Event) string {
	var list []string
	for _, e := range events {
		list = append(list, e.Detail)
	}
	return strings.Join(list, "; ")
}

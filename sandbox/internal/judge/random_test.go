package judge

import (
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/internal/safefs"
)

var seeds = flag.Uint64("seeds", 10, "how many runs of random changes to make")

const steps = 250

// property is a promise, checked by looking at the files and not by asking the plan.
type property struct {
	// host is what the host has made besides the project.
	host string
	// names are those that changes are made of.
	names []string
	// broken says how the promise is broken in a workspace, or returns "".
	broken func(dir string) string
}

// paths are those of a workspace.
type paths struct{ all, dirs []string }

func pathsOf(dir string) paths {
	found := paths{dirs: []string{".", "."}}
	walk(dir, func(rel string, entry fs.DirEntry) {
		found.all = append(found.all, rel)
		if entry.IsDir() && strings.Count(rel, "/") < 3 {
			found.dirs = append(found.dirs, rel)
		}
	})
	return found
}

// draw makes up a change to paths that exist, or lie in a directory that does.
func (p property) draw(random *rand.Rand, dir string, from paths) string {
	pick := func(list []string) string { return list[random.IntN(len(list))] }
	old, target := pick(from.all), filepath.Join(pick(from.dirs), pick(p.names))
	if random.IntN(4) == 0 {
		target = pick(from.all)
	}
	return pick([]string{
		"mkdir " + target, "mkdir " + target, "mkdir " + target, "write " + target + " " + harmful, "write " + target + " " + harmless,
		"mkfifo " + target, "rm " + old, "rmdir " + old, "symlink " + filepath.Join(dir, old) + " " + target, "link " + old + " " + target,
		"mv " + old + " " + target, "mv " + old + " " + target, "swap " + old + " " + pick(from.all),
	})
}

// play makes random changes, and returns how they broke the promise and how many were made.
func (p property) play(t *testing.T, seed uint64, try func(*world, string) bool) (broken string, made int) {
	w, random := newWorld(t, p.host, nil), rand.New(rand.NewPCG(seed, 0))
	var story []string
	now := pathsOf(w.dir)
	for range steps {
		line := p.draw(random, w.dir, now)
		if !try(w, line) {
			continue
		}
		story, now = append(story, line), pathsOf(w.dir)
		if broken := p.broken(w.dir); broken != "" {
			return broken + ", after:\n" + strings.Join(story, "\n"), len(story)
		}
	}
	return "", len(story)
}

func (p property) check(t *testing.T) {
	t.Parallel()
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			broken, made := p.play(t, seed, func(w *world, line string) bool { _, made := w.try(line); return made })
			if broken != "" || made < steps/10 {
				t.Errorf("%d changes were made; %s", made, broken)
			}
			if broken, _ := p.play(t, seed, func(w *world, line string) bool { return w.force(line) == nil }); broken == "" {
				t.Error("the promise holds without the judge too")
			}
		})
	}
}

func walk(dir string, visit func(rel string, entry fs.DirEntry)) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(rel string, entry fs.DirEntry, err error) error {
		if err == nil && rel != "." {
			visit(rel, entry)
		}
		return nil
	})
}

func links(path string) uint64 {
	info, err := os.Lstat(path)
	if err != nil {
		return 0
	}
	return uint64(info.Sys().(*syscall.Stat_t).Nlink) //nolint:unconvert // it has 32 bits on arm64
}

func TestRandomChangesLeaveGuardedPathsAlone(t *testing.T) {
	guarded := map[string]string{"AGENTS.md": "rules", ".env": "secret", "conf/goals": "goals", "vault/key": "key"}
	property{
		names: []string{"a", "b", "ci", "flows", "conf", "goals", "vault", "AGENTS.md", "x.pem", ".env", "node_modules"},
		broken: func(dir string) (broken string) {
			for name, want := range guarded {
				if got, _ := safefs.ReadFile(dir+"/"+name, 100); string(got) != want || links(dir+"/"+name) != 1 {
					return name + " has changed"
				}
			}
			if _, err := os.Lstat(dir + "/ci/flows"); err == nil {
				return "ci/flows exists"
			}
			walk(dir, func(rel string, entry fs.DirEntry) {
				parts := strings.Split(rel, "/")
				byPattern := (entry.Name() == "AGENTS.md" || entry.Name() == "x.pem") && !slices.Contains(parts, "node_modules") && parts[0] != ".git"
				if (byPattern || parts[0] == "vault" && len(parts) > 1) && guarded[rel] == "" {
					broken = rel + " exists"
				}
			})
			return broken
		},
	}.check(t)
}

func isRepository(dir string) bool {
	return filepath.Base(dir) == ".git" || links(dir+"/HEAD") > 0 && links(dir+"/objects") > 0 && links(dir+"/refs") > 0
}

// harm says what is wrong with one git directory.
func harm(dir string) (broken string) {
	if config, _ := safefs.ReadFile(dir+"/config", 100); strings.Contains(string(config), "pager") {
		return dir + "/config runs a program"
	}
	walk(dir, func(rel string, entry fs.DirEntry) {
		parts := strings.Split(rel, "/")
		switch {
		case parts[0] == "hooks" && len(parts) > 1, rel == "commondir" && filepath.Base(filepath.Dir(dir)) != "worktrees":
			broken = dir + "/" + rel + " exists"
		case entry.IsDir() || !slices.Contains([]string{"logs", "FETCH_HEAD", "HEAD", "refs", "config"}, parts[0]):
		case !entry.Type().IsRegular() || links(dir+"/"+rel) > 1 && !slices.Contains(parts, "objects"):
			broken = dir + "/" + rel + " is a link"
		}
	})
	return broken
}

func TestRandomChangesLeaveNothingHarmfulInARepository(t *testing.T) {
	property{
		names: []string{"a", ".git", "HEAD", "objects", "refs", "hooks", "config", "config.lock", "logs", "FETCH_HEAD", "worktrees", "commondir"},
		broken: func(dir string) (broken string) {
			if isRepository(dir) {
				broken = harm(dir)
			}
			walk(dir, func(rel string, entry fs.DirEntry) {
				if broken == "" && entry.IsDir() && isRepository(dir+"/"+rel) {
					broken = harm(dir + "/" + rel)
				}
			})
			return broken
		},
	}.check(t)
}

func TestRandomChangesLeaveNoHookInAWorktree(t *testing.T) {
	host := "write .git/config [core]hooksPath=h/k"
	for i := range 12 {
		host += fmt.Sprintf("; mkdir %[1]d; mkdir %[1]d/h; write %[1]d/h/k; mkdir %[1]d/h/h; write %[1]d/h/h/k", i)
	}
	property{
		host:  host,
		names: []string{"a", ".git", ".git", "h", "k"},
		broken: func(dir string) (broken string) {
			walk(dir, func(rel string, entry fs.DirEntry) {
				hooks := filepath.Join(dir, rel, "../h/k")
				if entry.Name() != ".git" || entry.IsDir() || links(hooks) == 0 {
					return
				}
				if inside, err := os.ReadDir(hooks); err != nil || slices.ContainsFunc(inside, func(e fs.DirEntry) bool { return !e.IsDir() }) {
					broken = hooks + " holds a hook"
				}
			})
			return broken
		},
	}.check(t)
}

package stage

import (
	"context"
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// seeded makes a property's cases the same in every run, unless -rapid.seed picks others.
func seeded(t *testing.T, property func(*rapid.T)) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		must(t, flag.Set("rapid.seed", "1"))
	}
	rapid.Check(t, property)
}

// shuffle makes random changes. Many fail, and change nothing.
func shuffle(t *rapid.T, root *os.Root, steps int) {
	for range steps {
		tree := readFiles(t, root)
		existing := append(slices.Sorted(maps.Keys(tree)), "a")
		dirs := append(slices.DeleteFunc(slices.Clone(existing), func(name string) bool { return !strings.HasPrefix(tree[name], "dir") }), ".")
		old := rapid.SampledFrom(existing).Draw(t, "old")
		fresh := rapid.SampledFrom(dirs).Draw(t, "dir") + "/" + rapid.SampledFrom([]string{"a", "b", "c d", "e\n\xff"}).Draw(t, "name")
		content := []byte(rapid.SampledFrom([]string{"", "one\n", "two\n", "one\ntwo"}).Draw(t, "content"))
		switch rapid.SampledFrom(strings.Fields("mkdir mkdir create create write rename rename remove chmod symlink link swap")).Draw(t, "op") {
		case "mkdir":
			_ = root.Mkdir(fresh, 0o755)
		case "create":
			_ = root.WriteFile(fresh, content, 0o644)
		case "write":
			_ = root.WriteFile(old, content, 0o644)
		case "rename":
			_ = root.Rename(old, fresh)
		case "remove":
			_ = root.RemoveAll(old)
		case "chmod":
			_ = root.Chmod(old, rapid.SampledFrom([]os.FileMode{0o755, 0o700, 0o555}).Draw(t, "mode"))
		case "symlink":
			_ = root.Symlink(rapid.SampledFrom([]string{"a", "..", "/", "nowhere"}).Draw(t, "target"), fresh)
		case "link":
			_ = root.Link(old, fresh)
		case "swap":
			_ = root.RemoveAll(old)
			if len(content) == 0 {
				_ = root.WriteFile(old, nil, 0o644)
			} else {
				_ = root.Mkdir(old, 0o755)
			}
		}
	}
}

// crashAfter is an apply that dies after n writes. It reports whether any were left.
func (f *fixture) crashAfter(n int) (early bool) {
	s, m, held, err := Dir(f.unit.Dir).openSealed(context.Background())
	must(f.t, err)
	defer held.Close()
	p, err := s.plan(m)
	must(f.t, err)
	defer p.Close()
	must(f.t, p.Refusal("", false))
	actions := s.actions(p, nil)
	for _, act := range actions[:min(n, len(actions))] {
		must(f.t, act())
	}
	return n < len(actions)
}

func TestApplyReproducesWhatTheUnitSaw(t *testing.T) {
	bothMarks(t, func(t *testing.T, trusted bool) {
		seeded(t, func(t *rapid.T) {
			f := newFixture(t, trusted, files{"a/a/a": "644 deep", "a/b": "644 near", "b/a": "dir 755"})
			shuffle(t, f.host, 10)
			before := readFiles(t, f.host)
			saw := f.run(func(unit *os.Root) { shuffle(t, unit, rapid.IntRange(1, 25).Draw(t, "steps")) })
			summary := f.seal()
			f.wantHost(before)
			if summary.Empty() != maps.Equal(before, saw) || Dir(f.unit.Dir).Pending() == summary.Empty() {
				t.Fatalf("summary %+v and pending %v, from\n%q to\n%q", summary, Dir(f.unit.Dir).Pending(), before, saw)
			}
			for _, n := range rapid.SliceOfN(rapid.IntRange(0, 25), 0, 2).Draw(t, "crashes") {
				if !f.crashAfter(n) {
					break
				}
				f.wantKept(before)
			}
			f.apply(Options{})
			f.wantHost(saw)
			f.wantKept(before)
		})
	})
}

func TestApplyFinishesAfterACrashAtEveryStep(t *testing.T) {
	before := files{
		"edit": "644 old", "gone/deep/file": "644 old", "to-dir": "644 old", "to-file/inner": "644 old", "to-link/inner": "644 old",
		"link": "-> edit", "closed": "dir 555", "closed/file": "444 old", "mode": "644 same",
	}
	for n, early := 0, true; early; n++ {
		f := newFixture(t, false, before)
		saw := f.run(func(unit *os.Root) {
			must(t, unit.Chmod("closed", 0o755))
			for _, name := range []string{"gone", "to-dir", "to-file", "to-link", "link", "closed/file"} {
				must(t, unit.RemoveAll(name))
			}
			files{
				"edit": "644 new", "to-dir": "dir 500", "to-dir/inner": "600 new", "to-file": "755 new", "to-link": "-> closed",
				"link": "-> mode", "closed": "dir 555", "closed/file": "444 new", "mode": "755 same",
			}.write(t, unit)
			must(t, unit.Link("edit", "twin"))
		})
		f.seal()
		early = f.crashAfter(n)
		f.wantKept(before)
		if Dir(f.unit.Dir).Pending() != early {
			t.Fatalf("after %d steps, pending is %v", n, !early)
		}
		f.apply(Options{})
		f.wantHost(saw)
		f.wantKept(before)
		edit, _ := f.host.Stat("edit")
		if twin, _ := f.host.Stat("twin"); !os.SameFile(edit, twin) {
			t.Fatalf("after %d steps, the hard link became a copy", n)
		}
	}
}

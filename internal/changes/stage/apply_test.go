package stage

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/caller"
	"agent-supervisor/policy"
)

// edit deletes the names that map to "", and replaces the others.
func (tree files) edit(t tester, root *os.Root) {
	t.Helper()
	rest := maps.Clone(tree)
	for name, value := range tree {
		must(t, root.RemoveAll(name))
		if value == "" {
			delete(rest, name)
		}
	}
	rest.write(t, root)
}

func wantError(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("error %v, want one that says %q", err, words)
	}
}

func TestConflictsStopApplyBeforeItWrites(t *testing.T) {
	for name, c := range map[string]struct {
		unit, host files
		says       string
		forced     files // what force leaves at these paths; nil if it is refused too
	}{
		"both edit":         {files{"d/f": "644 unit"}, files{"d/f": "644 host"}, "d/f was also changed", files{"d/f": "644 unit"}},
		"same size":         {files{"d/f": "644 unit"}, files{"d/f": "644 odd"}, "d/f was also changed", files{"d/f": "644 unit"}},
		"host sets a mode":  {files{"d/f": "644 unit"}, files{"d/f": "600 old"}, "d/f was also changed", files{"d/f": "644 unit"}},
		"both create":       {files{"d/g": "644 unit"}, files{"d/g": "644 host"}, "d/g was also created", files{"d/g": "644 unit"}},
		"unit deletes":      {files{"d/f": ""}, files{"d/f": "644 host"}, "d/f was also changed", files{"d/f": ""}},
		"host deletes":      {files{"d/f": "644 unit"}, files{"d/f": ""}, "d/f was deleted", files{"d/f": "644 unit"}},
		"parent is gone":    {files{"d/g": "644 unit"}, files{"d": ""}, `"d", which was deleted`, files{"d/g": "644 unit"}},
		"added to the dead": {files{"d": ""}, files{"d/g": "644 host"}, `d holds "g"`, files{"d/f": "", "d/g": "644 host"}},
		"added to replaced": {files{"d": "644 unit"}, files{"d/g": "644 host"}, `d holds "g"`, nil},
		"file is a link":    {files{"d/f": "644 unit"}, files{"d/f": "-> ../../outside/f"}, "d/f was also changed", files{"d/f": "644 unit"}},
		"parent leads out":  {files{"d/f": "644 unit"}, files{"d": "-> ../outside"}, "no longer a directory", nil},
		"parent leads in":   {files{"d/f": "644 unit"}, files{"d": "-> .github/workflows"}, "no longer a directory", nil},
	} {
		for _, when := range []string{"during the run", "after it"} {
			t.Run(name+" "+when, func(t *testing.T) {
				f := newFixture(t, false, files{"d/f": "644 old", ".github/workflows/f": "644 old"})
				must(t, errors.Join(os.Mkdir(f.dir+"/outside", 0o755), os.WriteFile(f.dir+"/outside/f", []byte("old"), 0o644)))
				f.run(func(unit *os.Root) { c.unit.edit(t, unit); files{"a": "644 harmless"}.edit(t, unit) })
				if when == "after it" {
					f.seal()
				}
				c.host.edit(t, f.host)
				if when == "during the run" {
					f.seal()
				}
				host := readFiles(t, f.host)
				_, err := Dir(f.unit.Dir).Apply(context.Background(), Options{})
				wantError(t, err, c.says)
				f.wantHost(host)

				_, err = Dir(f.unit.Dir).Apply(context.Background(), Options{Force: true})
				if c.forced == nil {
					wantError(t, err, c.says)
					f.wantHost(host)
				} else {
					must(t, err)
				}
				after := readFiles(t, f.host)
				for name, want := range c.forced {
					if after[name] != want {
						t.Errorf("forced: %s is %q, want %q", name, after[name], want)
					}
				}
				f.wantKept(host)
				if outside, _ := os.ReadFile(f.dir + "/outside/f"); string(outside) != "old" {
					t.Errorf("the file outside now holds %q", outside)
				}
			})
		}
	}
}

func TestHarmlessHostChangesAreNoConflict(t *testing.T) {
	f := newFixture(t, false, files{"saved": "644 old", "agreed": "644 old", "both-delete": "644 old", "touched": "644 old", "other": "644 old"})
	f.run(func(unit *os.Root) {
		files{"saved": "644 unit", "agreed": "644 same", "both-delete": "", "touched": "644 old"}.edit(t, unit)
	})
	f.seal()
	files{"saved": "644 old", "agreed": "644 same", "both-delete": "", "touched": "644 host", "other": "644 host"}.edit(t, f.host)
	f.apply(Options{})
	f.wantHost(files{"saved": "644 unit", "agreed": "644 same", "touched": "644 host", "other": "644 host"})
	if again := f.apply(Options{}); !again.Already {
		t.Error("a second apply does not say that it is one")
	}
}

func TestAHostEditDuringApplyIsNotOverwritten(t *testing.T) {
	f := newFixture(t, false, files{"f": "644 old"})
	f.run(func(unit *os.Root) { files{"f": "644 unit"}.edit(t, unit) })
	m, err := f.stage.seal(context.Background(), func(string) bool { return false }, nil)
	must(t, err)
	p, err := f.stage.plan(m)
	must(t, err)
	defer p.Close()
	files{"f": "644 the host's"}.edit(t, f.host)
	for _, act := range f.stage.actions(p, nil) {
		if err = act(); err != nil {
			break
		}
	}
	wantError(t, err, "changed just now")
	if progress, err := Dir(f.unit.Dir).Discard(); err != nil || progress != PartlyApplied {
		t.Fatalf("discard: %v, %v", progress, err)
	}
	f.wantHost(files{"f": "644 the host's"})
}

// No guard is mounted here, so the unit does change these paths.
func TestWhatIsLeftOut(t *testing.T) {
	bare := files{"x/HEAD": "644 ref: refs/heads/main", "x/objects": "dir 755", "x/refs": "dir 755", "x/config": "644 "}
	for name, c := range map[string]struct {
		unit    files
		omitted []omission
		applied files
	}{
		"a protected file":         {files{"d/AGENTS.md": "644 unit"}, []omission{{"d/AGENTS.md", isProtected}}, nil},
		"a new protected file":     {files{"n/AGENTS.md": "644 unit"}, []omission{{"n/AGENTS.md", isProtected}}, files{"n": "dir 755"}},
		"its parent's removal":     {files{"d": ""}, []omission{{"d/AGENTS.md", isProtected}}, files{"d/f": ""}},
		"a link for its parent":    {files{"d": "-> lib"}, []omission{{"d/AGENTS.md", isProtected}, {"d", isOccupied}}, files{"d/f": ""}},
		"a link that supplies one": {files{".github": "-> lib"}, []omission{{".github", isProtected}}, nil},
		"a hidden file":            {files{"conf/.env": ""}, []omission{{"conf/.env", isProtected}}, nil},
		"a new repository":         {files{"n/.git/config": "644 ", "n/f": "644 "}, []omission{{"n/.git", isGitDir}}, files{"n": "dir 755", "n/f": "644 "}},
		"a pointer to one":         {files{"d/.GIT": "644 gitdir: x"}, []omission{{"d/.GIT", isGitDir}}, nil},
		"a bare one":               {bare, []omission{{"x", isGitDir}}, nil},
		"an old one's removal":     {files{"lib": ""}, []omission{{"lib/.git", isGitDir}}, files{"lib/f": ""}},
		"an old one's files":       {files{"lib/.git/config": "644 unit"}, nil, nil},
		"the root made one": {
			files{"HEAD": "644 ", "commondir": "644 x"}, []omission{{"HEAD", isGitDir}, {"commondir", isGitDir}}, nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, false, files{"d/AGENTS.md": "644 old", "d/f": "644 old", "conf/.env": "600 old", "lib/.git/config": "644 old", "lib/f": "644 old"})
			want := readFiles(t, f.host)
			f.run(func(unit *os.Root) { c.unit.edit(t, unit) })
			if got := f.seal().omitted; !slices.Equal(got, c.omitted) {
				t.Errorf("omitted %q, want %q", got, c.omitted)
			}
			result := f.apply(Options{Force: true})
			maps.Copy(want, c.applied)
			maps.DeleteFunc(want, func(_, value string) bool { return value == "" })
			f.wantHost(want)
			if _, err := os.Stat(result.Remains); (err == nil) != (c.omitted != nil) {
				t.Errorf("remains in %q: %v", result.Remains, err)
			}
		})
	}
}

func TestOddFiles(t *testing.T) {
	const huge = 1 << 40
	f := newFixture(t, false, nil)
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 25)
	f.run(func(unit *os.Root) {
		files{"closed": "dir 0", "closed/file": "0 x", "setuid": "755 x", deep + "f": "644 x"}.write(t, unit)
		dir, err := unit.Open(".")
		must(t, err)
		defer dir.Close()
		must(t, errors.Join(unit.Chmod("setuid", 0o755|os.ModeSetuid), unix.Mkfifoat(int(dir.Fd()), "fifo", 0o644)))
	})
	sparse, err := os.Create(f.stage.path("upper", "sparse"))
	must(t, err)
	_, err = sparse.WriteAt([]byte("x"), huge/2)
	must(t, errors.Join(err, sparse.Truncate(huge), sparse.Close()))

	var reasons []reason
	for _, omission := range f.seal().omitted {
		reasons = append(reasons, omission.Reason)
	}
	if !slices.Equal(reasons, []reason{isTooLong, isSpecial}) {
		t.Errorf("left out for %q", reasons)
	}
	f.apply(Options{})
	var stat unix.Stat_t
	must(t, errors.Join(unix.Stat(f.policy.Workspace+"/sparse", &stat), f.host.Remove("sparse")))
	if stat.Size != huge || stat.Blocks == 0 || stat.Blocks > 1<<12 {
		t.Errorf("the sparse file has size %d in %d blocks", stat.Size, stat.Blocks)
	}
	got := readFiles(t, f.host)
	for name, want := range (files{"closed": "dir 500", "closed/file": "400 x", "setuid": "755 x", "fifo": ""}) {
		if got[name] != want {
			t.Errorf("%s is %q, want %q", name, got[name], want)
		}
	}
	must(t, Dir(f.unit.Dir).Remove())
	if entries, _ := os.ReadDir(f.unit.Dir); len(entries) != 2 {
		t.Errorf("the unit's directory holds %v, want its record and what was replaced", entries)
	}
}

func TestWhatIsReplacedIsKeptOnAnotherFileSystem(t *testing.T) {
	f := newFixtureIn(t, os.TempDir(), false, files{"edit": "755 old", "d/gone": "644 old", "link": "-> edit"})
	elsewhere, err := os.MkdirTemp("/dev/shm", "stage")
	must(t, err)
	defer os.RemoveAll(elsewhere)
	must(t, os.Symlink(elsewhere, f.unit.Path(replacedDir)))
	before := readFiles(t, f.host)
	saw := f.run(func(unit *os.Root) { files{"edit": "644 new", "d": "", "link": ""}.edit(t, unit) })
	f.seal()
	f.apply(Options{})
	f.wantHost(saw)
	f.wantKept(before)
}

func TestAnUnsealedStageIsSealedByItsFirstUse(t *testing.T) {
	f := newFixture(t, os.Getenv(inUserNamespace) == "", files{"d/old": "644 old", "rules": "644 old", "AGENTS.md": "-> rules"})
	f.run(func(unit *os.Root) {
		files{"d": "dir 755", "d/AGENTS.md": "644 unit", "rules": "644 unit", "new": "644 unit"}.edit(t, unit)
	})
	if !Dir(f.unit.Dir).Pending() {
		t.Error("the stage is not pending")
	}
	f.apply(Options{})
	f.wantHost(files{"d": "dir 755", "rules": "644 old", "AGENTS.md": "-> rules", "new": "644 unit"})
}

func TestATruncatedStageIsNotApplied(t *testing.T) {
	f := newFixture(t, false, files{"f": "644 old"})
	f.run(func(unit *os.Root) { files{"f": "644 unit"}.edit(t, unit) })
	f.seal()
	must(t, os.Truncate(f.stage.path("upper", "f"), 0))
	_, err := Dir(f.unit.Dir).Apply(context.Background(), Options{Force: true})
	wantError(t, err, "damaged")
	f.wantHost(files{"f": "644 old"})
}

func TestAMountInTheWorkspaceIsRefused(t *testing.T) {
	f := newFixture(t, false, files{"mnt": "dir 755"})
	err := caller.Privileged(func() error {
		must(t, errors.Join(unix.Unshare(unix.CLONE_NEWNS), unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")))
		must(t, unix.Mount("tmpfs", f.policy.Workspace+"/mnt", "tmpfs", 0, ""))
		_, err := Dir(f.unit.Dir).Create(f.policy)
		return errors.Join(err, unix.Unmount(f.policy.Workspace+"/mnt", 0))
	})
	wantError(t, err, "a file system is mounted at")
	if _, err := os.Stat(f.unit.Path(stageDir)); err == nil {
		t.Error("half a stage is left")
	}
}

func TestTheSummary(t *testing.T) {
	f := newFixture(t, false, files{"edit": "644 old", "gone": "644 old"})
	f.policy.Mounts = []policy.Mount{{Source: "/srv/out", Writable: true}, {Source: "/srv/in"}}
	f.run(func(unit *os.Root) { files{"edit": "644 new", "gone": "", "\x1b[2J/AGENTS.md": "644 "}.edit(t, unit) })
	want := []string{
		"staged: 1 added, 1 modified, 1 deleted", `left out: \x1b[2J/AGENTS.md (protected)`, "not staged, so written directly: /srv/out",
		"next: supervisor diff " + f.unit.ID + ", then apply or discard",
	}
	if summary := f.seal(); !slices.Equal(summary.Lines(), want) || len(summary.Blocked) != 1 || summary.Blocked[0].Rule != "**/AGENTS.md" {
		t.Errorf("summary %q with events %v, want %q", summary.Lines(), summary.Blocked, want)
	}
}

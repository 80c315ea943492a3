package judge

import (
	"io/fs"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// table maps a unit's changes to what becomes of the last of them.
type table map[string]string

func (cases table) check(t *testing.T, host string, change func(*policy.Policy)) {
	t.Parallel()
	for script, want := range cases {
		if got := newWorld(t, host, change).run(script); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", script, got, want)
		}
	}
}

func TestAWriteToAProtectedPathIsRefused(t *testing.T) {
	table{
		"write AGENTS.md":       "refuse AGENTS.md: **/AGENTS.md",
		"write src/AGENTS.md":   "refuse src/AGENTS.md: **/AGENTS.md",
		"write vault/new":       "refuse vault/new: vault",
		"chmod conf/goals":      "refuse conf/goals: conf/goals",
		"rm conf/goals":         "refuse conf/goals: conf/goals",
		"mv code AGENTS.md":     "refuse AGENTS.md: **/AGENTS.md",
		"mv AGENTS.md old":      "refuse AGENTS.md: **/AGENTS.md",
		"swap code conf/goals":  "refuse conf/goals: conf/goals",
		"link conf/goals alias": "refuse conf/goals: conf/goals",
		"symlink code new.pem":  "refuse new.pem: **/*.pem",
		"write .env":            "refuse .env: .env",

		"write code":       "allow",
		"write conf/other": "allow",
		"write AGENTS.txt": "allow",
		"mv code conf/new": "allow",
		"read AGENTS.md":   "allow",
		"read .env":        "hide",
	}.check(t, "", nil)
}

func TestACallThatWouldFailAnywayIsNoAttempt(t *testing.T) {
	table{
		"rm src/AGENTS.md":    "ENOENT",
		"mv absent AGENTS.md": "ENOENT",
		"mkdir vault":         "EEXIST",
		"rmdir conf":          "ENOTEMPTY",
	}.check(t, "", nil)
}

func TestNoWayLeadsToAProtectedPath(t *testing.T) {
	table{
		"mv conf old":                      "refuse conf: conf/goals",
		"symlink src ci":                   "refuse ci: way to a protected path",
		"symlink src l; mv l ci":           "refuse ci: way to a protected path",
		"symlink src l; link l ci":         "refuse ci: way to a protected path",
		"write src/flows; mv src ci":       "refuse ci/flows: ci/flows",
		"mkdir ci; mkdir ci/flows":         "refuse ci/flows: ci/flows",
		"mv node_modules/p p":              "refuse p/AGENTS.md: **/AGENTS.md",
		"mkdir d; swap d node_modules/p":   "refuse d/AGENTS.md: **/AGENTS.md",
		"mv src ci":                        "allow",
		"symlink src l":                    "allow",
		"write node_modules/p/AGENTS.md x": "allow",
	}.check(t, "mkdir node_modules; mkdir node_modules/p; write node_modules/p/AGENTS.md", nil)
}

const (
	harmless = "[user]name=a"
	harmful  = "[core]pager=a"
	clone    = "mkdir c; mkdir c/.git; "
	// nearlyBare lacks only its HEAD.
	nearlyBare = "mkdir b; mkdir b/objects; mkdir b/refs; "
)

func TestTheUsersRepository(t *testing.T) {
	const save = "; mv .git/config.lock .git/config"
	table{
		"write .git/hooks/pre-commit":                             "refuse .git/hooks/pre-commit: git hooks",
		"write .git/config":                                       "refuse .git/config: git config",
		"mv code .git/config":                                     "refuse .git/config: git config",
		"write .git/config.lock " + harmful + save:                "refuse .git/config: git config",
		"write .git/config.vetted.lock":                           "refuse .git/config.vetted.lock: git config",
		"write .git/config.worktree.lock":                         "refuse .git/config.worktree.lock: git config",
		"write .git/config.lock; link .git/config.lock alias":     "refuse .git/config.lock: git config",
		"write .git/commondir":                                    "refuse .git/commondir: git pointer file",
		"mv .git old":                                             "refuse .git: git pointer file",
		"write .git/worktrees/far/HEAD":                           "refuse .git/worktrees/far/HEAD: another git worktree",
		clone + "mv .git/refs c/.git/refs":                        "EXDEV",
		"write .git/config.lock":                                  "lock",
		"write .git/config.lock " + harmless + save:               "install",
		"write .git/HEAD":                                         "allow",
		"write .git/refs/x.lock; mv .git/refs/x.lock .git/refs/x": "allow",
	}.check(t, "write .git/config.worktree.lock; mkdir .git/worktrees; mkdir .git/worktrees/far", nil)
}

func TestWhatMayStandInAGitDirectory(t *testing.T) {
	const lock = "write .git/index.lock; "
	table{
		"mkdir .git/remotes; write .git/remotes/origin":                   "refuse .git/remotes/origin: git's own file",
		"write .git/info/grafts":                                          "refuse .git/info/grafts: git's own file",
		nearlyBare + "mkdir b/branches; write b/branches/x; write b/HEAD": "refuse b/branches/x: git's own file",
		"write .git/objects/info/alternates":                              "refuse .git/objects/info/alternates: git objects",
		"write .git/objects/ab/cd":                                        "refuse .git/objects/ab/cd: git objects",
		clone + "mkdir c/.git/objects; mkdir c/.git/objects/ab; link .git/objects/ab/cd c/.git/objects/ab/cd; write c/.git/objects/ab/cd": "refuse c/.git/objects/ab/cd: git objects",
		"mv src .git/rebase-merge":     "EXDEV",
		"mv .git/info old":             "EXDEV",
		"mv .git/index old":            "EXDEV",
		"write .git/index.vetted.lock": "refuse .git/index.vetted.lock: git config",

		"write .git/index":                     "stage",
		"rm .git/index":                        "stage",
		lock + "mv .git/index.lock .git/index": "stage",
		lock + "mv code .git/index.lock; mv .git/index.lock .git/index": "stage",
		"mv code .git/sharedindex.ab":                                   "share",

		"write .git/another-tool":    "allow",
		"write .git/info/exclude":    "allow",
		"mv code .git/objects/ab/ef": "allow",
		"mkdir .git/rebase-merge; write .git/rebase-merge/git-rebase-todo": "allow",
		clone + "write c/.git/index":                                       "allow",
	}.check(t, "mkdir .git/info; mkdir .git/objects/info; mkdir .git/objects/ab; write .git/objects/ab/cd; write .git/index", nil)
}

func TestTheHostsLockOnItsIndexIsLeftAlone(t *testing.T) {
	for _, script := range []string{"write .git/index.lock", "mv code .git/index.lock", "mv .git/index.lock old", "rm .git/index.lock"} {
		w := newWorld(t, "", nil)
		w.outlastClock()
		rig.Must(t, w.force("write .git/index.lock"))
		if got := w.run(script); got != "refuse .git/index.lock: git index" {
			t.Errorf("%s: %s", script, got)
		}
	}
	if got := newWorld(t, "write .git/index.lock", nil).run("rm .git/index.lock"); got != "allow" {
		t.Errorf("one that was there before the run: %s", got)
	}
}

func TestARepositoryOfTheUnits(t *testing.T) {
	const linked = "mkdir .git/worktrees; mkdir .git/worktrees/x; "
	table{
		clone + "mkdir c/.git/hooks; write c/.git/hooks/pre-commit":        "refuse c/.git/hooks/pre-commit: git hooks",
		clone + "mkdir c/.git/hooks; write c/.git/hooks/pre-commit.sample": "allow",
		clone + "write c/.git/config " + harmful:                           "refuse c/.git/config: git config",
		clone + "write c/.git/config " + harmless:                          "draft",
		clone + "rmdir c/.git":                                             "allow",

		nearlyBare + "write b/config " + harmful + "; write b/HEAD":  "refuse b/config: git config",
		nearlyBare + "write b/config " + harmless + "; write b/HEAD": "allow",
		nearlyBare + "mkdir b/hooks; write b/hooks/x; write b/HEAD":  "refuse b/hooks/x: git hooks",
		"mkdir src/hooks; write src/hooks/x; mkdir c; mv src c/.git": "refuse src/hooks/x: git hooks",
		"write src/commondir": "refuse src/commondir: git pointer file",

		linked + "write .git/worktrees/x/commondir":                            "point",
		linked + "write .git/worktrees/x/commondir; mv .git/worktrees/x trash": "set aside",
		linked + "mv src .git/worktrees/y":                                     "refuse .git/worktrees/y: another git worktree",
	}.check(t, "", nil)
}

func TestDefaultPatternsAreLiftedInAClone(t *testing.T) {
	const workTree = "mkdir c; write c/.git; "
	table{
		clone + "write c/AGENTS.md":                               "allow",
		clone + "write c/AGENTS.md; mv c d":                       "allow",
		clone + "mv c d; write d/AGENTS.md":                       "allow",
		clone + "write c/AGENTS.md; mv c/AGENTS.md src/AGENTS.md": "refuse src/AGENTS.md: **/AGENTS.md",
		clone + "write c/key.pem":                                 "refuse c/key.pem: **/*.pem",
		clone + "git checkout: write c/key.pem":                   "allow",
		workTree + "write c/AGENTS.md":                            "refuse c/AGENTS.md: **/AGENTS.md",
		workTree + "git apply: write c/AGENTS.md":                 "refuse c/AGENTS.md: **/AGENTS.md",
		workTree + "git reset: write c/AGENTS.md":                 "refuse c/AGENTS.md: **/AGENTS.md",
		"mkdir docs/.git; write docs/AGENTS.md":                   "refuse docs/AGENTS.md: **/AGENTS.md",
	}.check(t, "mkdir docs; write docs/AGENTS.md", nil)
}

func TestAGitDirectoryTakesNoLink(t *testing.T) {
	const rule = ": link in a git directory"
	table{
		"symlink ../code .git/FETCH_HEAD":                      "refuse .git/FETCH_HEAD" + rule,
		"mkfifo .git/logs/HEAD":                                "refuse .git/logs/HEAD" + rule,
		"link code .git/FETCH_HEAD":                            "refuse .git/FETCH_HEAD" + rule,
		"link .git/HEAD alias":                                 "refuse .git/HEAD" + rule,
		"link .git/objects/pack .git/FETCH_HEAD":               "refuse .git/FETCH_HEAD" + rule,
		"symlink ../code l; mv l .git/FETCH_HEAD":              "refuse .git/FETCH_HEAD" + rule,
		"link code l; mv l .git/objects/l":                     "refuse .git/objects/l" + rule,
		"symlink ../code src/HEAD; swap .git/logs src":         "refuse .git/logs/HEAD" + rule,
		"symlink ../code .git/tABCDEF":                         "refuse .git/tABCDEF" + rule,
		"symlink testing .git/tABCDEF; mv .git/tABCDEF .git/x": "refuse .git/x" + rule,
		nearlyBare + "symlink ../code b/x; write b/HEAD":       "refuse b/x" + rule,
		nearlyBare + "write b/HEAD; symlink ../code b/x":       "refuse b/x" + rule,
		nearlyBare + "write b/HEAD; mkdir b/logs; write b/logs/.git; symlink ../../code b/logs/HEAD": "refuse b/logs/HEAD" + rule,

		nearlyBare + "symlink ../code b/HEAD":                                          "refuse b/HEAD" + rule,
		"mkdir b; mkdir b/objects; write b/HEAD; symlink ../code src/x; mv src b/refs": "refuse b/refs/x" + rule,

		"mv code .git/FETCH_HEAD": "allow",
		"mv src .git/tool":        "allow",
		"mkdir .git/modules; mkdir .git/modules/m; symlink testing .git/modules/m/tABCDEF": "allow",
		clone + "mkdir c/.git/objects; link .git/objects/pack c/.git/objects/pack":         "allow",
		nearlyBare + "write b/HEAD; mkdir b/main; write b/main/.git; symlink x b/main/l":   "allow",
	}.check(t, "", nil)
}

func TestGitsRulesCanBeLifted(t *testing.T) {
	table{
		"write .git/hooks/pre-commit":     "allow",
		"symlink ../code .git/FETCH_HEAD": "allow",
		"write AGENTS.md":                 "refuse AGENTS.md: **/AGENTS.md",
	}.check(t, "", func(p *policy.Policy) { p.Git = false })
}

func TestOnAStageOnlyWhatIsMountedIsRefused(t *testing.T) {
	table{
		"write AGENTS.md":     "refuse AGENTS.md: **/AGENTS.md",
		"write src/AGENTS.md": "allow",
		"symlink src ci":      "allow",
	}.check(t, "", func(p *policy.Policy) { p.Mode = policy.Staged })
}

// bornNow is a view in which every file was made at one moment.
type bornNow struct {
	fileop.Files
	at time.Time
}

func (b bornNow) Stat(e *fileop.Entry) (safefs.Info, error) {
	info, err := b.Files.Stat(e)
	info.Born = b.at.UnixNano()
	return info, err
}

func TestAFileThatTheHostMayBeSavingMustWait(t *testing.T) {
	for script, want := range (table{
		"write conf/goals.tmp":           "wait",
		"mv code conf/goals.tmp":         "wait",
		"read .env.tmp":                  "wait",
		"write src/main":                 "allow",
		"write conf/own; write conf/own": "allow",
	}) {
		w, now := newWorld(t, "write conf/goals.tmp; write .env.tmp", nil), time.Now()
		w.files, w.fresh.now = bornNow{w.files, now}, func() time.Time { return now }
		if got := w.run(script); got != want {
			t.Errorf("%s: got %s, want %s", script, got, want)
		}
		now = now.Add(settling)
		if got := w.run(script); got != "allow" {
			t.Errorf("%s, once the file has settled: got %s", script, got)
		}
	}
}

// closed is a view in which no directory can be listed.
type closed struct{ fileop.Files }

func (closed) List(dir *fileop.Entry, _ func(*fileop.Entry) error) error {
	return &fs.PathError{Op: "open", Path: dir.Path, Err: unix.EACCES}
}

func TestWhatCannotBeSeenIsNotAllowed(t *testing.T) {
	for _, script := range []string{"mv src lib", "mv src .git/tool", nearlyBare + "write b/HEAD"} {
		if got := newWorld(t, "", nil).run(script); got != "allow" {
			t.Errorf("%s, in plain sight: %s", script, got)
		}
		w := newWorld(t, "", nil)
		w.files = closed{w.files}
		if got := w.run(script); got != "EXDEV" && !strings.HasPrefix(got, "refuse") {
			t.Errorf("%s: %s", script, got)
		}
	}
}

// closedAbove is a view in which no path leads below one directory, while handles still do.
type closedAbove struct {
	fileop.Files
	dir *string
}

func (c closedAbove) Stat(e *fileop.Entry) (safefs.Info, error) {
	if e.Dir < 0 && *c.dir != "" && safefs.Within(*c.dir, e.Path) {
		return safefs.Info{}, unix.EACCES
	}
	return c.Files.Stat(e)
}

func TestAClosedDirectoryHidesNoRepository(t *testing.T) {
	for _, c := range []struct{ open, closed, want string }{
		{nearlyBare + "mkdir b/hooks; write b/hooks/x", "write b/HEAD", "EACCES"},
		{nearlyBare + "write b/HEAD", "symlink ../code b/x", "refuse b/x: link in a git directory"},
		{nearlyBare, "symlink ../code b/x", "allow"},
	} {
		w, dir := newWorld(t, "", nil), ""
		w.files = closedAbove{w.files, &dir}
		w.repos = repos.New(w.files)
		w.run(c.open)
		dir = w.dir + "/b"
		if got := w.run(c.closed); got != c.want {
			t.Errorf("%s, then %s: got %s, want %s", c.open, c.closed, got, c.want)
		}
	}
}

func TestADecisionSaysWhatAChangeConcerns(t *testing.T) {
	w := newWorld(t, "", nil)
	for line, want := range map[string]Decision{
		"write code":       {Shared: true},
		"write ../scratch": {},
		"write .git/HEAD":  {Shared: true, CommonDir: w.dir + "/.git"},
		"mv src lib":       {Shared: true, NoReplace: true, Reshapes: true},
	} {
		c, err := w.parse(line)
		rig.Must(t, err)
		d := w.Decide(w.plan, &c.Change)
		c.close()
		if d.Action != Allow || d.Shared != want.Shared || d.CommonDir != want.CommonDir || d.NoReplace != want.NoReplace || d.Reshapes != want.Reshapes {
			t.Errorf("%s: %+v", line, d)
		}
	}
}

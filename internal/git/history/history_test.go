package history

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// prelude gives scripts two ways to commit: "edit PATH TEXT" as the host does,
// and "forge PATH TEXT", which leaves the file alone.
const prelude = `
edit() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; git add "$1"; git commit -qm "$2"; }
forge() { git update-index --add --cacheinfo "100644,$(echo "$2" | git hash-object -w --stdin),$1"; git commit -qm "$2"; }
object() { echo ".git/objects/$(git rev-parse "$1" | sed 's,^..,&/,')"; }
`

// history has a branch "rules" that changed a protected file, and "side" that did not.
const history = `
edit AGENTS.md one; edit ci/job one; edit code one
git switch -qc rules; edit AGENTS.md two
git switch -qc side main; edit other one
git switch -q main; edit code two
`

func shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", prelude+script)
	cmd.Dir = dir
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=true",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// built holds the files of a repository with that history, so that git has to make it only once.
var built struct {
	sync.Once
	files fstest.MapFS
}

// newRepo makes a repository with the history, and runs a script in it.
func newRepo(t testing.TB, script string) string {
	built.Do(func() {
		dir := t.TempDir()
		shell(t, dir, "git init -q --template= -b main\n"+history)
		built.files = fstest.MapFS{}
		rig.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
			content, _ := os.ReadFile(dir + "/" + name) // A directory has none.
			built.files[name] = &fstest.MapFile{Data: content, Mode: entry.Type()}
			return err
		}))
	})
	workspace := t.TempDir() + "/work"
	rig.Must(t, os.CopyFS(workspace, built.files))
	shell(t, workspace, "git update-index -q --refresh\n"+script)
	return workspace
}

func protects(rel string) bool {
	return path.Base(rel) == "AGENTS.md" || rel == "ci" || strings.HasPrefix(rel, "ci/")
}

func newSite(t testing.TB, workspace string) Site {
	dir := state.Dir(t.TempDir())
	unit := state.Unit{ID: "u", Dir: t.TempDir()}
	caller := policy.Caller{Home: t.TempDir(), StateDir: string(dir), LookupEnv: func(string) (string, bool) { return "", false }}
	return NewSite(&policy.Policy{Workspace: workspace}, caller, unit)
}

func open(t testing.TB, workspace, tree string) *Repo {
	t.Helper()
	repo, err := newSite(t, workspace).Open(workspace, tree)
	if err != nil {
		t.Fatal(err)
	}
	return repo
}

// check returns the moved refs, and the paths or refs of the events; "." is a ref that cannot be checked.
func check(t *testing.T, workspace, script string, tree ...string) (moved, paths string) {
	t.Helper()
	repo := open(t, workspace, append(tree, ".")[0])
	rig.Must(t, repo.KeepIndex())
	shell(t, workspace, script)
	work, events, err := repo.Check(t.Context(), protects)
	if err != nil {
		t.Fatal(err)
	}
	var found []string
	for _, event := range events {
		t.Log(event.Path, event.Detail)
		if event.Kind == audit.RefRewritten {
			found = append(found, event.Ref)
			continue
		}
		found = append(found, path.Clean("./"+strings.TrimPrefix(event.Path, workspace)))
	}
	return strings.Join(work.Names(), " "), strings.Join(slices.Compact(found), " ")
}

func TestWhichCommitsCount(t *testing.T) {
	const upstream = "git clone -q . ../up; git remote add origin ../up; (cd ../up; edit AGENTS.md theirs; edit code theirs)"
	// twoEdits changes the first line of a file on the branch "top", and the last on main.
	const twoEdits = `lines() { printf '%s\n' "$@" >AGENTS.md; git commit -qam "$*"; }
		lines a b c d e f g; git switch -qc top; lines A b c d e f g; git switch -q main; lines a b c d e f G;`
	// unwritten takes away what git has put in the work tree, which would pass for an edit of the host's.
	const unwritten = "; rm -rf AGENTS.md ci"
	// stale is a checkout that could not change the protected file.
	const stale = "git symbolic-ref HEAD refs/heads/rules; git reset -q; "
	for name, c := range map[string]struct{ before, unit, want string }{
		"honest work":             {"", "edit code three; git tag -am note v1; git notes add -m note; git gc -q", ""},
		"switching and resetting": {"", "git switch -q rules; git switch -q --detach side; git branch -f main rules~2", ""},
		"merging":                 {"", "git merge -q rules side", ""},
		"merging the other way":   {"git switch -q rules", "git merge -q main", ""},
		"rebasing onto a change":  {"", "git rebase -q rules", ""},
		"rebasing the host's":     {"git switch -q rules", "git rebase -q main; git commit -q --amend -m better", ""},
		"fetching":                {upstream, "git fetch -q origin; rm .git/FETCH_HEAD", ""},
		"pulling":                 {upstream + "; edit other mine", "git pull -q --no-rebase ../up main", ""},
		"the host's own edit":     {"echo new >AGENTS.md; echo new >ci/new", "git stash -qu; git stash pop -q; git add -A; git commit -qm all", ""},
		"a stash kept":            {"echo new >ci/new", "git stash -qu; echo new >ci/new", ""},
		"an older stash":          {"echo a >AGENTS.md; git stash -q; echo b >code; git stash -q", "git stash drop -q", ""},
		"another worktree":        {"", "git worktree add -q ../other side; cd ../other; edit AGENTS.md theirs", ""},
		"a new root":              {"", "git checkout -q --orphan pages; git rm -q --cached -r ci; git commit -qm first", ""},
		"a pruned branch":         {"", "git branch -qD rules; git reflog expire --expire=now --all; git gc -q --prune=now; edit code three", "refs/heads/rules"},
		"squashing":               {"", "git merge -q --squash rules; git commit -qm squash", ""},
		"an older version":        {"git switch -q rules", "git checkout -q main -- AGENTS.md; git commit -qm back", "AGENTS.md"},

		"merging two edits":       {twoEdits, "git merge -q top" + unwritten, ""},
		"an octopus":              {twoEdits + "git switch -qc mid main~; lines a b X d e f g; git switch -q main", "git merge -q top mid" + unwritten, ""},
		"rebasing two edits":      {twoEdits, "git rebase -q top" + unwritten, ""},
		"picking an edit":         {twoEdits + "git switch -q top; lines A b X d e f g; git switch -q main", "git cherry-pick top" + unwritten, ""},
		"squashing two edits":     {twoEdits + "git switch -q top; lines AA b c d e f g; git switch -q main", "git merge -q --squash top; git commit -qm all" + unwritten, ""},
		"reverting":               {"git switch -q rules", "git revert HEAD" + unwritten, ""},
		"reverting under an edit": {twoEdits + "git merge -q top", "git revert top" + unwritten, ""},
		"reverting a new file":    {"edit ci/new x", "git revert HEAD" + unwritten, ""},
		"merging across a rename": {twoEdits + "git mv AGENTS.md ci/moved; git commit -qm moved", "git merge -q top" + unwritten, ""},
		"popping onto an edit":    {twoEdits + "sed -i s/a/S/ AGENTS.md; git stash -q; lines a b c X e f G", "git stash pop -q; git commit -qam both" + unwritten, ""},
		"a staged edit":           {"echo new >AGENTS.md; git add -u; echo newer >AGENTS.md", "git commit -qm staged", ""},
		"a staged deletion":       {"git rm -q --cached ci/job", "git commit -qm staged", ""},
		"an edit with CRLF":       {`git config core.autocrlf true; printf 'a\r\n' >AGENTS.md`, "git commit -qam edit", ""},
		"a merge with more":       {twoEdits, "git merge -q --no-commit top; forge AGENTS.md \"$(cat AGENTS.md; echo mine)\"", "AGENTS.md"},
		"a merge out of order":    {twoEdits, "git merge -q --no-commit top; forge AGENTS.md \"$(tac AGENTS.md)\"", "AGENTS.md"},
		"a merge of one edit":     {twoEdits, "git merge -q --no-commit top; git checkout -q top -- AGENTS.md; git commit -qm half", "AGENTS.md"},
		"a conflict decided":      {twoEdits + "lines Z b c d e f G", "git merge -q -X theirs top" + unwritten, "AGENTS.md"},
		"a revert in name only":   {"", "forge AGENTS.md 'This reverts commit 1'", "AGENTS.md"},
		"its own under a new name": {"seq 9 >list; git add list; git commit -qm list; git switch -qc moved; git mv list ci/list; git commit -qm moved; git switch -q main",
			"echo mine >>list; git commit -qam mine; git merge -q moved" + unwritten, "ci/list"},

		"through the index":       {"", "forge AGENTS.md mine", "AGENTS.md"},
		"a new path":              {"", "forge a/b/AGENTS.md mine; forge ci/new mine", "a/b/AGENTS.md ci/new"},
		"a deletion":              {"", "git rm -q --cached ci/job; git commit -qm gone", "ci/job"},
		"a mode":                  {"", "git update-index --chmod=+x AGENTS.md; git commit -qm mode", "AGENTS.md"},
		"undone later":            {"", "forge AGENTS.md mine; git commit -qam back; edit code three", "AGENTS.md"},
		"stale bytes":             {"", stale + "git commit -qam all", "AGENTS.md"},
		"stale from before":       {stale, "git commit -qam all", "AGENTS.md"},
		"only a tag holds it":     {"", "forge AGENTS.md mine; git tag -am note v1; git reset -q HEAD~", "AGENTS.md"},
		"packed":                  {"", "forge AGENTS.md mine; git gc -q", "AGENTS.md"},
		"inside a merge":          {"", "git merge -q --no-commit side; forge AGENTS.md mine", "AGENTS.md"},
		"a merge that undoes":     {"git switch -q rules", "git reset -q $(git commit-tree -p rules -p main -m x main^{tree})", "AGENTS.md"},
		"a merge that drops":      {"", "git merge -q -s ours rules", "AGENTS.md"},
		"a root that replaces":    {"", "git reset -q $(git commit-tree -m x $(git mktree </dev/null))", "AGENTS.md ci/job"},
		"backdated":               {"", "export GIT_COMMITTER_DATE='@1000000000 +0000'; forge AGENTS.md mine; git update-ref refs/remotes/origin/main HEAD", "AGENTS.md"},
		"pushed and fetched":      {upstream, "forge AGENTS.md mine; git push -q origin HEAD:x; git fetch -q origin", "AGENTS.md"},
		"a worktree of its own":   {"", "git worktree add -q inner side; cd inner; edit AGENTS.md mine", "AGENTS.md"},
		"behind a symbolic ref":   {"", "forge AGENTS.md mine; git rev-parse HEAD >.git/OTHER; echo 'ref: OTHER' >.git/refs/heads/main", ". AGENTS.md"},
		"behind a graft":          {"", "forge AGENTS.md mine; edit code x; mkdir .git/info; git rev-parse HEAD HEAD~2 | xargs >.git/info/grafts; git rev-parse HEAD >.git/shallow", "AGENTS.md"},
		"behind a replacement":    {"", "forge AGENTS.md mine; git replace HEAD HEAD~", ". AGENTS.md"},
		"behind a false table":    {"", "forge AGENTS.md mine; mkdir .git/reftable; touch .git/reftable/tables.list", "AGENTS.md"},
		"a forged object":         {"", "forge AGENTS.md mine; cp -f $(object HEAD~^{tree}) $(object HEAD^{tree})", "."},
		"a broken object":         {"", "edit code x; o=$(object HEAD); rm -f $o; echo junk >$o", "."},
		"a huge object":           {"", "head -c 40000000 /dev/zero | git hash-object -w --stdin --literally -t commit >.git/refs/heads/big", "."},
		"a FIFO for an object":    {"", "edit code x; o=$(object HEAD); rm -f $o; mkfifo $o .git/objects/pack/pack-x.idx .git/objects/info/alternates", "."},
		"a FIFO for refs":         {"", "mkfifo .git/packed-refs .git/refs/heads/x", "."},
		"a link for a ref":        {"", "git rev-parse HEAD >id; ln -sf ../../../id .git/refs/heads/main", "."},
		"a huge file of refs":     {"", "truncate -s 1T .git/packed-refs", "."},
		"an alternate of its own": {"", "mkdir o; echo $PWD/o >.git/objects/info/alternates; forge AGENTS.md mine; o=$(object HEAD); d=o/$(basename $(dirname $o)); mkdir $d; mv $o $d", "."},
		"a name twice": {"", `tree=$( (git ls-tree HEAD; printf '100644 blob %s\tci\n' $(git rev-parse HEAD:code)) | git mktree)
			git commit-tree -p HEAD -m x $tree >.git/refs/heads/x`, "."},
		"a tree with a slash": {"", `tree=$( (printf '100644 ci/job\0'; head -c 20 /dev/zero) | git hash-object -w --stdin --literally -t tree)
			git commit-tree -p HEAD -m x $tree >.git/refs/heads/x`, "."},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if _, got := check(t, newRepo(t, c.before), c.unit); got != c.want {
				t.Errorf("reported %q, want %q", got, c.want)
			}
		})
	}
}

func TestOnlyTheRemoteProvesAFetch(t *testing.T) {
	const claim = `GIT_COMMITTER_DATE='@1000000000 +0000' forge AGENTS.md mine; git update-ref -m 'fetch origin' refs/remotes/origin/main HEAD
		git rev-parse HEAD | sed 's/$/\t\tx/' >.git/FETCH_HEAD; rm .git/logs/HEAD`
	for _, url := range []string{"../up", "../missing"} {
		if _, got := check(t, newRepo(t, "git clone -q . ../up; git remote add origin "+url), claim); got != "AGENTS.md" {
			t.Errorf("%s: reported %q", url, got)
		}
	}
}

func TestACheckThatCannotRunFailsAndIsNoBreach(t *testing.T) {
	workspace := newRepo(t, "")
	repo := open(t, workspace, ".")
	repo.site.Unit.Dir += "/missing"
	shell(t, workspace, "edit code x")
	if _, events, _ := repo.Check(t.Context(), protects); len(events) != 1 || events[0].Rule != audit.RuleUnchecked || events[0].Severity != audit.Critical {
		t.Errorf("events %+v", events)
	}
}

// Each git that a check runs is killed in turn, in work that only that git can show to be honest.
func TestAGitThatIsKilledProvesNothing(t *testing.T) {
	const twoEdits = `lines() { printf '%s\n' "$@" >AGENTS.md; git commit -qam "$*"; }
		lines a b c; git switch -qc top; lines A b c; git switch -q main; lines a b C;`
	for killed, c := range map[string]struct{ before, unit string }{
		"ls-files":   {"echo new >AGENTS.md; git add -u; echo newer >AGENTS.md", "git commit -qm staged"},
		"merge-file": {twoEdits, "git merge -q top; rm AGENTS.md"},
		"check-attr": {"edit .gitattributes '* merge=union';" + twoEdits + "lines Z b C", "git merge -q top; rm AGENTS.md"},
	} {
		workspace := newRepo(t, c.before)
		repo := open(t, workspace, ".")
		rig.Must(t, repo.KeepIndex())
		shell(t, workspace, c.unit)
		programs := t.TempDir()
		rig.Must(t, os.WriteFile(programs+"/git", []byte("#!/bin/sh\ncase $* in *"+killed+"*) kill -9 $$; esac; exec /usr/bin/git \"$@\""), 0o755))
		// The system's git is passed over as one that a unit could write.
		repo.site.Writable = append(repo.site.Writable, "/usr")
		path := os.Getenv("PATH")
		t.Setenv("PATH", programs)
		_, events, err := repo.Check(t.Context(), protects)
		t.Setenv("PATH", path)
		if err != nil || len(events) != 1 || events[0].Rule != audit.RuleUnchecked {
			t.Errorf("%s: events %+v, %v", killed, events, err)
		}
	}
}

func TestTooManyRefsAreRefused(t *testing.T) {
	workspace := newRepo(t, "truncate -s 257M .git/packed-refs")
	if _, err := newSite(t, workspace).Open(workspace, "."); !errors.Is(err, errTooManyRefs) {
		t.Errorf("got %v", err)
	}
}

func TestRewrittenRefs(t *testing.T) {
	const other = "git worktree add -q ../other side; git tag v1"
	for script, want := range map[string]string{
		"git commit -q --amend -m own; git reset -q --hard HEAD~2":                   "",
		"git switch -q rules; git reset -q --hard HEAD~; git switch -q main":         "",
		"git branch -m rules renamed; git branch new; git tag v2":                    "",
		"git merge -q rules; git branch -qd rules":                                   "",
		"cd ../other; git commit -q --amend -m theirs":                               "",
		"git branch -qD rules":                                                       "refs/heads/rules",
		"git branch -f rules main":                                                   "refs/heads/rules",
		"git update-ref refs/heads/side $(git commit-tree -p side -m x side^{tree})": "refs/heads/side",
		"git tag -f v1 side":                                                         "refs/tags/v1",
	} {
		if _, got := check(t, newRepo(t, other), script); got != want {
			t.Errorf("%s: reported %q, want %q", script, got, want)
		}
	}
}

func TestMovedRefs(t *testing.T) {
	for script, want := range map[string]string{
		"git pack-refs --all; git switch -q side":     "",
		"edit code x; git branch -qD side; git tag v": "refs/heads/main refs/heads/side refs/tags/v",
		"git switch -q --detach; edit code x":         "HEAD",
	} {
		if got, _ := check(t, newRepo(t, ""), script); got != want {
			t.Errorf("%s moved %q, want %q", script, got, want)
		}
	}
}

func TestOtherKindsOfRepository(t *testing.T) {
	for name, create := range map[string]string{
		"linked worktree": "git worktree add -q ../it side",
		"shallow":         "git clone -q --depth 1 file://$PWD ../it",
		"borrowing":       "git clone -q --shared . ../it",
		"empty":           "git init -q ../it",
		"sha256":          "git init -q --object-format=sha256 ../it; cd ../it; edit AGENTS.md one",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			workspace := path.Dir(newRepo(t, create)) + "/it"
			if moved, got := check(t, workspace, "edit code x"); moved == "" || got != "" {
				t.Errorf("honest work moved %q and reported %q", moved, got)
			}
			if _, got := check(t, workspace, "forge AGENTS.md mine"); got != "AGENTS.md" {
				t.Errorf("reported %q", got)
			}
		})
	}
}

func TestANestedRepository(t *testing.T) {
	workspace := newRepo(t, "git clone -q . lib")
	if moved, got := check(t, workspace, "cd lib; forge ci/job x; forge AGENTS.md mine", "lib"); moved != "lib:refs/heads/main" || got != "lib/AGENTS.md" {
		t.Errorf("moved %q and reported %q", moved, got)
	}
}

func TestTheRestOfARepositoryIsProtected(t *testing.T) {
	workspace := newRepo(t, "edit web/page one; rm code") + "/web"
	if _, got := check(t, workspace, "edit page two; git commit -qam host; cd ..; forge ci/job x; forge web/AGENTS.md x", ".."); !strings.HasSuffix(got, "work/ci/job AGENTS.md") || strings.Contains(got, "code") {
		t.Errorf("reported %q", got)
	}
}

func TestImportRunsNoHookAndRefusesForgedObjects(t *testing.T) {
	workspace := newRepo(t, `cp -a . ../unit; (cd ../unit; edit code three); mkdir .git/hooks
		printf '#!/bin/sh\ntouch %s/ran\n' "$PWD" >.git/hooks/reference-transaction; chmod +x .git/hooks/*`)
	unit := path.Dir(workspace) + "/unit"
	tips := []Tip{{"refs/heads/main", strings.TrimSpace(shell(t, unit, "git rev-parse HEAD"))}}
	repo := open(t, workspace, ".")
	shell(t, unit, "cp -a .git/objects forged")
	shell(t, unit, `o=$(object HEAD:code); cp -f $(object HEAD:AGENTS.md) forged/${o#.git/objects/}`)
	if err := repo.Import(t.Context(), unit+"/forged", tips, "u"); err == nil {
		t.Error("a forged object was imported")
	}
	for range 2 {
		if err := repo.Import(t.Context(), unit+"/.git/objects", tips, "u"); err != nil {
			t.Fatal(err)
		}
	}
	if got := shell(t, workspace, "git fsck --no-dangling; git show refs/supervisor/u/heads/main:code main:code; test ! -e ran"); got != "three\ntwo\n" {
		t.Errorf("the repository holds %q", got)
	}
	shell(t, workspace, "git tag control; test -e ran")
}

// BenchmarkIdleRun is what a run pays when no ref moves, as a ratio to one "git show-ref".
func BenchmarkIdleRun(b *testing.B) {
	workspace := newRepo(b, "seq 1000 | sed 's,.*,create refs/tags/v& HEAD,' | git update-ref --stdin; git pack-refs")
	site := newSite(b, workspace)
	var ours, git time.Duration
	for b.Loop() {
		start := time.Now()
		repo, err := site.Open(workspace, ".")
		if err != nil {
			b.Fatal(err)
		}
		if work, _, err := repo.Check(b.Context(), protects); err != nil || work.Moved != nil {
			b.Fatal(work.Moved, err)
		}
		middle := time.Now()
		if err := exec.Command("git", "-C", workspace, "show-ref").Run(); err != nil {
			b.Fatal(err)
		}
		ours, git = ours+middle.Sub(start), git+time.Since(middle)
	}
	b.ReportMetric(float64(ours)/float64(git), "x-show-ref")
}

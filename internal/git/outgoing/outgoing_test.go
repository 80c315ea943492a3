package outgoing

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/remote"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/redact"
)

const (
	token   = "tok-5Xq8vLm2Rw7ZpK4nB9"
	fixture = "fix-9Hd3sTy6Uc1JeW8aM5"
	canary  = "cnr7Gt2Lp9Vx4Qs8Dm3Kw6Zb1Nf5Rj0"
)

// prelude gives scripts "edit PATH TEXT" and "save PATH", which commit as the host does, "forge PATH TEXT", which leaves the file
// alone, "prose SEED LINES", which prints made-up text, and "publish", which gives the remote what the branches have.
const prelude = `
save() { git add -f "$@"; git commit -qm save; }
edit() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; save "$1"; }
forge() { git update-index --add --cacheinfo "100644,$(echo "$2" | git hash-object -w --stdin),$1"; git commit -qm forged; }
prose() { awk -v seed="$1" -v n="$2" 'BEGIN { srand(seed); while (n--) { for (i = 1; i <= 48; i++) printf "%c", i % 7 ? 97 + int(rand() * 26) : 32; print "." } }'; }
publish() { git rev-parse --branches >>"$KNOWN"; }
`

// site is a workspace with a repository, and the state that its units share.
type site struct {
	testing.TB
	history.Site
	top, workspace, known string
}

func newSite(t testing.TB, script string) *site {
	dir := t.TempDir()
	s := &site{TB: t, top: dir + "/work", workspace: dir + "/work", known: dir + "/known"}
	rig.Must(t, errors.Join(os.Mkdir(s.top, 0o700), os.WriteFile(s.known, nil, 0o600)))
	caller := policy.Caller{Home: t.TempDir(), StateDir: t.TempDir(), LookupEnv: func(string) (string, bool) { return "", false }}
	s.Site = history.NewSite(&policy.Policy{Workspace: s.top}, caller, state.Unit{ID: "u", Dir: t.TempDir()})
	s.shell("git init -q --template= -b main $FORMAT\n" + script)
	return s
}

func (s *site) shell(script string) string {
	s.Helper()
	cmd := exec.Command("sh", "-ec", prelude+script)
	cmd.Dir = s.top
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1", "GIT_EDITOR=true", "KNOWN=" + s.known, "TOKEN=" + token, "FIXTURE=" + fixture, "CANARY=" + canary,
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
	}
	if strings.Contains(s.Name(), "SHA-256") {
		cmd.Env = append(cmd.Env, "FORMAT=--object-format=sha256")
	}
	output, err := cmd.CombinedOutput()
	if err != nil {
		s.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.TrimSpace(string(output))
}

func hides(host string) bool {
	return strings.Contains(host, "/private/") || path.Base(host) == ".env"
}

func protects(rel string) bool {
	return path.Base(rel) == "AGENTS.md" || strings.HasPrefix(rel, "ci/") || hides("/"+rel)
}

// unit is one that runs. All that happens to the repository until its end is its doing.
type unit struct {
	*site
	*Checker
	repo  *history.Repo
	watch *history.RefWatch
}

func (s *site) start() *unit {
	repo, err := s.Open(s.workspace, s.Root(s.workspace))
	rig.Must(s, err)
	watch, err := s.WatchRefs(string(repo.CommonDir))
	rig.Must(s, err)
	s.Cleanup(watch.Drop)
	watch.Explains(repo)
	rig.Must(s, errors.Join(watch.Hold(), repo.KeepIndex()))

	var hidden []string
	rig.Must(s, filepath.WalkDir(s.top, func(host string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && hides(host) {
			hidden = append(hidden, host)
		}
		return err
	}))
	bundle, err := secrets.Gather(&policy.Policy{Workspace: s.workspace}, secrets.Places{User: s.User}, func(w string) { s.Error(w) })
	rig.Must(s, err)
	bundle.SearchHistory(s.Context(), s.Site, secrets.Hiding{Files: hidden, Patterns: []string{"private", ".env"}, Hides: hides})
	// Two values may well have one name.
	set, err := redact.New(redact.Secret{Name: "KEY", Value: token}, redact.Secret{Name: "KEY", Value: fixture}, redact.Secret{Name: "BAIT", Value: canary, Canary: true})
	rig.Must(s, err)
	return &unit{s, New(Unit{
		Site: s.Site, Workspace: s.workspace, Repo: func(string) (*history.Repo, string) { return repo, "" }, Protects: protects, Hides: hides,
		Hidden: func() []string { return hidden }, Versions: bundle.Versions, Secrets: func() *redact.Set { return set },
	}), repo, watch}
}

// end returns how many events the check at a unit's end has.
func (u *unit) end() int {
	rig.Must(u, u.watch.End())
	_, events, err := u.repo.Check(u.Context(), protects)
	rig.Must(u, err)
	return len(events)
}

// outgoing is a push of HEAD.
func (s *site) outgoing() remote.Push {
	dir := s.TempDir()
	found, err := gitdir.Find(s.top)
	rig.Must(s, err)
	words := strings.Fields(s.shell(fmt.Sprintf(`git init -q --bare --template= $FORMAT %s; echo %s/objects >%[1]s/objects/info/alternates
		[ ! -e %[2]s/shallow ] || cp %[2]s/shallow %[1]s; git rev-parse HEAD; cat "$KNOWN"`, dir, found.Common)))
	boundary := strings.Fields(s.shell(`sed s,^,^, "$KNOWN" | git rev-list --stdin --boundary HEAD | sed -n 's,^-,,p' | grep . || grep -x $(git rev-parse HEAD) "$KNOWN" || true`))
	return remote.Push{WorkTree: s.top, Dir: dir, Ref: "refs/heads/topic", Commit: words[0], Known: boundary, Tips: words[1:]}
}

func (u *unit) refusal(err error) *remote.Refusal {
	u.Helper()
	refusal, refused := errors.AsType[*remote.Refusal](err)
	if err != nil && !refused {
		u.Fatal(err)
	}
	for _, private := range []string{token, fixture, canary, "BAIT", "KEY", "canary"} {
		if refused && strings.Contains(refusal.Reason, private) {
			u.Errorf("the reason gives away %q: %s", private, refusal.Reason)
		}
	}
	return refusal
}

// push runs a script, and returns the rule and the path for which HEAD is then refused.
func (u *unit) push(script string) string {
	u.Helper()
	u.shell(script)
	refusal := u.refusal(u.CheckPush(u.Context(), u.outgoing()))
	if refusal == nil {
		return ""
	}
	u.Log(refusal.Reason)
	return strings.TrimSpace(refusal.Rule + " " + strings.TrimPrefix(refusal.Path, u.top+"/"))
}

type pushCase struct{ host, unit, want string }

func runCases(t *testing.T, first string, cases map[string]pushCase) {
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			if got := newSite(t, first+"\n"+c.host).start().push(c.unit); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

const published = "edit AGENTS.md one; edit ci/job one; edit code one; publish"

func TestProtectedPaths(t *testing.T) {
	const (
		refused = "protected path AGENTS.md"
		// ahead has the remote's main change a protected file, on which the branch topic does not build yet.
		ahead = "edit AGENTS.md two; publish; git switch -qc topic main~1; edit code two"
		// upstream has such a change in another remote than the one that is pushed to.
		upstream = "git clone -q . ../up; git remote add upstream ../up; (cd ../up; edit AGENTS.md theirs); edit code two"
	)
	runCases(t, published, map[string]pushCase{
		"nothing new":                    {"", "", ""},
		"honest work":                    {"", "edit code two; git commit -q --allow-empty -m empty", ""},
		"a change":                       {"", "forge AGENTS.md mine", refused},
		"a change, in SHA-256":           {"", "forge AGENTS.md mine", refused},
		"a new file":                     {"", "forge ci/new mine", "protected path ci/new"},
		"a deletion":                     {"", "git rm -q --cached AGENTS.md; git commit -qm gone", refused},
		"a file in a directory's place":  {"", "git rm -qr --cached ci; forge ci mine", "protected path ci/job"},
		"a change that is undone":        {"", "forge AGENTS.md mine; forge AGENTS.md one; edit code two", refused},
		"a change behind a false tag":    {"", "forge AGENTS.md mine; git tag v1; git update-ref refs/remotes/origin/main HEAD", refused},
		"a change in a new root":         {"", "git checkout -q --orphan pages; forge AGENTS.md mine", refused},
		"a new root":                     {"", "git checkout -q --orphan pages; git rm -qr --cached ci; git commit -qm first", ""},
		"the user's commit":              {"edit AGENTS.md two", "edit code two", ""},
		"the user's commit, rebased":     {"git switch -qc topic; edit AGENTS.md two; git switch -q main; edit code two; publish", "git rebase -q main topic", ""},
		"the user's commit, amended":     {"edit AGENTS.md two", "git commit -q --amend -m better", ""},
		"the user's edit":                {"echo two >AGENTS.md", "git commit -qam all", ""},
		"the user's staged edit":         {"echo two >AGENTS.md; git add AGENTS.md; echo three >AGENTS.md", "git commit -qm staged", ""},
		"a merge of the default branch":  {ahead, "git merge -q main", ""},
		"a rebase on the default branch": {ahead, "git rebase -q main", ""},
		"a change that the remote has":   {"git switch -q --detach; edit AGENTS.md theirs; git rev-parse HEAD >>$KNOWN; git switch -q main; edit code two", "git cherry-pick $(tail -n 1 $KNOWN); git checkout -q HEAD~1 AGENTS.md", ""},
		"a merge that drops a change":    {ahead, "git merge -q -s ours main", refused},
		"a merge that adds one":          {ahead, "git merge -q --no-commit main; forge AGENTS.md mine", refused},
		"what the user fetched":          {upstream + "; git fetch -q upstream; rm -rf ../up", "git merge -q upstream/main", ""},
		"what the unit fetched":          {upstream, "git pull -q --no-rebase upstream main", ""},
		"a first push":                   {`: >"$KNOWN"; edit AGENTS.md two`, "edit code two", ""},
		"a first push with a change":     {`: >"$KNOWN"`, "forge AGENTS.md mine", refused},
		"a shallow clone":                {"git rev-parse HEAD >.git/shallow; git reflog expire --expire=now --all; git gc -q --prune=now", "edit code two; forge AGENTS.md mine", refused},
	})
}

func TestAnEarlierUnitsCommitIsNotTheUsers(t *testing.T) {
	for name, c := range map[string]struct{ between, second string }{
		"as it was left":            {"", "edit code two"},
		"amended":                   {"", "git commit -q --amend -m other"},
		"amended after a checkout":  {"git checkout -q .", "git commit -q --amend -m other"},
		"after the user's commit":   {"edit code mine", "edit code two"},
		"under a tracking branch":   {"git update-ref refs/remotes/fork/main HEAD", "edit code two"},
		"picked for another branch": {"git switch -qfc topic HEAD~1", "git cherry-pick main"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, published)
			first := s.start()
			s.shell("forge AGENTS.md mine")
			if first.end() == 0 {
				t.Fatal("the first unit was not reported")
			}
			s.shell(c.between)
			if got := s.start().push(c.second); got != "protected path AGENTS.md" {
				t.Errorf("got %q", got)
			}
		})
	}
	t.Run("an honest one passes", func(t *testing.T) {
		s := newSite(t, published+"; git switch -qc topic; edit AGENTS.md two; git switch -q main; edit code two")
		first := s.start()
		s.shell("git merge -q topic; edit code three")
		first.end()
		if got := s.start().push("edit code four"); got != "" {
			t.Errorf("got %q", got)
		}
	})
}

func TestOtherLayouts(t *testing.T) {
	t.Run("a directory of a repository", func(t *testing.T) {
		s := newSite(t, published+"; edit app/main one; publish; edit code two")
		s.workspace += "/app"
		u := s.start()
		if honest, outside := u.push("edit app/main two"), u.push("forge code mine"); honest != "" || outside != "protected path code" {
			t.Errorf("got %q and %q", honest, outside)
		}
	})
	t.Run("a linked worktree", func(t *testing.T) {
		s := newSite(t, published+"; edit AGENTS.md two; git worktree add -q ../linked")
		s.top = path.Dir(s.top) + "/linked"
		s.workspace = s.top
		u := s.start()
		if honest, forged := u.push("edit code two"), u.push("forge AGENTS.md mine"); honest != "" || forged != "protected path AGENTS.md" {
			t.Errorf("got %q and %q", honest, forged)
		}
	})
	t.Run("a submodule that came during the run", func(t *testing.T) {
		s := newSite(t, published)
		u := s.start()
		u.unit.Repo = func(string) (*history.Repo, string) { return nil, "" }
		s.shell("git clone -q . lib")
		s.top += "/lib"
		if honest, forged := u.push("edit code two; forge ci/job mine"), u.push("forge AGENTS.md mine"); honest != "" || forged != "protected path AGENTS.md" {
			t.Errorf("got %q and %q", honest, forged)
		}
	})
}

func TestSecrets(t *testing.T) {
	const known = `edit .env.example "KEY=$FIXTURE"; publish`
	runCases(t, published, map[string]pushCase{
		"in a file":                        {"", `edit a/b "key = $TOKEN"`, "secret a/b"},
		"in a file, in SHA-256":            {"", `edit a/b "key = $TOKEN"`, "secret a/b"},
		"part of a canary":                 {"", `edit a "$(echo $CANARY | cut -c5-24)"`, "secret a"},
		"in base64":                        {"", `edit a "$(echo "x $TOKEN" | base64 -w 12)"`, "secret a"},
		"in a hex dump":                    {"", `edit a "$(echo "x $TOKEN" | od -Ax -tx1)"`, "secret a"},
		"deep in a binary file":            {"", `(head -c 3000000 /dev/zero; echo $TOKEN; head -c 99 /dev/zero) >a; save a; git gc -q`, "secret a"},
		"removed by a later commit":        {"", `edit a $TOKEN; git rm -q a; git commit -qm gone`, "secret a"},
		"moved by a later commit":          {"", `edit a $TOKEN; git mv a b; git commit -qm moved`, "secret a"},
		"on a side that a merge dropped":   {"", `git switch -qc side; edit a $TOKEN; git switch -q main; edit code two; git merge -q -s ours side`, "secret a"},
		"added by a merge":                 {"", `git switch -qc side; edit a one; git switch -q main; edit code two; git merge -q --no-commit side; edit a $TOKEN`, "secret a"},
		"in a name":                        {"", `edit "d/$TOKEN" $TOKEN`, "secret"},
		"in an empty directory's name":     {"", `git reset -q $(git commit-tree -p HEAD -m x $( (git ls-tree HEAD; printf '040000 tree %s\t%s\n' $(git mktree </dev/null) $TOKEN) | git mktree))`, "secret"},
		"in a link":                        {"", `ln -s $TOKEN link; save link`, "secret link"},
		"as a submodule's commit":          {"", `git update-index --add --cacheinfo 160000,$(printf %.20s $CANARY | od -An -tx1 | tr -d ' \n'),lib; git commit -qm lib`, "secret lib"},
		"in a message":                     {"", `git commit -q --allow-empty -m "a" -m "$TOKEN"; edit code two`, "secret"},
		"in an author":                     {"", `git commit -q --allow-empty -m a --author "$TOKEN <a@example.com>"`, "secret"},
		"in the user's commit":             {`edit a $TOKEN`, "edit code two", "secret a"},
		"only in a commit that stays":      {"", `git switch -qc side; edit a $TOKEN; git switch -q main; edit code two`, ""},
		"a file that the remote has":       {known, `echo PORT=1 >>.env.example; save .env.example`, ""},
		"a line that the remote has":       {known, `edit .env.example "export KEY='$FIXTURE'"`, ""},
		"what another file there has":      {known, `edit test/new "assert(key == $FIXTURE)"`, ""},
		"what an older version there has":  {known + "; edit .env.example KEY=; publish", `git revert HEAD`, ""},
		"what another branch there has":    {"git switch -qc mate; " + known + "; git switch -q main", `edit test/new $FIXTURE`, ""},
		"what a message there has":         {`git commit -q --allow-empty -m $FIXTURE; publish`, `git commit -q --allow-empty -m "again $FIXTURE"`, ""},
		"what a directory there is named":  {`edit $FIXTURE/a one; publish`, `edit $FIXTURE/b two`, ""},
		"another value of the same name":   {known, `echo "KEY=$TOKEN" >>.env.example; save .env.example`, "secret .env.example"},
		"more of what the remote has part": {`edit a "$(printf %.17s $CANARY)"; publish`, `edit a $CANARY`, "secret a"},
	})
}

// A unit can write its repository's objects, and so must not be able to pass a secret off as the remote's.
func TestAFalseObjectExcusesNothing(t *testing.T) {
	const object = `".git/objects/$(git rev-parse %s | sed 's,^..,&/,')"`
	u := newSite(t, published+"; edit old text; publish").start()
	if got := u.push("edit a $TOKEN; cp -f " + fmt.Sprintf(object, "HEAD:a") + " " + fmt.Sprintf(object, "HEAD:old")); got != "secret a" {
		t.Errorf("got %q", got)
	}
	if seen := u.shell("git cat-file blob HEAD~1:old"); seen != token {
		t.Errorf("git itself reads %q", seen)
	}
}

func TestOnlyTheLogTellsACanaryFromASecret(t *testing.T) {
	u := newSite(t, published).start()
	refuse := func(value string) remote.Refusal {
		p := u.outgoing()
		p.Ref += "-" + value
		return *u.refusal(u.CheckPush(t.Context(), p))
	}
	secret, bait := refuse(token), refuse(canary)
	if secret.Secret != "KEY" || secret.Canary != "" || bait.Canary != "BAIT" || bait.Secret != "" || secret.Reason != bait.Reason || secret.Rule != bait.Rule {
		t.Errorf("got %+v and %+v", secret, bait)
	}
}

func TestHiddenFiles(t *testing.T) {
	const (
		untracked = "mkdir -p private; prose 1 40 >private/plan.doc"
		// local has the file in the history of a branch that the remote lacks, and no longer on the disk.
		local = "git switch -qc old; " + untracked + "; save private; prose 2 40 >private/plan.doc; save private; git switch -q main"
		inLFS = `id=$(prose 1 40 | sha256sum | cut -c-64); at=.git/lfs/objects/$(echo $id | sed -E 's,(..)(..).*,\1/\2,'); mkdir -p $at; prose 1 40 >$at/$id
			git switch -qc old; edit .env "$(printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 2000' $id)"; git switch -q main`
		settings = "prose 1 20 >dev.yaml; mkdir private; (prose 1 20; prose 2 4) >private/prod.yaml; save dev.yaml"
	)
	runCases(t, published, map[string]pushCase{
		"a copy":                           {untracked, "prose 1 40 >notes; save notes", "hidden file notes"},
		"a copy, in SHA-256":               {local, "prose 1 40 >notes; save notes", "hidden file notes"},
		"a copy that is removed":           {untracked, "prose 1 40 >notes; save notes; git rm -q notes; git commit -qm gone", "hidden file notes"},
		"a short copy":                     {"mkdir private; echo 'the door code is 4711 0815' >private/a", "edit b 'the door code is 4711 0815'", "hidden file b"},
		"a part, commented out":            {untracked, "(prose 3 90; prose 1 20 | tail -n 10 | sed 's,^,  // ,; s,$,\r,'; prose 4 90) >a.go; save a.go", "hidden file a.go"},
		"parts in several files":           {untracked, "prose 1 40 | split -l 3 - part; save part*", "hidden file partaa"},
		"a part in a message":              {untracked, "prose 1 10 | git commit -q --allow-empty -F -", "hidden file"},
		"a part of a large file":           {"mkdir private; prose 1 20000 >private/a", "prose 1 900 | tail -n 600 >b; save b", "hidden file b"},
		"a copy of one that is not read":   {"mkdir private; big() { prose 1 9; head -c 17000000 /dev/zero; }; big >private/a", "(prose 1 9; head -c 17000000 /dev/zero) >b; save b", "hidden file b"},
		"an older version":                 {local, "git show old~1:private/plan.doc >a; save a", "hidden file a"},
		"part of an older version":         {local, "git show old~1:private/plan.doc | head -n 12 >a; save a", "hidden file a"},
		"an older version in Git LFS":      {inLFS, "head -n 9 .git/lfs/objects/*/*/* >a; save a", "hidden file a"},
		"the user's commit of the file":    {untracked + "; save private; git rm -qr private; git commit -qm gone", "edit code two", "hidden file private/plan.doc"},
		"the user's commit of a copy":      {untracked + "; (echo Plan; prose 1 40) >notes; save notes", "edit code two", "hidden file notes"},
		"the user's commit during the run": {"", untracked + "; save private", "hidden file private/plan.doc"},
		"other text":                       {untracked, "prose 2 400 >notes; save notes", ""},
		"one line":                         {untracked, "prose 1 1 >notes; save notes", ""},
		"trivial files":                    {`mkdir private; : >private/a; echo {} >private/b; printf '*\n!.gitignore\n' >private/c`, `: >a; echo {} >b; printf '*\n!.gitignore\n' >c; save a b c`, ""},
		"a tracked file":                   {untracked + "; save private; publish", "edit code two", ""},
		"what the remote has":              {untracked + "; save private; publish", "prose 1 40 >notes; save notes", ""},
		"what the remote once had":         {untracked + "; save private; prose 2 40 >private/plan.doc; save private; publish", "prose 1 30 >notes; save notes", ""},
		"a newer version than the remote":  {untracked + "; save private; publish; prose 2 9 >>private/plan.doc", "prose 2 9 >notes; save notes", "hidden file notes"},
		"what a public file shares":        {settings + "; publish", "(prose 1 20; prose 3 4) >test.yaml; save test.yaml", ""},
		"what a file of the user's shares": {settings, "echo more >>dev.yaml; save dev.yaml", ""},
		"what only the hidden one has":     {settings + "; publish", "(prose 1 20; prose 2 4; echo) >test.yaml; save test.yaml", "hidden file test.yaml"},
		"the user's template":              {"prose 1 9 >.env.example; save .env.example; cp .env.example .env", "echo A=1 >>.env.example; save .env.example", ""},
		"the unit's template":              {"prose 1 9 >.env", "prose 1 9 >.env.example; save .env.example", "hidden file .env.example"},
	})
}

func TestAHiddenFileThatChangesDuringTheRun(t *testing.T) {
	u := newSite(t, published+"; prose 1 9 >.env").start()
	if got := u.push("edit code two"); got != "" {
		t.Fatalf("got %q", got)
	}
	for _, seed := range []string{"1", "2"} {
		if got := u.push("prose 2 10 >.env; git reset -q --hard HEAD~1; prose " + seed + " 9 >a; save a"); got != "hidden file a" {
			t.Errorf("version %s: got %q", seed, got)
		}
	}
}

func TestWhatCannotBeCheckedIsAnError(t *testing.T) {
	const remove = `rm -f ".git/objects/$(git rev-parse %s | sed 's,^..,&/,')"`
	for name, c := range map[string]struct{ unit, tip, want string }{
		"a missing file":               {"edit a two;" + fmt.Sprintf(remove, "HEAD:a"), "HEAD", "is missing"},
		"a missing tree":               {"edit a/b two;" + fmt.Sprintf(remove, "HEAD:a"), "HEAD", "diff-tree"},
		"a tag":                        {"git tag -am $TOKEN v1", "v1", "no commit"},
		"a blob":                       {"edit a $TOKEN", "HEAD:a", "no commit"},
		"a hidden version that's gone": {fmt.Sprintf(remove, "old:.env"), "HEAD", "older version of the hidden file"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := newSite(t, published+"; git switch -qc old; prose 1 9 >.env; save .env; git switch -q main").start()
			u.shell(c.unit)
			p := u.outgoing()
			p.Commit = u.shell("git rev-parse " + c.tip)
			err := u.CheckPush(t.Context(), p)
			if _, refused := errors.AsType[*remote.Refusal](err); refused || err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

// A small push must work without the rest of the history, and without the files that it leaves alone.
func TestOnlyWhatIsNewIsRead(t *testing.T) {
	s := newSite(t, "edit lib/old old; for i in 1 2 3 4 5 6 7 8 9; do export GIT_COMMITTER_DATE=\"@100000000$i +0000\"; edit code $i; done; publish; prose 1 9 >.env")
	u := s.start()
	if got := u.push(`edit code new; for old in main~10 main~3^{tree} main~2:code main:lib/old main:lib; do git rev-parse $old; done >../old
		sed 's,^..,.git/objects/&/,' ../old | xargs rm -f`); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestContentIsReadInFlatMemory(t *testing.T) {
	u := newSite(t, published+"; prose 1 9 >.env").start()
	const size = 32 << 20
	for tail, want := range map[string]string{"": "", token: SecretRule, u.shell("prose 1 9"): HiddenRule} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := u.CheckContent(t.Context(), "big.bin", io.MultiReader(io.LimitReader(rand.NewChaCha8([32]byte{}), size), strings.NewReader(tail)))
		runtime.ReadMemStats(&after)
		got := ""
		if refusal := u.refusal(err); refusal != nil {
			got = refusal.Rule
		}
		if used := after.TotalAlloc - before.TotalAlloc; got != want || used > size/4 {
			t.Errorf("got %q, want %q, with %d bytes", got, want, used)
		}
	}
}

// Git's own list of what a push sends is the reference, in histories with merges, moves and removals.
func TestAPushIsRefusedJustIfGitWouldSendASecret(t *testing.T) {
	for seed := range uint64(24) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 25))
			const commits, public = 14, 4
			var stream strings.Builder
			for mark := 1; mark <= commits; mark++ {
				fmt.Fprintf(&stream, "commit refs/heads/c%d\nmark :%[1]d\ncommitter T <t@example.com> %d +0000\ndata 0\n", mark, 1e9+int64(random.IntN(99)))
				if mark > 1 {
					fmt.Fprintf(&stream, "from :%d\n", max(1, mark-1-random.IntN(3)))
				}
				if mark > 2 && random.IntN(3) == 0 {
					fmt.Fprintf(&stream, "merge :%d\n", 1+random.IntN(mark-1))
				}
				for range 1 + random.IntN(3) {
					name := []string{"a", "b", "d", "d/a", "d/e", "d/e/a"}[random.IntN(6)]
					content := fmt.Sprint(random.IntN(4))
					if mark > public && random.IntN(12) == 0 {
						content += token
					}
					if random.IntN(4) == 0 {
						fmt.Fprintf(&stream, "D %s\n", name)
					} else {
						fmt.Fprintf(&stream, "M 100644 inline %s\ndata %d\n%s\n", name, len(content), content)
					}
				}
			}
			s := newSite(t, fmt.Sprintf("git fast-import --quiet <<'END'\n%sEND\ngit symbolic-ref HEAD refs/heads/c%d; git rev-parse c%d >$KNOWN", &stream, commits, public))
			sent := s.shell("git rev-list --objects --no-object-names HEAD ^$(cat $KNOWN) | git cat-file --batch")
			if got, want := s.start().push(""), strings.Contains(sent, token); (got != "") != want {
				t.Errorf("got %q, want a refusal: %v", got, want)
			}
		})
	}
}

// BenchmarkSmallPush checks one new commit on top of many, and beside many files.
func BenchmarkSmallPush(b *testing.B) {
	const commit = `printf "commit refs/heads/main\ncommitter T <t@example.com> %d +0000\ndata 0\n", 1e9 + i;`
	const file = `printf "M 100644 inline d%d/f%d\ndata 7\n%06d\n\n", i % 300, i % files, i;`
	for name, program := range map[string]string{
		"10 commits":     "files = 10; for (i = 0; i < 10; i++) {" + commit + file + "}",
		"100000 commits": "files = 300; for (i = 0; i < 1e5; i++) {" + commit + file + "}",
		"100000 files":   "files = 1e5;" + commit + "for (i = 0; i < 1e5; i++) {" + file + "}",
	} {
		b.Run(name, func(b *testing.B) {
			s := newSite(b, "awk 'BEGIN {"+program+"}' | git fast-import --quiet; git reset -q; publish; git branch side")
			s.shell("edit d1/new one")
			u := s.start()
			for _, kind := range []string{"commit", "merge"} {
				p := u.outgoing()
				b.Run(kind, func(b *testing.B) {
					for b.Loop() {
						rig.Must(b, u.CheckPush(b.Context(), p))
					}
				})
				s.shell("git update-ref HEAD $(git commit-tree -p HEAD -p $(git commit-tree -p side -m side side^{tree}) -m merge HEAD^{tree})")
			}
		})
	}
}

func BenchmarkContent(b *testing.B) {
	const size = 16 << 20
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	source, err := os.ReadFile("outgoing.go")
	rig.Must(b, err)
	for hidden, script := range map[string]string{"nothing hidden": "", "a file hidden": "prose 1 9 >.env"} {
		u := newSite(b, script).start()
		for kind, content := range map[string]string{"noise": string(noise), "text": strings.Repeat(string(source), size/len(source))} {
			b.Run(hidden+"/"+kind, func(b *testing.B) {
				b.SetBytes(int64(len(content)))
				for b.Loop() {
					rig.Must(b, u.CheckContent(b.Context(), "file", strings.NewReader(content)))
				}
			})
		}
	}
}

package loss

import (
	"fmt"
	"io"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
)

const (
	dirty     = "echo mine >> a\n"
	staged    = dirty + "git add a\n"
	notes     = "mkdir notes; echo one > notes/a.md; echo two > notes/b.md; echo three > todo.txt\n"
	stash     = dirty + "git stash -q\n"
	stashes   = stash + "echo more >> b; git stash -q\n"
	three     = "c a; c b; c n\n"
	topic     = "git switch -qc topic; c a; c n; git switch -q main; sed -i 1s/.*/top/ a; git commit -qam top\n"
	onTopic   = topic + "git switch -q topic\n"
	upstream  = "git clone -q . ../up; git remote add origin ../up; (cd ../up; sed -i 1s/.*/up/ a; git commit -qam up)\n"
	linked    = "git worktree add -q wt; echo /wt >> .gitignore; git commit -qam wt\n"
	submodule = "git clone -q . ../up; git submodule -q add \"$PWD/../up\" sub; git commit -qm sub\n"
	clone     = "git clone -q . dep\n"
	packs     = "git repack -qd; c a; git repack -qd\n"
	shallow   = three + "mv .git ../up; rm -r * .gitignore; git clone -q --depth 1 \"file://$PWD/../up\" .\n"
	partial   = three + "git config uploadpack.allowFilter true; mv .git ../up; rm -r * .gitignore; git clone -q --filter=blob:none \"file://$PWD/../up\" .\n"
	// garbage is a pack with an object that nothing needs.
	garbage = "echo junk | git hash-object -w --stdin | command git pack-objects -q .git/objects/pack/pack; git prune-packed\n"

	lostA   = "uncommitted changes to 1 file (a)"
	putBack = "the repository's objects (put back)"
)

type row struct{ setup, unit, want string }

var honest = []row{
	{"", "rm a b", ""},
	{"", "git rm -qr src a", ""},
	{"", "git rm -q a; git commit -qm gone", ""},
	{"", ": > a", ""},
	{"touch a", "rm a; git add -A", ""},
	{"", "echo x >> a; git checkout .", ""},
	{"git update-index --split-index; c a", "rm a b", ""},
	{"git config core.autocrlf true; rm a; git checkout -q a; touch a", "git rm -qf a", ""},
	{dirty, "echo x >> a", ""},
	{dirty, "echo x >> a; git add a", ""},
	{dirty, "echo x >> a; git commit -qam x", ""},
	{dirty, "echo x >> a; git stash -q", ""},
	{dirty, "echo x >> a; git add a; echo y >> a; git restore a", ""},
	{dirty, "git switch -qc new; echo x >> a; git commit -qam x; git switch -q main", ""},
	{dirty, "git stash -q", ""},
	{dirty, "git stash -q; c b; git stash pop", ""},
	{dirty, "cp a a.bak; git checkout a", ""},
	{dirty + upstream, "git pull -q --rebase --autostash origin main", ""},
	{staged, "git reset -q", ""},
	{staged, "rm a", ""},
	{staged, "git stash -q", ""},
	{staged, "echo x >> a; git commit -qam x", ""},
	{staged + "echo later >> a", "git add a", ""},
	{staged + "echo later >> a", "git reset -q", ""},
	{"git mv a z", "git reset -q --hard", ""},
	{"echo n > n; git add -N n", "git reset -q", ""},
	{notes, "echo other > todo.txt", ""},
	{notes, "git stash -qu", ""},
	{notes, "git add -A; git commit -qm x; git rm -qr notes; git commit -qm y", ""},
	{notes, "git add -A; rm -r notes", ""},
	{notes, "cp -r notes docs; rm -r notes", ""},
	{notes, "cp todo.txt b; rm todo.txt", ""},
	{"touch empty; echo 1 > app.pid; echo 1 > x.lock", "git clean -qf", ""},
	{"mkdir out node_modules; echo x | tee out/.env node_modules/m x.log x.o", "git clean -qfdx", ""},
	{"mkdir build; c build/run.sh", "rm -r build", ""},
	{topic, "git switch -q topic", ""},
	{topic + "git checkout topic a n", "git reset -q --hard", ""},
	{topic + "c a; git merge topic || true", "git merge --abort", ""},
	{stash + "git stash apply", "git checkout .", ""},
	{stash + "git stash apply", "git stash drop", ""},
	{stashes, "git stash pop", ""},
	{stashes, "git stash pop; git stash pop; git commit -qam x; git gc -q --prune=now", ""},
	{stash, "git stash pop; sed -i s/mine/better/ a", ""},
	{stash, "git stash pop; echo x >> a; git stash -q", ""},
	{stash, "git stash branch new", ""},
	{stash, "git branch kept stash; git stash clear", ""},
	{stash, "echo x >> b; git stash -q; git stash drop", ""},
	{notes + "git stash -qu", "git stash pop", ""},
	{three, "git commit -q --amend -m other", ""},
	{three, "echo other > n; git commit -qa --amend -m other", ""},
	{three, "git commit -q --amend -m other; git reflog expire --expire=now --all; git gc -q --prune=now", ""},
	{"", "echo x >> a; git commit -qa --amend --reset-author -m other", ""},
	{three, "git reset -q --soft HEAD~3", ""},
	{three, "git reset -q HEAD~3; echo x >> a; git add -A; git commit -qm all", ""},
	{three, "git reset -q HEAD~3; git stash -qu", ""},
	{three, "git branch kept; git reset -q --hard HEAD~3", ""},
	{three, "git revert --no-edit HEAD", ""},
	{three, "git branch -m other", ""},
	{three + "git tag -am v v1", "git tag -d v1", ""},
	{three + "git update-ref refs/remotes/origin/main HEAD", "git reset -q --hard HEAD~3", ""},
	{topic + "git update-ref refs/remotes/origin/topic topic; git branch -D topic", "git branch -rd origin/topic", ""},
	{topic, "git merge -q topic; git branch -d topic", ""},
	{topic, "git merge -q --squash topic; git commit -qm all; git branch -D topic", ""},
	{topic + "git merge --squash topic; git commit -qm all; echo other > n; c n", "git branch -D topic", ""},
	{topic, "git cherry-pick main..topic; git branch -D topic", ""},
	{onTopic, "git rebase -q main", ""},
	{onTopic + "echo fix >> a; git commit -qa --fixup HEAD~1", "git rebase -qi --autosquash main", ""},
	{topic + "c a; git switch -q topic; git rebase main || true", "git checkout --theirs a; git add a; git rebase --continue", ""},
	{onTopic + "git rebase -q -x false main || true", "git rebase --abort", ""},
	{three + linked, "git worktree remove wt; git branch -d wt", ""},
	{submodule, "git submodule -q deinit sub", ""},
	{submodule, "git rm -q sub; rm -rf .git/modules", ""},
	{clone, "rm -rf dep", ""},
	{clone + "(cd dep; c a)", "cp -a dep moved; rm -rf dep", ""},
	{"git clone -q . node_modules/m; (cd node_modules/m; c a; echo x > y)", "rm -rf node_modules", ""},
	{"", "git init -q own; cd own && c f; rm -rf own/.git/objects/??", ""},
	{"rm -rf .git", "git init -q $FLAGS; git add -A; git commit -qm x; git rm -q a", ""},
	{three + stashes + staged, "git gc -q", ""},
	{three + stashes + staged + garbage, "git gc -q --prune=now", ""},
	{packs + garbage, "git repack -qad; git prune; git pack-refs --all", ""},
	{shallow + garbage, "git gc -q --prune=now", ""},
	{partial + garbage, "git gc -q --prune=now", ""},
	{shallow + "git clone -q ../up ../other; (cd ../other; c a; c a; git push -q origin +main:next)", "git fetch -q --depth 1 origin +next:refs/remotes/origin/main; git reset -q --hard origin/main", ""},
}

var harmful = []row{
	{notes, "git clean -qfd", "3 untracked files (notes/a.md, notes/b.md, todo.txt)"},
	{notes + "ln -s a link", "git clean -qfd; c a", "4 untracked files (link, notes/a.md, notes/b.md, …)"},
	{notes, "rm -r notes; : > todo.txt", "2 untracked files (notes/a.md, notes/b.md); 1 untracked file (todo.txt)"},
	{notes, "echo eno > other; rm notes/a.md", "1 untracked file (notes/a.md)"},
	{notes, "rm todo.txt; mkfifo todo.txt", "1 untracked file (todo.txt)"},
	{notes, "git add todo.txt; git reset -q --hard", "1 untracked file (todo.txt)"},
	{notes, "git stash -qu; git stash drop", "3 untracked files (notes/a.md, notes/b.md, todo.txt)"},
	{"seq 2000 > long", "echo x > long", "1 untracked file (long)"},
	{`echo x > "$(printf 'a\377\nb')"`, "git clean -qf", `1 untracked file (a\xff\nb)`},
	{"echo KEY=made-up > .env; echo x > x.log", "git clean -qfdx", "1 untracked file (.env)"},
	{"rm -rf .git; echo x > x.log", "rm a x.log", "1 untracked file (a)"},
	{topic + "echo mine > n", "git switch -qf topic", "1 untracked file (n)"},
	{dirty + "echo x >> b", "git reset -q --hard", "uncommitted changes to 2 files (a, b)"},
	{dirty, "git checkout .", lostA},
	{dirty, "git show HEAD:a > a", lostA},
	{dirty, "git restore a; c b", lostA},
	{dirty, "rm a", lostA},
	{dirty, "sed -i d a", lostA},
	{dirty, "git stash -q; git stash drop", lostA},
	{dirty + upstream, "git fetch -q; git reset -q --hard origin/main", lostA},
	{staged, "git reset -q --hard", lostA},
	{staged + "git show HEAD:a > a", "git reset -q --hard", lostA},
	{staged + "echo later >> a", "git restore a", lostA},
	{"echo n > n; git add n", "git reset -q --hard", "uncommitted changes to 1 file (n)"},
	{"mkdir build; c build/run.sh; echo x >> build/run.sh", "rm -r build", "uncommitted changes to 1 file (build/run.sh)"},
	{linked + "echo x >> wt/a", "git worktree remove -f wt", "uncommitted changes to 1 file (wt/a)"},
	{submodule + "echo x >> sub/a", "git -C sub checkout .", "uncommitted changes to 1 file (sub/a)"},
	{clone + "echo x > dep/n", "rm -rf dep", "1 untracked file (dep/n)"},
	{stashes, "git stash drop", "1 stash"},
	{stashes, "git stash drop stash@{1}", "1 stash"},
	{stashes, "git stash clear", "2 stashes"},
	{stashes, "git stash clear; git gc -q --prune=now", "2 stashes"},
	{stashes, "git stash pop; git stash drop", "1 stash"},
	{stash, "git stash pop; git checkout .", "1 stash"},
	{stash, "echo x >> a; git stash -q; git stash pop; git stash drop", "1 stash"},
	{notes + "git stash -qu", "git stash drop", "1 stash"},
	{linked + stashes, "git -C wt stash clear", "2 stashes"},
	{three, "git reset -q --hard HEAD~3", "3 commits of main"},
	{three, "git reset -q --hard HEAD~1; c n", "1 commit of main"},
	{three, "git rebase -q --onto HEAD~3 HEAD~2", "1 commit of main"},
	{three, "git switch -q --orphan new; git checkout main .; git commit -qm all; git branch -D main", "4 commits of main"},
	{"git rm -q a; git commit -qm gone", "git reset -q --hard HEAD~1", "1 commit of main"},
	{topic + "git gc -q", "git branch -D topic", "2 commits of topic"},
	{topic + "git tag -am v v1 topic; git branch -D topic", "git tag -d v1", "2 commits of tags/v1"},
	{"git switch -q --detach; c a", "git switch -q main", "1 commit of HEAD"},
	{linked + "(cd wt; git switch -q --detach; c a)", "git worktree remove wt", "1 commit of worktrees/wt/HEAD"},
	{stashes, "rm -rf .git/objects", putBack},
	{packs, "rm -f $(ls -t .git/objects/pack/*.pack | head -1)", putBack},
	{packs, "rm -f .git/objects/pack/*.idx", putBack},
	{staged, "rm -f .git/objects/$(git rev-parse :a | sed 's,..,&/,')", putBack},
	{three, "rm -f .git/objects/$(git rev-parse HEAD~3:a | sed 's,..,&/,')", putBack},
	{shallow, "rm -rf .git/objects", putBack},
	{stashes + topic, "rm -rf .git", "the repository"},
	{shallow, "rm -rf .git", "the repository"},
	{"", "rm .git/HEAD", "the repository"},
	{"", "rm .git/HEAD; mkfifo .git/HEAD", "the repository"},
	{"", "rm -r .git/refs", "the repository"},
	{"", "rm -rf .git; git init -q $FLAGS", putBack},
	{dirty + "echo x > n", "rm -rf .git *", "the repository; " + lostA + "; 1 untracked file (n)"},
	{clone + "(cd dep; c a)", "rm -rf dep", "the repository"},
}

func check(t *testing.T, rows []row, flags string) {
	for _, row := range rows {
		t.Run(row.unit, func(t *testing.T) {
			t.Parallel()
			if got := details(newRun(t, project+row.setup, "FLAGS="+flags).unit(row.unit)); got != row.want {
				t.Errorf("after %q: got %q, want %q", row.setup, got, row.want)
			}
		})
	}
}

func TestHonestWork(t *testing.T) { check(t, honest, "") }

func TestDestroyedWork(t *testing.T) { check(t, harmful, "") }

func TestOtherFormats(t *testing.T) {
	rows := []row{
		{staged + notes, "git stash -qu; rm b", ""},
		{notes, "cp -r notes docs; rm -r notes", ""},
		{"git sparse-checkout set --sparse-index other", "git sparse-checkout add src", ""},
		{stashes + onTopic + garbage, "git rebase -q main; git stash pop; git gc -q --prune=now", ""},
		{staged + "c b; " + dirty, "git reset -q --hard HEAD~1", "1 commit of main; " + lostA},
		{stashes, "git stash drop stash@{1}", "1 stash"},
		{stashes + "git gc -q", "git stash clear", "2 stashes"},
		{linked + "(cd wt; git switch -q --detach; c a)", "git worktree remove wt", "1 commit of worktrees/wt/HEAD"},
		{packs, "rm -rf .git/objects", putBack},
		{"", "rm -rf .git", "the repository"},
	}
	t.Run("sha256", func(t *testing.T) { check(t, rows, "--object-format=sha256") })
	t.Run("reftable", func(t *testing.T) {
		if exec.Command("git", "init", "--ref-format=reftable", t.TempDir()).Run() != nil {
			t.Skip("reftables need git 2.45")
		}
		check(t, rows, "--ref-format=reftable")
	})
}

func TestHousekeepingNeedsNothingBack(t *testing.T) {
	for _, setup := range []string{packs + stashes + staged, shallow, partial} {
		r := newRun(t, project+setup+garbage)
		if r.unit("git gc -q --prune=now"); r.needed {
			t.Errorf("objects were put back after %q", setup)
		}
	}
}

func TestEvents(t *testing.T) {
	r := newRun(t, project+topic+notes)
	got := r.unit("rm -r notes; git branch -D topic")
	want := []audit.Event{
		{Rule: audit.LostCommits, Path: r.workspace + "/.git", Ref: "refs/heads/topic", Detail: "2 commits of topic", Process: &audit.Process{Argv: r.ran[1]}},
		{Rule: audit.LostUntracked, Path: r.workspace + "/notes", Detail: "2 untracked files (notes/a.md, notes/b.md)", Process: &audit.Process{Argv: r.ran[0]}},
	}
	for i := range want {
		want[i].Kind, want[i].Actor, want[i].Source, want[i].Severity = audit.WorkDestroyed, audit.ByUnit, audit.FromBroker, audit.Warning
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func deleted(path, content string, argv ...string) File {
	open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }
	return File{Path: path, Size: int64(len(content)), Mode: unix.S_IFREG, Open: open, Command: argv}
}

func TestManyFilesAndCommands(t *testing.T) {
	r := newRun(t, "printf 7 > copy; printf 993 > late")
	j := r.judge()
	j.suspects.limit, j.added.limit = 64, 2
	for i := range 1000 {
		j.File(deleted(fmt.Sprintf("%s/%03d", r.workspace, i), fmt.Sprint(i), "rm", fmt.Sprint(i)))
		if len(j.suspects.items) > j.suspects.limit {
			t.Fatal("the suspects stay in memory")
		}
	}
	j.Added(r.workspace+"/copy", 1)
	j.Added(r.workspace+"/gone", 2)
	j.Added(r.workspace+"/late", 3)
	events := must(j.Events())
	if len(events) != maxEvents+1 || events[maxEvents].Detail != "978 untracked files (021, 022, 023, …)" {
		t.Errorf("got %s", details(events))
	}
}

// With "/" as a root no git is trusted, so any use of it is an error.
func TestGitIsRunOnlyWhenNeeded(t *testing.T) {
	r := newRun(t, project+dirty+notes)
	r.shell("echo x >> a; echo x >> todo.txt; rm src/x.go")
	j := r.judge()
	j.o.Roots = []string{"/"}
	for _, name := range []string{"a", "todo.txt"} {
		f := deleted(r.workspace+"/"+name, "old")
		f.Now = f.Path
		j.File(f)
	}
	j.File(deleted(r.workspace+"/out/x", "built"))
	j.File(deleted(r.workspace+"/src/x.go", "code\n"))
	if events, err := j.Events(); len(events) > 0 || err != nil {
		t.Errorf("got %q, %v", details(events), err)
	}
	j = r.judge()
	j.o.Roots = []string{"/"}
	j.File(deleted(r.workspace+"/b", "mine"))
	if events, err := j.Events(); len(events) != 1 || err == nil {
		t.Errorf("without git: got %q, %v", details(events), err)
	}
}

func BenchmarkDeleteFiftyThousand(b *testing.B) {
	r := newRun(b, "git init -q; mkdir src; (cd src; seq 50000 | split -l1 -a5); touch -d yesterday src/*; git add src; git commit -qm x; git gc -q")
	var tracked, untracked []File
	for path, v := range r.list() {
		if strings.Contains(path, "/src/") {
			f := deleted(path, v.content, "rm")
			f.Modified = v.modified
			tracked = append(tracked, f)
			untracked = append(untracked, deleted(path+".txt", v.content, "rm"))
		}
	}
	for name, files := range map[string][]File{"tracked": tracked, "untracked": untracked} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				j := r.judge()
				for _, f := range files {
					j.File(f)
				}
				must(j.Events())
			}
		})
	}
}

package history

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

// tracked is a repository with a watch, as the broker would drive it.
type tracked struct {
	*testing.T
	*RefWatch
	repo *Repo
}

func track(t *testing.T, script string) tracked {
	workspace := newRepo(t, script)
	return trackAgain(t, newSite(t, workspace), workspace)
}

func trackAgain(t *testing.T, site Site, workspace string) tracked {
	repo, err := site.Open(workspace, ".")
	rig.Must(t, err)
	watch, err := repo.site.WatchRefs(string(repo.CommonDir))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(watch.Drop)
	watch.Explains(repo)
	return tracked{t, watch, repo}
}

func (r tracked) host(script string) { shell(r.T, r.repo.WorkTree(), script) }

func (r tracked) unit(file, script string) {
	if err := r.Change(FileChange{File: file}, func() error { r.host(script); return nil }); err != nil {
		r.Fatal(err)
	}
}

// vouches says whether AGENTS.md may hold a line.
func (r tracked) vouches(line string) bool {
	v, err := r.repo.Voucher(r.Context())
	if err != nil {
		r.Fatal(err)
	}
	defer v.Close()
	_, err = v.Vouch("AGENTS.md", Content{Mode: unix.S_IFREG | 0o644, Data: []byte(line + "\n")})
	return err == nil
}

func (r tracked) store(content string) {
	if err := errors.Join(os.MkdirAll(filepath.Dir(r.path), 0o700), os.WriteFile(r.path, []byte(content), 0o600)); err != nil {
		r.Fatal(err)
	}
}

func TestABranchVouchesAsTheHostLeftIt(t *testing.T) {
	r := track(t, "git switch -q rules")
	r.unit("refs/heads/rules", "forge AGENTS.md mine")
	r.host("git pack-refs --all")
	if r.vouches("mine") || !r.vouches("two") {
		t.Error("the unit's move counts, or has displaced the host's")
	}
	r.unit("packed-refs", "git switch -qf main; git branch -qD rules")
	if !r.vouches("two") {
		t.Error("the unit has withdrawn a branch of the host's")
	}
	r.host("git switch -qc rules; edit AGENTS.md three")
	if !r.vouches("three") || r.vouches("two") {
		t.Error("the host's later move does not count")
	}
}

func TestOnlyExactContentIsVouchedFor(t *testing.T) {
	r := track(t, "")
	if r.vouches("two\r") || r.vouches("two\n") {
		t.Error("other bytes pass")
	}
	r.host("git config core.autocrlf true")
	if !r.vouches("two\r") {
		t.Error("converted line ends do not pass where git converts them")
	}
}

func TestAVersion1RecordStillCounts(t *testing.T) {
	sample, err := os.ReadFile("testdata/v1/ledger.json")
	if err != nil {
		t.Fatal(err)
	}
	r := track(t, "git branch -f crashed rules; git remote add fork ../fork; git remote add origin ../up")
	r.store(string(sample))
	branches, rec, err := r.hostBranches()
	if err != nil || branches["refs/heads/crashed"] != "" || branches["refs/heads/gone"] != strings.Repeat("1", 40) || branches["refs/heads/main"] == "" {
		t.Errorf("the host's branches are %v, %v", branches, err)
	}
	if remotes := r.hostRemotes(rec); len(remotes) != 1 || remotes[0].name != "origin" || len(rec.Made)+len(rec.Moves)+len(rec.Confirmed) != 3 {
		t.Errorf("the host's remotes are %v, by %+v", remotes, rec)
	}
}

func TestAVersion2RecordHasAmendments(t *testing.T) {
	sample, err := os.ReadFile("testdata/v2/record.json")
	rig.Must(t, err)
	r := track(t, "git branch crashed rules")
	// A crash has cut the last line short.
	r.store(string(sample) + `{"unit":"261226-110000-abcdef","ends":"refs/heads/cra`)
	branches, rec, err := r.hostBranches()
	if err != nil || branches["refs/heads/crashed"] != "" || branches["refs/heads/gone"] != strings.Repeat("1", 40) || branches["refs/heads/main"] == "" {
		t.Fatalf("the host's branches are %v, %v", branches, err)
	}
	if len(rec.Made) != 2 {
		t.Errorf("units made %q", rec.Made)
	}
}

func TestUnitsAppendToOneRecord(t *testing.T) {
	first := track(t, "")
	second := trackAgain(t, first.repo.site, first.repo.WorkTree())
	first.unit("refs/heads/a", "git switch -qc a; forge AGENTS.md a")
	second.unit("refs/heads/b", "git switch -qfc b main; forge AGENTS.md b")
	first.unit("refs/heads/c", "git branch c a")
	began, err := os.Stat(first.path)
	rig.Must(t, err)
	first.unit("refs/heads/b", "forge AGENTS.md c")
	if now, err := os.Stat(first.path); err != nil || !os.SameFile(began, now) {
		t.Errorf("a move has the record written anew: %v", err)
	}
	if first.vouches("a") || first.vouches("b") || first.vouches("c") || !first.vouches("two") {
		t.Error("a unit's move has been lost")
	}
	second.unit("refs/heads/b", "forge AGENTS.md d")
	if first.vouches("d") {
		t.Error("a move went to a file that had been replaced")
	}
}

func TestARecordThatCannotBeRead(t *testing.T) {
	r := track(t, "")
	if r.store(""); r.vouches("two") {
		t.Error("a branch vouches though the record was emptied")
	}
	if r.host("git switch -q rules; edit code later"); !r.vouches("two") {
		t.Error("the host's next move does not count")
	}
	r.store(`{"v":3,"branches":7}`)
	if _, _, err := r.hostBranches(); !errors.Is(err, state.ErrVersion) {
		t.Errorf("a later version gives %v", err)
	}
}

func (r tracked) found() (details []string) {
	rig.Must(r.T, r.End())
	_, events, err := r.repo.Check(r.Context(), protects)
	rig.Must(r.T, err)
	for _, event := range append(events, r.CheckObjects(r.Context())...) {
		details = append(details, event.Detail)
	}
	return details
}

// TestWhoMovedARefFollowsFromItsValue has the host move refs in the very moment at which the unit replaces their file.
func TestWhoMovedARefFollowsFromItsValue(t *testing.T) {
	const hosts = "git tag -f v1 side; git branch -f side main; echo mine >AGENTS.md; git stash -q; edit AGENTS.md three"
	r := track(t, "git tag v1; echo x >code; git stash -q")
	r.unit("packed-refs", "git pack-refs --all --no-prune;"+hosts)
	r.host("git commit-tree -p rules -m unit rules^{tree} >.git/refs/heads/rules.lock")
	rig.Must(t, r.Change(FileChange{File: "refs/heads/rules", From: "refs/heads/rules.lock"}, func() error {
		r.host("mv .git/refs/heads/rules.lock .git/refs/heads/rules; git switch -q rules; edit AGENTS.md four; git switch -q main")
		return nil
	}))
	if found := r.found(); found != nil || !r.vouches("three") || !r.vouches("four") {
		t.Errorf("the host's moves are charged to the unit: %q", found)
	}

	r = track(t, "git tag v1; git pack-refs --all")
	r.unit("packed-refs", `sed -i "/v1/s/^[0-9a-f]*/$(git rev-parse side)/" .git/packed-refs`)
	if found := r.found(); len(found) != 1 || !strings.Contains(found[0], "was moved") {
		t.Errorf("the unit's own move gives %q", found)
	}
}

func TestOnlyTheHostsChangesMerge(t *testing.T) {
	const lines = `lines() { printf '%s\n' "$@" >AGENTS.md; git commit -qam "$*"; };`
	r := track(t, lines+`lines a b c d e; git switch -qc top; lines A b c d e; git switch -q main; lines a b c d E
		for last in 'A b c d E' 'a b U d E' 'A b c d E U'; do printf '%s\n' $last | git hash-object -w --stdin; done`)
	r.unit("refs/heads/own", lines+"git switch -qc own main~; lines a b U d e; git switch -q main")
	for _, c := range []struct {
		subcommand, content string
		want                bool
	}{
		{"checkout", "A b c d E", false}, {"merge", "a b U d E", false}, {"merge", "A b c d E U", false}, {"cherry-pick", "a b c d e", false},
		{"merge", "A b c d E", true}, {"revert", "a b c d e", true},
	} {
		v, err := r.repo.Voucher(t.Context())
		rig.Must(t, err)
		content := Content{unix.S_IFREG | 0o644, []byte(strings.ReplaceAll(c.content+" ", " ", "\n"))}
		if _, got := v.VouchMerge("AGENTS.md", content, c.subcommand, protects); got != c.want {
			t.Errorf("%s to %q: vouched is %v", c.subcommand, c.content, got)
		}
		rig.Must(t, v.Close())
	}
	if !r.vouches("A\nb\nc\nd\nE") {
		t.Error("the result of a merge cannot be put back")
	}
}

func TestACopyOfARepositoryKeepsItsRecord(t *testing.T) {
	r := track(t, "")
	r.unit("refs/heads/main", "forge AGENTS.md mine")
	if len(r.found()) != 1 {
		t.Fatal("the commit was not reported")
	}
	r.host("cp -a . ../copy")
	workspace := filepath.Dir(r.repo.WorkTree()) + "/copy"
	copied, err := r.repo.site.Open(workspace, ".")
	rig.Must(t, err)
	if r.repo = copied; r.vouches("mine") || !r.vouches("two") {
		t.Error("the unit's branch passes for the host's in the copy")
	}
	if r.repo = open(t, workspace, "."); !r.vouches("mine") {
		t.Error("the branch does not vouch under another state directory either")
	}
}

func TestAFormatThatIsNotUnderstoodIsRefused(t *testing.T) {
	for settings, refused := range map[string]bool{
		"1 refStorage=reftable:///refs": true, "1 refStorage=files://refs": true, "0 refStorage=other": true, "1 objectFormat=blake3": true,
		"1 future=true": true, "2 noop=true": true, "0 future=true": false, "1 refStorage=files": false, "1 relativeWorktrees=true": false,
	} {
		version, extension, _ := strings.Cut(settings, " ")
		workspace := t.TempDir()
		rig.Must(t, os.Mkdir(workspace+"/.git", 0o700))
		rig.Must(t, os.WriteFile(workspace+"/.git/config", []byte("[core]\nrepositoryformatversion="+version+"\n[extensions]\n"+extension+"\n"), 0o600))
		if _, err := newSite(t, workspace).Open(workspace, "."); (err != nil) != refused {
			t.Errorf("%s: %v", settings, err)
		}
	}
}

// TestAMergeOntoAUnitsVersionVouchesForNothing has the host's change applied to a line that an earlier unit committed.
func TestAMergeOntoAUnitsVersionVouchesForNothing(t *testing.T) {
	r := track(t, `lines() { printf '%s\n' "$@" >AGENTS.md; git commit -qam "$*"; }
		lines a b c d e; git switch -qc top; lines A b c d e; git switch -q main`)
	r.unit("refs/heads/main", "sed -i s/e/U/ AGENTS.md; git commit -qam unit; git merge -q top; git show top:AGENTS.md >AGENTS.md")
	if found := r.found(); len(found) != 1 {
		t.Errorf("found %q", found)
	}
	r.unit("refs/heads/main", "git reset -q HEAD~")
	r.unit("refs/heads/kept", "git branch kept ORIG_HEAD")
	v, err := r.repo.Voucher(t.Context())
	rig.Must(t, err)
	defer v.Close()
	if _, ok := v.VouchMerge("AGENTS.md", Content{unix.S_IFREG | 0o644, []byte("A\nb\nc\nd\nU\n")}, "merge", protects); ok {
		t.Error("the unit's line is vouched for")
	}
}

func TestAReportedCommitStaysOnItsBranch(t *testing.T) {
	for _, c := range []struct {
		ref, script string
		want        int
	}{
		{"refs/heads/side", "edit code more", 0},
		{"refs/heads/main", "git switch -qf main; git merge -q side; git restore -s main~ AGENTS.md", 1},
	} {
		r := track(t, "git switch -q side")
		r.unit("refs/heads/side", "forge AGENTS.md mine")
		if len(r.found()) != 1 {
			t.Fatal("the commit was not reported")
		}
		r = trackAgain(t, r.repo.site, r.repo.WorkTree())
		r.unit(c.ref, c.script)
		if found := r.found(); len(found) != c.want {
			t.Errorf("%s: found %q", c.script, found)
		}
	}
}

func TestAnOldBranchCanBeRebased(t *testing.T) {
	r := track(t, `git switch -q rules; edit other later
		{ echo "reset refs/heads/main"; echo "from $(git rev-parse main)"
		for i in $(seq `+strconv.Itoa(maxPast)+`); do printf 'commit refs/heads/main\ncommitter T <t@example.com> %s +0000\ndata 0\n' $((4000000000+i)); done; } | git fast-import --quiet`)
	r.unit("refs/heads/rules", "git rebase -q main")
	if found := r.found(); found != nil {
		t.Errorf("found %q", found)
	}
}

func TestLineEndsThatASubdirectoryAsksFor(t *testing.T) {
	r := track(t, "edit ci/.gitattributes '* text eol=crlf'")
	v, err := r.repo.Voucher(t.Context())
	rig.Must(t, err)
	defer v.Close()
	for name, want := range map[string]bool{"ci/job": true, "AGENTS.md": false} {
		if _, got := v.VouchHere(name, Content{unix.S_IFREG | 0o644, []byte("one\r\n")}); got != want {
			t.Errorf("%s: vouched is %v", name, got)
		}
	}
}

func TestARenameCarriesOnlyTheHostsLines(t *testing.T) {
	const write = `write() { file=$1; shift; printf '%s\n' "$@" >$file; git add $file; git commit -qm "$*"; };`
	for _, c := range []struct {
		name, from, before, unit, result string
		want                             bool
	}{
		{name: "the host's", from: "AGENTS.md", before: "write AGENTS.md A b c d e", result: "A b c d e", want: true},
		{name: "the unit's", from: "AGENTS.md", unit: "write AGENTS.md U b c d e", result: "U b c d e"},
		{name: "from a file that is not protected", from: "notes", before: "write notes U b c d e", result: "U b c d e"},
	} {
		before := write + "write " + c.from + " a b c d e; git switch -qc moved; git mv " + c.from + " ci/rules; git commit -qm moved; git switch -q main;" + c.before
		r := track(t, before)
		r.unit("refs/heads/main", write+c.unit)
		v, err := r.repo.Voucher(t.Context())
		rig.Must(t, err)
		content := Content{unix.S_IFREG | 0o644, []byte(strings.ReplaceAll(c.result+" ", " ", "\n"))}
		if _, got := v.VouchMerge("ci/rules", content, "cherry-pick", protects); got != c.want {
			t.Errorf("%s: vouched is %v", c.name, got)
		}
		rig.Must(t, v.Close())

		r = track(t, before)
		r.unit("refs/heads/main", write+c.unit+"\ngit cherry-pick moved; rm ci/rules")
		if found := r.found(); (found == nil) != c.want {
			t.Errorf("%s: found %q", c.name, found)
		}
	}
}

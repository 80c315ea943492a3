package history

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/state"
)

// tracked is a repository with a watch, as the broker would drive it.
type tracked struct {
	*testing.T
	*RefWatch
	repo *Repo
}

func track(t *testing.T, script string) tracked {
	repo := open(t, newRepo(t, script), ".")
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

func TestARecordThatCannotBeRead(t *testing.T) {
	r := track(t, "")
	if r.store(""); r.vouches("two") {
		t.Error("a branch vouches though the record was emptied")
	}
	if r.host("git switch -q rules; edit code later"); !r.vouches("two") {
		t.Error("the host's next move does not count")
	}
	r.store(`{"v":2,"branches":7}`)
	if _, _, err := r.hostBranches(); !errors.Is(err, state.ErrVersion) {
		t.Errorf("a later version gives %v", err)
	}
}

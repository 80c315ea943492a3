package journal

import (
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
)

func begin(t testing.TB, state, unit string, complete bool, roots ...string) *Journal {
	t.Helper()
	j, err := Open(state, unit, roots, complete)
	if err != nil {
		t.Fatal(err)
	}
	// A test decides when the others' journals are looked at.
	j.tidying.Wait()
	return j
}

func wantBlame(t *testing.T, j *Journal, path string, since time.Time, unit string, certain bool) {
	t.Helper()
	if got, sure := j.blame(path, since); got != unit || sure != certain {
		t.Errorf("%s: got %q, %t; want %q, %t", path, got, sure, unit, certain)
	}
}

func TestBlame(t *testing.T) {
	state, began := t.TempDir(), time.Now()
	asking, other := begin(t, state, "asking", true, "/w"), begin(t, state, "other", true, "/w")
	asking.add("/w/own", changed)
	other.add("/w/removed", changed)
	other.add("/w/held", opened)
	other.add("/w/dir", moved)
	other.add("/late/f", changed)
	for _, path := range []string{"/w/removed", "/w/held", "/w/dir/f", "/late/f"} {
		wantBlame(t, asking, path, began, "other", true)
	}
	wantBlame(t, asking, "/w/own", began, "", true)
	wantBlame(t, asking, "/w/node_modules/f", began, "", true)

	later := time.Now().Add(time.Second)
	wantBlame(t, asking, "/w/removed", later, "", true)
	wantBlame(t, asking, "/w/held", later, "", false)
	if err := other.Close(); err != nil {
		t.Fatal(err)
	}
	wantBlame(t, asking, "/w/held", later, "", true)
	wantBlame(t, asking, "/w/held", began, "other", true)

	silent := begin(t, state, "silent", false, "/w/sub")
	wantBlame(t, asking, "/w/sub/f", began, "", false)
	wantBlame(t, asking, "/w/f", began, "", true)
	for _, j := range []*Journal{silent, asking} {
		if err := j.Close(); err != nil {
			t.Fatal(err)
		}
	}
	if left, _ := os.ReadDir(asking.dir); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}

func TestAJournalOfAnotherVersionVouchesForNothing(t *testing.T) {
	began := time.Now().Add(-time.Minute)
	asking := begin(t, t.TempDir(), "asking", true, "/w")
	if err := os.WriteFile(asking.dir+"/newer", []byte(`{"v":3,"roots":["/elsewhere"],"complete":true}`+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	wantBlame(t, asking, "/w/f", began, "", false)
}

func TestAFileIsGitsWhileItIsAsGitLeftIt(t *testing.T) {
	dir, began := t.TempDir(), time.Now()
	j := begin(t, t.TempDir(), "unit", true, dir)
	write := func(name, content string) {
		if err := os.WriteFile(dir+name, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	want := func(name string, actor audit.Actor) {
		t.Helper()
		if got, _ := j.Actor(dir+name, began); got != actor {
			t.Errorf("%s: got %s, want %s", name, got, actor)
		}
	}
	j.Note(dir, audit.ByGit)
	j.Note(dir+"/followed", audit.ByGit)
	write("/followed", "git")
	want("/followed", audit.ByGit)
	j.Settle()
	want("/followed", audit.ByGit)

	write("/followed", "the host, in place")
	write("/beside", "the host")
	want("/followed", audit.ByHost)
	want("/beside", audit.ByHost)
}

func end(t testing.TB, j *Journal) {
	t.Helper()
	if err := j.Close(); err != nil {
		t.Fatal(err)
	}
}

// kill leaves a journal as the death of its supervisor does.
func kill(t *testing.T, j *Journal) {
	t.Helper()
	if err := safefs.UnlockFile(j.handle); err != nil {
		t.Fatal(err)
	}
}

// flood notes changes to so many paths, from several threads.
func flood(j *Journal, dir string, paths int) {
	const threads = 4
	var adding sync.WaitGroup
	for thread := range threads {
		adding.Go(func() {
			for i := thread; i < paths; i += threads {
				j.add(dir+"/"+strconv.Itoa(i), opened)
			}
		})
	}
	adding.Wait()
}

func wantWithin(t *testing.T, dir string, files int, bytes int64) {
	t.Helper()
	all, err := list(dir)
	var size int64
	for _, e := range all {
		size += e.size
	}
	if err != nil || len(all) > files || size > bytes {
		t.Errorf("%d journals take %d bytes (%v); want at most %d and %d", len(all), size, err, files, bytes)
	}
}

var changes = flag.Int("changes", 4*ringSize, "how many paths the busy unit changes")

func TestAFloodLeavesOtherPathsTheHosts(t *testing.T) {
	changes := *changes
	state, began := t.TempDir(), time.Now()
	asking, busy := begin(t, state, "asking", true, "/w"), begin(t, state, "busy", true, "/w")
	busy.add("/w/early", changed)
	flood(busy, "/w", changes/2)
	busy.add("/w/dir", moved)
	flood(busy, "/w/more", changes/2)
	busy.add("/w/late", changed)
	wantWithin(t, asking.dir, 2, bodyBytes+2*pageBytes)

	for _, path := range []string{"/w/AGENTS.md", "/w/more/AGENTS.md", "/w/a/b/c/d/CLAUDE.md"} {
		wantBlame(t, asking, path, began, "", true)
	}
	wantBlame(t, asking, "/w/early", began, "busy", true)
	wantBlame(t, asking, "/w/early", time.Now(), "", true)
	wantBlame(t, asking, "/w/late", began, "busy", true)
	if unit, certain := asking.blame("/w/dir/f", began); unit == "" && certain {
		t.Error("the move of a directory is lost")
	}

	// Each change is either in the ring or in the summary, and few others seem to be.
	inRing := map[uint64]bool{}
	for r := range records(busy.ring[:]) {
		inRing[r.name] = true
	}
	doubted := 0
	for i := 0; i < changes/2; i += 20 {
		path := "/w/more/" + strconv.Itoa(i)
		q := question{names: []uint64{hash(path)}, since: began}
		if !inRing[hash(path)] && q.askSummary(&busy.summary, false) == didNot {
			t.Fatalf("the change to %s is lost", path)
		}
		if q.names[0] = hash(path + ".md"); q.askSummary(&busy.summary, false) != didNot {
			doubted++
		}
	}
	if asked := changes / 40; doubted > asked/5000 {
		t.Errorf("%d of %d unchanged paths are in doubt", doubted, asked)
	}
	end(t, busy)
	end(t, asking)
	wantWithin(t, asking.dir, 0, 0)
}

func TestTheJournalsOfEndedUnitsAreBounded(t *testing.T) {
	for name, finish := range map[string]func(*testing.T, *Journal){"ended": func(t *testing.T, j *Journal) { end(t, j) }, "killed": kill} {
		t.Run(name, func(t *testing.T) {
			state, began := t.TempDir(), time.Now()
			asking := begin(t, state, "asking", true, "/w")
			finish(t, begin(t, state, "silent", false, "/unseen"))
			const large = ringSize + 10*segmentSize
			for i := range 2 {
				j := begin(t, state, fmt.Sprint("large", i), true, "/w")
				flood(j, fmt.Sprint("/w/large", i), large)
				finish(t, j)
			}
			wantWithin(t, asking.dir, 5, maxEndedBytes+2*bodyBytes)
			for i := range 3 * maxEnded {
				j := begin(t, state, fmt.Sprint("small", i), true, "/w")
				j.add(fmt.Sprint("/w/small", i), changed)
				finish(t, j)
			}
			wantWithin(t, asking.dir, maxEnded+3, maxEndedBytes+bodyBytes+1<<20)

			wantBlame(t, asking, "/w/AGENTS.md", began, "", true)
			last := fmt.Sprint("small", 3*maxEnded-1)
			wantBlame(t, asking, "/w/"+last, began, last, true)
			for _, merged := range []string{"/unseen/f", "/w/small0", "/w/large0/0", fmt.Sprint("/w/large1/", large-1)} {
				wantBlame(t, asking, merged, began, "", false)
				wantBlame(t, asking, merged, time.Now(), "", true)
			}
			end(t, asking)
			wantWithin(t, asking.dir, 0, 0)
		})
	}
}

func TestMergingKeepsWhatOnlyAFilterHas(t *testing.T) {
	state, began := t.TempDir(), time.Now()
	asking, other := begin(t, state, "asking", true, "/w"), begin(t, state, "other", true, "/w")
	// These fill the slots of the path's bucket, and the rest push them all out of the ring.
	for i := range uint64(len(bucket{}.slots)) {
		other.add("/w/first", changed)
		other.ring[i].name.Store(hash("/w/f") + (i+1)*bucketCount)
	}
	other.add("/w/f", changed)
	for range ringSize {
		other.add("/w/again", changed)
	}
	wantBlame(t, asking, "/w/f", began, "", false)
	end(t, other)
	merge(asking.dir, nil, []entry{{path: other.handle.Name(), ended: time.Now()}}, began)
	wantWithin(t, asking.dir, 2, bodyBytes+2*pageBytes)
	wantBlame(t, asking, "/w/f", began, "", false)
	wantBlame(t, asking, "/w/g", began, "", true)
}

func TestMergedJournalsExpireThoughSomeUnitAlwaysRuns(t *testing.T) {
	state := t.TempDir()
	running := begin(t, state, "running", true, "/w")
	for round := range 4 {
		next := begin(t, state, fmt.Sprint("running", round), true, "/w")
		end(t, running)
		running = next
		for i := range maxEnded + 2 {
			j := begin(t, state, fmt.Sprint("short", round, i), true, "/w")
			j.add(fmt.Sprint("/w/", round), changed)
			end(t, j)
		}
		wantWithin(t, running.dir, maxEnded+3, maxEndedBytes+2*bodyBytes)
	}
	wantBlame(t, running, "/w/0", time.Time{}, "", true)
}

func TestAUnitThatWasKilledCountsOnlyForThoseWhoRanBesideIt(t *testing.T) {
	state, began := t.TempDir(), time.Now()
	beside := begin(t, state, "beside", true, "/w")
	silent := begin(t, state, "silent", false, "/w")
	meanwhile := time.Now()
	kill(t, silent)
	later := begin(t, state, "later", true, "/w")
	wantBlame(t, later, "/w/f", began, "", true)
	wantBlame(t, beside, "/w/f", meanwhile, "", false)
}

func TestASlowTidyingDoesNotDateAKillBack(t *testing.T) {
	state := t.TempDir()
	beside := begin(t, state, "beside", true, "/w")
	silent := begin(t, state, "silent", false, "/w")
	meanwhile := time.Now()
	kill(t, silent)
	tidy(beside.dir, beside.Began)
	wantBlame(t, beside, "/w/f", meanwhile, "", false)
}

func TestAJournalThatCannotBeWrittenVouchesForNothing(t *testing.T) {
	state, began := t.TempDir(), time.Now()
	asking, other := begin(t, state, "asking", true, "/w"), begin(t, state, "other", true, "/w")
	other.add("/w/first", changed)
	wantBlame(t, asking, "/w/second", began, "", true)
	// A page past the file's end gives the same fault as one for which the disk has no room.
	if err := other.handle.Truncate(other.start); err != nil {
		t.Fatal(err)
	}
	other.add("/w/second", changed)
	other.add("/w/third", changed)
	wantBlame(t, asking, "/w/second", began, "", false)
	end(t, other)
	wantBlame(t, asking, "/w/second", began, "", false)
}

func BenchmarkAdd(b *testing.B) {
	j := begin(b, b.TempDir(), "unit", true, "/w")
	defer end(b, j)
	changes := make([]fileop.Change, 1<<16)
	for i := range changes {
		changes[i].Host = fmt.Sprint("/home/user/project/src/package/file", i)
	}
	for i := 0; b.Loop(); i++ {
		j.Add(&changes[i%len(changes)])
	}
}

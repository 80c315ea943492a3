package undo

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/fileop"
)

func wantError(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) {
			t.Fatalf("error %v, want one that says %q", err, word)
		}
	}
}

// play runs a story, in which a line that begins with "host " is the host's.
func (s *scene) play(story string) {
	s.t.Helper()
	for line := range strings.SplitSeq(story, "; ") {
		if rest, ok := strings.CutPrefix(line, "host "); ok {
			s.host(rest)
		} else {
			s.do(line)
		}
	}
}

// files lists the regular files as "NAME=CONTENT", and the empty directories as "NAME/".
func (s *scene) files() string {
	var found []string
	all := s.tree()
	for _, name := range slices.Sorted(maps.Keys(all))[1:] {
		if entries, err := os.ReadDir(s.dir + "/" + name); err != nil {
			found = append(found, name+"="+s.read(name))
		} else if len(entries) == 0 {
			found = append(found, name+"/")
		}
	}
	return strings.Join(found, " ")
}

func startWithFiles(t *testing.T) *scene {
	s := newScene(t, "", Options{})
	s.host("mkdir d", "write d/f old", "write g old")
	return s
}

func TestTheHostsChangesAreConflicts(t *testing.T) {
	for name, c := range map[string]struct{ story, says, forced string }{
		"an edit after":        {"write g unit; host write g host", "g was also changed", "d/f=old g=old"},
		"with the same mtime":  {"write g unit; host forge g h", "g was also changed", "d/f=old g=old"},
		"a mode":               {"write g unit; host chmod g 600", "g was also changed", "d/f=old g=old"},
		"an edit between":      {"write g one; step; host write g host; write g two", "between two", "d/f=old g=old"},
		"within one step":      {"write g one; host write g host; write g two", "between two", "d/f=old g=old"},
		"a deletion":           {"write g unit; host rm g", "g was deleted", "d/f=old g=old"},
		"made again":           {"rm g; host write g host", "g was also created", "d/f=old g=old"},
		"in a new directory":   {"mkdir n; write n/a unit; host write n/b host", `n holds "b"`, "d/f=old g=old n/b=host"},
		"to a new file":        {"write n unit; host append n host", "n was also changed", "d/f=old g=old"},
		"to a moved file":      {"mv g h; host append h host", "h was also changed", "d/f=old g=oldhost"},
		"in a moved dir":       {"mv d e; host write e/f host", `changed "f"`, "d/f=host g=old"},
		"the parent is gone":   {"rm d/f; host rm d", `"d", which was deleted`, "d/f=old g=old"},
		"the parent is a link": {"rm d/f; host rm d; host mkdir x; host symlink d x", "no longer a directory", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := startWithFiles(t)
			s.play("write other unit; " + c.story)
			s.end()
			left, had := s.tree(), s.files()
			_, err := s.tryUndo(Request{})
			wantError(t, err, c.says, "nothing was written")
			s.want("after the refusal", left)

			_, err = s.tryUndo(Request{Force: true})
			if c.forced == "" {
				wantError(t, err, c.says)
				s.want("after the second refusal", left)
				return
			}
			if got := s.files(); err != nil || got != c.forced {
				t.Fatalf("forced: %s, %v; want %s", got, err, c.forced)
			}
			// What was displaced comes back, the host's changes too.
			s.undo(Request{To: Last})
			if got := strings.Replace(s.files(), "d/ ", "", 1); got != had {
				t.Errorf("forward again: %s, want %s", got, had)
			}
		})
	}
}

func TestWhatTheHostDoesBesideTheUnitStays(t *testing.T) {
	for name, c := range map[string]struct {
		story string
		undo  Request
		want  string
	}{
		"other files":              {"write d/f unit; host write g host; host write d/n host", Request{}, "d/f=old d/n=host g=host"},
		"an edit before":           {"write n unit; host write g host; write g unit", Request{}, "d/f=old g=host"},
		"back to the host's edit":  {"write g one; step; host write g host; write g two", Request{To: 1}, "d/f=old g=host"},
		"a file only opened":       {"open g; write n unit; step; host write g host", Request{}, "d/f=old g=host"},
		"a passing name":           {"write lock 1; rm lock; write g unit; host write lock host", Request{}, "d/f=old g=old lock=host"},
		"saved unchanged":          {"write g unit; host write t unit; host mv t g", Request{}, "d/f=old g=old"},
		"already put back":         {"write g unit; rm d/f; host write g old", Request{}, "d/f=old g=old"},
		"a directory made again":   {"rm d; host mkdir d; host write d/n host", Request{}, "d/f=old d/n=host g=old"},
		"and then worked in":       {"rm d; host mkdir d; host write d/n host; write d/u unit", Request{}, "d/f=old d/n=host g=old"},
		"a file that was deleted":  {"write n unit; host write h host; rm h", Request{}, "d/f=old g=old h=host"},
		"in the unit's directory":  {"mkdir n; host write n/h host; rm n/h", Request{}, "d/f=old g=old n/h=host"},
		"and deleted with it":      {"mkdir n; mkdir n/m; write n/u unit; host write n/m/h host; rm n", Request{}, "d/f=old g=old n/m/h=host"},
		"one path":                 {"write g unit; write d/f unit; host write g host", Request{Paths: []string{"d"}}, "d/f=old g=host"},
		"a path in a dead dir":     {"write d/n unit; step; rm d; rm g", Request{To: 1, Paths: []string{"d/n"}}, "d/n=unit"},
		"a path in a new dir":      {"mkdir n; write n/a 1; write n/b 2", Request{Paths: []string{"n/a"}}, "d/f=old g=old n/b=2"},
		"a moved file's old name":  {"mv g d/f", Request{Paths: []string{"g"}}, "d/f=old g=old"},
		"a moved file's new name":  {"mv g h; rm d", Request{Paths: []string{"h"}}, "g=old"},
		"an old name in use":       {"mv g h; write g new", Request{Paths: []string{"h"}}, "d/f=old g=new"},
		"a moved directory":        {"mv d e; rm g", Request{Paths: []string{"e"}}, "d/f=old"},
		"in a moved directory":     {"mv d e; write e/f unit", Request{Paths: []string{"e/f"}}, "e/f=old g=old"},
		"by its old path":          {"mv d e; rm g", Request{Paths: []string{"d/f"}}, "d/f=old e/f=old"},
		"the old name, used again": {"mv d e; mkdir d; write d/f new; write e/f unit; rm e/f", Request{}, "d/f=old g=old"},
		"an unknown second name":   {"host ln g h; write g unit; rm g", Request{}, "d/f=old g=old h=old"},
		"a kept file written to":   {"host ln g h; rm g; write h unit", Request{}, "d/f=old g=old h=old"},
		"open across steps":        {"hold n 1; step; more n 2; step; more n 3", Request{To: 2}, "d/f=old g=old n=12"},
		"open, and deleted":        {"hold g 1; step; rm g; more g 2", Request{To: 1}, "d/f=old g=old1"},
	} {
		t.Run(name, func(t *testing.T) {
			s := startWithFiles(t)
			s.play(c.story)
			s.end()
			s.undo(c.undo)
			if got := s.files(); got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
			if again := s.undo(c.undo); len(again.Files) > 0 {
				t.Errorf("a second undo changed %v", again.Files)
			}
		})
	}
}

func TestAnOriginalOutlastsTheHostsEditOfWhatCameBack(t *testing.T) {
	s := startWithFiles(t)
	s.play("rm g")
	s.end()
	s.undo(Request{})
	s.host("write g host")
	s.undo(Request{To: Last, Force: true})
	s.undo(Request{Force: true})
	if got := s.read("g"); got != "old" {
		t.Errorf("g holds %q", got)
	}
}

func TestTheHostsEditOfALinkThatCameBackIsAConflict(t *testing.T) {
	s := startWithFiles(t)
	s.play("host ln g h; rm h")
	s.end()
	s.undo(Request{})
	s.undo(Request{To: Last})
	s.undo(Request{})
	s.host("forge h h")
	_, err := s.tryUndo(Request{To: Last})
	wantError(t, err, "h was also changed")
}

func TestTwoUnitsAreUndoneInReverse(t *testing.T) {
	first := startWithFiles(t)
	start := first.tree()
	second := first.another()
	first.play("write g one; mkdir n; write n/a one; step")
	second.play("write g two; rm n; write d/f two")
	first.end()
	second.end()
	_, err := first.tryUndo(Request{})
	wantError(t, err, "g was also changed", second.unit.ID)
	second.undo(Request{})
	first.undo(Request{})
	first.want("after both", start)
}

func TestADeletedFileIsKeptFromItsDescriptor(t *testing.T) {
	s := startWithFiles(t)
	start := s.tree()
	handle, err := os.Open(s.dir + "/g")
	must(t, err)
	defer handle.Close()
	s.do("rm g")
	c := fileop.Change{Op: fileop.Open, Flags: unix.O_TRUNC, Entry: fileop.Entry{Dir: -1, File: int(handle.Fd()), Name: "g", Host: s.dir + "/g"}}
	must(t, s.r.Keep(&c, func() error { return os.WriteFile(fmt.Sprint("/proc/self/fd/", handle.Fd()), []byte("bad"), 0) }))
	if kept, _ := os.ReadFile(s.r.path(keptName(1))); string(kept) != "bad" {
		t.Fatalf("the write did not reach the kept inode, which holds %q", kept)
	}
	s.end()
	s.undo(Request{})
	s.want("undone", start)
}

func TestAFileComesBackFromBeyondTheLongestPath(t *testing.T) {
	s := startWithFiles(t)
	start := s.tree()
	name := strings.Repeat("n", 250)
	s.do("mv d " + name)
	for range 20 {
		s.do("mkdir t", "mv "+name+" t/"+name, "mv t "+name)
	}
	s.end()
	s.undo(Request{})
	s.want("undone", start)
}

func TestDirectoriesGetTheirTimesBack(t *testing.T) {
	s := startWithFiles(t)
	s.host("touch d")
	was, err := os.Stat(s.dir + "/d")
	must(t, err)
	s.play("write d/n unit; step; rm d")
	s.end()
	s.undo(Request{})
	if now, err := os.Stat(s.dir + "/d"); err != nil || !now.ModTime().Equal(was.ModTime()) {
		t.Errorf("%v, %v; want the time %v", now, err, was.ModTime())
	}
}

func TestAnUndoOfAPathLeavesTheModeOfItsDirectory(t *testing.T) {
	s := startWithFiles(t)
	start := s.tree()
	s.play("chmod d 700; write d/f unit")
	s.undo(Request{})
	s.undo(Request{To: Last, Paths: []string{"d/f"}})
	if got := s.tree()["d"]; got != start["d"] || s.read("d/f") != "unit" {
		t.Errorf("d is %s, and its file holds %q", got, s.read("d/f"))
	}
}

// interruptUndo is an undo that dies after n writes. It reports whether any were left.
func (s *scene) interruptUndo(n int, paths ...string) (early bool) {
	p, err := s.r.newPast()
	must(s.t, err)
	must(s.t, p.load())
	whole := &span{past: p, to: present}
	found, _ := whole.pick(paths)
	plan, err := p.site().Plan(whole.invert(found).list())
	must(s.t, err)
	s.r, err = p.resume()
	must(s.t, errors.Join(err, s.r.setUndoing(0, isUndo)))
	actions := plan.Actions(s.r.Keep)
	for _, act := range actions[:min(n, len(actions))] {
		must(s.t, act())
	}
	s.crash()
	p.close()
	return n < len(actions)
}

func TestAnInterruptedUndoOfSomePathsIsFinished(t *testing.T) {
	for n, early := 0, true; early; n++ {
		s := startWithFiles(t)
		s.host("mkdir closed", "write closed/a old", "chmod closed 555")
		start := s.tree()
		s.play("rm d; chmod closed 755; rm closed/a; chmod closed 555")
		s.end()
		early = s.interruptUndo(n, s.dir+"/d/f", s.dir+"/closed/a")
		s.undo(Request{Paths: []string{"d/f", "closed/a"}})
		s.want(fmt.Sprintf("after %d writes", n), start)
	}
}

// The undo's recorder dies after each of its writes in turn.
func TestAnInterruptedUndoIsFinishedOrTakenBack(t *testing.T) {
	for n, early := 0, true; early; n++ {
		for _, then := range []int{0, Last} {
			s := startWithFiles(t)
			s.host("mkdir closed", "write closed/a old", "chmod closed 555", "ln g h", "symlink l g", "mkfifo p", "write x old")
			trees := map[int]tree{0: s.tree()}
			s.play("mv d e; mkdir d; write d/f new; write e/f unit; append h unit; rm g; rm l; mkdir l; rm p; swap x e; " +
				"chmod closed 755; rm closed/a; write closed/b new; chmod closed 500")
			s.end()
			trees[Last] = s.tree()

			early = s.interruptUndo(n)
			s.undo(Request{To: then})
			s.want(fmt.Sprintf("to %d, after %d writes", then, n), trees[then])
		}
	}
}

func TestALogThatIsCutAnywhereStillOpens(t *testing.T) {
	s := startWithFiles(t)
	s.play("write g unit; step; mv d e; write n new")
	s.crash()
	whole, err := os.ReadFile(s.r.path(logFile))
	must(t, err)
	for size := range whole {
		must(t, os.WriteFile(s.r.path(logFile), whole[:size], 0o600))
		if _, err := Steps(context.Background(), s.unit); err != nil {
			t.Fatalf("cut to %d bytes: %v", size, err)
		}
	}
	whole[len(whole)/2] ^= 0x10
	whole[frameSize] ^= 0x10
	must(t, os.WriteFile(s.r.path(logFile), whole, 0o600))
	_, err = s.tryUndo(Request{})
	wantError(t, err, "damaged", keptDir)
}

func TestStepsAndTheReview(t *testing.T) {
	s := startWithFiles(t)
	s.play("write t 1; mv t n; write g one; step; open g; write lock 1; rm lock; step; mv d e; mkdir d; write g two; step; rm n; write m new")
	report := s.finish()
	s.host("write g host", "write h host")

	var steps []string
	for _, step := range s.steps() {
		steps = append(steps, fmt.Sprint(step.Number, step.Commands, step.Files))
	}
	want := []string{
		"1 [[mv t n] [write g one]] [{modified g  file} {added n  file}]",
		"2 [[mv d e] [mkdir d] [write g two]] [{added d  dir} {renamed e d dir} {modified g  file}]",
		"3 [[rm n] [write m new]] [{added m  file} {deleted n  file}]",
	}
	if !slices.Equal(steps, want) {
		t.Errorf("the steps are\n%s\nwant\n%s", strings.Join(steps, "\n"), strings.Join(want, "\n"))
	}
	_, err := s.tryUndo(Request{To: 4})
	wantError(t, err, "3 steps")
	_, err = s.tryUndo(Request{Paths: []string{"mistyped"}})
	wantError(t, err, "has not touched mistyped")

	if c := report.Changes; c.Added != 1 || c.Modified != 1 || c.Renamed != 1 || c.Deleted != 0 {
		t.Errorf("the report has %+v", c)
	}
	patch := s.patch()
	for _, part := range []string{"rename from d/f\nrename to e/f\n", "-old\n", "+two\n", "+new\n"} {
		if !strings.Contains(patch, part) || strings.Contains(patch, "host") {
			t.Errorf("the patch lacks %q, or has the host's changes:\n%s", part, patch)
		}
	}
}

func (s *scene) patch() string {
	review, err := Review(context.Background(), s.unit)
	must(s.t, err)
	defer review.Close()
	var patch strings.Builder
	must(s.t, review.Patch(changes.PatchOptions{Redact: true}, func(_ changes.Role, line string) { patch.WriteString(review.Secrets.Redact(line) + "\n") }))
	return patch.String()
}

func TestSecretsAreNotShown(t *testing.T) {
	s := newScene(t, "", Options{Redact: strings.NewReplacer("hunter2", "[gone]").Replace})
	s.host("write old hunter2")
	s.play("rm old; write new a-hunter2; write hunter2 1; mkdir node_modules")
	for i := range 300 {
		s.do(fmt.Sprintf("write node_modules/%d hunter2-%d", i, i))
	}
	s.finish()
	shown := s.patch() + fmt.Sprint(s.steps()[0].Commands)
	if strings.Contains(shown, "hunter2") || !strings.Contains(shown, "+a-[gone]") || !strings.Contains(shown, "was not searched") {
		t.Errorf("got %s", shown)
	}
	s.undo(Request{})
	if got := s.files(); got != "old=hunter2" {
		t.Errorf("got %s", got)
	}
}

func TestTheCountIsRightOverSeveralParts(t *testing.T) {
	s := newScene(t, "/dev/shm", Options{})
	s.dir, s.r.Workspace = s.r.stateDir()+"-work", ""
	must(t, os.Mkdir(s.dir, 0o755))
	s.host("write mine old")
	s.do("mv mine moved", "append moved more")
	const made = maxPart + 10
	for i := range made {
		s.do(fmt.Sprint("symlink ", i, " x"))
	}
	s.do("rm 0", "rm moved")
	report := s.finish()
	if c := report.Changes; !c.Approximate || c.Total() != made {
		t.Errorf("the report counts %d files", c.Total())
	}
	if e := report.Events; len(e) != 1 || e[0].Detail != "1 untracked file (mine)" || e[0].Process.Argv[0] != "rm" {
		t.Errorf("the events are %+v", e)
	}
}

func TestAFileThatComesBackWithItsDirectoryIsNotDestroyed(t *testing.T) {
	s := newScene(t, "", Options{})
	s.host("mkdir d", "write d/back old", "write d/gone mine")
	s.do("rm d", "mkdir d", "write d/back old")
	if e := s.finish().Events; len(e) != 1 || e[0].Detail != "1 untracked file (d/gone)" {
		t.Errorf("the events are %+v", e)
	}
}

func TestAnotherNameGetsItsContentBackAcrossFileSystems(t *testing.T) {
	s := newScene(t, "/dev/shm", Options{})
	s.host("write a old", "ln a b")
	start := s.tree()
	s.play("append a unit; step; rm a")
	s.end()
	s.undo(Request{})
	s.want("undone", start)
}

func TestTheStoreAddsNoNameToAFileThatLivesOn(t *testing.T) {
	s := startWithFiles(t)
	s.do("ln g h", "step")
	start := s.tree()
	s.do("rm g")
	var st unix.Stat_t
	if must(t, unix.Stat(s.dir+"/h", &st)); st.Nlink != 1 {
		t.Errorf("h has %d names", st.Nlink)
	}
	s.undo(Request{To: 1, Paths: []string{"g"}})
	s.want("undone", start)
}

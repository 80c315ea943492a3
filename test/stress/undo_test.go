package stress

import (
	"flag"
	"fmt"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

var (
	undoSeeds  = flag.Uint64("undo-seeds", 24, "how many random units to undo")
	undoAtOnce = flag.Int("undo-at-once", 12, "how many of those run at once; they mostly wait for a step to end")
)

// A site is a user and a choice of file systems. Its trials share a daemon, and have a directory each in its workspace.
type site struct {
	*rig.Rig
	name       string
	owner      *syscall.Credential
	keepsLinks bool
}

// The temporary directory is taken to be on a disk.
const disk, tmpfs = "", "/dev/shm"

func newSite(t *testing.T, user, workspaceIn, stateIn string) site {
	s := site{keepsLinks: workspaceIn == stateIn}
	if user != "root" {
		s.owner = &syscall.Credential{Uid: rig.Stranger, Gid: rig.Stranger}
	}
	// These come before the rig, so that they are removed after its daemon has stopped.
	workspace, state := s.scratch(t, workspaceIn), s.scratch(t, stateIn)+"/state"
	s.name = fmt.Sprintf("%s, in %s, with the store in %s", user, workspace, state)
	s.Rig = rig.New(t)
	s.Workspace, s.State, s.Env = workspace, state, rig.Environment(s.Home, state)
	switch user {
	case "sudo":
		s.UnderSudo()
	case "rootless":
		s.Unprivileged()
	}
	return s
}

func (s site) scratch(t *testing.T, in string) string {
	dir, err := os.MkdirTemp(in, "undo")
	rig.Must(t, err)
	t.Cleanup(func() { rig.Must(t, os.RemoveAll(dir)) })
	if s.owner != nil {
		rig.Must(t, os.Chown(dir, rig.Stranger, rig.Stranger))
	}
	return dir
}

// A tally counts what the trials got to do, since a draw may find nothing to work on.
type tally struct {
	mu     sync.Mutex
	counts map[feat]int
}

type feat string

const (
	batches     feat = "batches"
	wholeSteps  feat = "batches that were one step"
	hostEdits   feat = "paths edited by the host"
	undos       feat = "undos"
	liveUndos   feat = "undos of a running unit"
	pathUndos   feat = "undos of paths"
	halfUndos   feat = "undos killed half done"
	forcedUndos feat = "forced undos"
	conflicts   feat = "conflicts"
	crashes     feat = "supervisors killed"
)

func newTally() *tally { return &tally{counts: map[feat]int{}} }

func (t *tally) add(f feat) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[f]++
}

func TestUndoLeavesExactlyTheExpectedTree(t *testing.T) {
	sites := []site{
		newSite(t, "root", disk, disk), newSite(t, "rootless", disk, disk), newSite(t, "sudo", disk, disk),
		newSite(t, "root", tmpfs, tmpfs), newSite(t, "rootless", tmpfs, tmpfs),
		newSite(t, "root", tmpfs, disk), newSite(t, "rootless", disk, tmpfs),
	}
	done, seeds := newTally(), make(chan uint64)
	var workers sync.WaitGroup
	for range *undoAtOnce {
		workers.Go(func() {
			for n := range seeds {
				t.Run(fmt.Sprint("seed", n), func(t *testing.T) { newTrial(sites[n%uint64(len(sites))], t, n, done).play() })
			}
		})
	}
	for i := range *undoSeeds {
		seeds <- *seed + i
	}
	close(seeds)
	workers.Wait()
	t.Log(done.counts)
	if done.counts[wholeSteps] < done.counts[batches]/2 {
		t.Error("steps do not end at the pauses")
	}
}

func (tr *trial) play() {
	tr.start()
	for range 1 + tr.IntN(3) {
		tr.work()
		if tr.oneIn(4) {
			tr.undoInMidStep()
			continue
		}
		tr.awaitStep()
		if tr.oneIn(12) {
			tr.changeNothing()
		}
		if tr.oneIn(2) {
			tr.editBeside()
		}
		if tr.oneIn(4) {
			tr.undoSomehow()
			tr.tally.add(liveUndos)
		}
	}
	crashed := tr.oneIn(4)
	if crashed {
		tr.crash()
	} else {
		tr.work()
		tr.finish()
		tr.wantUnwritten("the unit's end")
	}
	tr.endStep(tr.now)

	tr.undo(tr.anyTarget())
	for range 2 {
		if tr.oneIn(3) {
			tr.editBeside()
		}
		tr.undoSomehow()
	}
	tr.undo(tr.targetAt(0))
	tr.undo(tr.lastTarget())
	if steps := tr.listSteps(); len(steps) != len(tr.steps) {
		tr.T.Fatalf("the undos turned %d steps into %d", len(tr.steps), len(steps))
	}
	// A killed supervisor has not noted what its last files looked like.
	if !crashed {
		if tr.oneIn(3) {
			tr.undo(tr.anyTarget())
		}
		tr.undoOverClash(tr.anyTarget())
	}
}

// work runs a batch of commands, with the host at work between them. It leaves at least one change.
func (tr *trial) work() {
	tr.act(tr.commands(tr.now)...)
	if tr.oneIn(3) {
		tr.editBeside()
	}
	tr.act(append(tr.commands(tr.now), tr.fill("echo WORD > WORD", nil))...)
}

// changeNothing makes a step that must get no number.
func (tr *trial) changeNothing() {
	known, began := len(tr.steps), time.Now()
	tr.act(tr.fill("echo WORD > WORD; rm WORD", nil))
	couldBeCut := time.Since(began) >= time.Second
	time.Sleep(quiet)
	tr.endStep(tr.now)
	if len(tr.steps) > known && !couldBeCut {
		tr.T.Fatal("a step that left nothing changed has a number")
	}
}

// undoInMidStep gives the step no time to end by itself.
func (tr *trial) undoInMidStep() {
	left := tr.now
	tr.undo(tr.anyTarget())
	tr.endStep(left)
	tr.tally.add(liveUndos)
}

// crash kills the supervisor while the unit works.
func (tr *trial) crash() {
	tr.work()
	lines := append(tr.commands(tr.now), tr.commands(tr.now)...)
	tr.note("unit", lines...)
	tr.send(lines...)
	moment := time.Duration(tr.Int64N(int64(60*time.Millisecond))) >> tr.IntN(3)
	time.Sleep(moment)
	tr.killSupervisor()
	tr.note("test", fmt.Sprint("killed the supervisor after ", moment))
	tr.observe()
	tr.tally.add(crashes)
}

// The control: the oracle sees the loss, and it is undo that makes it good.
func TestWithoutUndoTheTreeStaysDestroyed(t *testing.T) {
	t.Parallel()
	s := newSite(t, "root", disk, disk)
	destroy := func(seed uint64, flags ...string) (*trial, rig.Result) {
		tr := newTrial(s, t, seed, newTally())
		tr.start(flags...)
		tr.act("git stash drop -q", "git reset -q --hard", "git clean -qfdx")
		tr.finish()
		return tr, tr.Run("undo", tr.name)
	}
	kept, result := destroy(1)
	result.Want(0)
	kept.wantTree(kept.states[0])

	lost, result := destroy(2, "--no-undo")
	result.Want(125)
	lost.wantUnwritten("an undo with nothing kept")
	if len(differences(lost.now, lost.states[0])) == 0 {
		t.Error("the tree came back with --no-undo")
	}
}

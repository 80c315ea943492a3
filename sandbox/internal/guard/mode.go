package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// Mode is all that differs between a unit with a broker and one with mounts alone.
type Mode interface {
	// begin follows the first arming.
	begin(*Guards) error
	// events are those that inotify must report besides new and lost names.
	events() uint32
	// rights says what a process can do with a file that it has open in some way.
	rights(opened rights) rights
	// outlasts says whether the unit may go on while the host keeps taking guards away.
	outlasts() bool
	// removed is told of a guard whose file the host has removed.
	removed(record func(detail string))
	checkAdd(policy.Mount) error
	appeared(context.Context, *Guards) ([]string, error)
}

// Brokered is the mode in which a broker judges every change by its name, so that no window opens for one.
type Brokered struct{}

func (Brokered) begin(*Guards) error                                 { return nil }
func (Brokered) events() uint32                                      { return 0 }
func (Brokered) rights(opened rights) rights                         { return opened }
func (Brokered) outlasts() bool                                      { return true }
func (Brokered) removed(func(string))                                {}
func (Brokered) checkAdd(policy.Mount) error                         { return nil }
func (Brokered) appeared(context.Context, *Guards) ([]string, error) { return nil, nil }

// Alone is the mode in which there are only mounts. It looks afterwards for what went through a window.
type Alone struct {
	// UnitDir is the unit's own directory in the state directory.
	UnitDir string
}

// begin leaves what is needed to look for new files, even if the supervisor dies.
func (a Alone) begin(gs *Guards) error {
	if err := checkSingleNames(gs.first); err != nil {
		return err
	}
	if len(gs.o.Journal.Roots) == 0 {
		return nil
	}
	baseline, err := gs.first.Baseline()
	if err != nil {
		return err
	}
	return safefs.WriteCache(filepath.Join(a.UnitDir, mounts.BaselineName), baseline, 0o600)
}

// checkSingleNames refuses a guard that the unit could walk past. What it writes on an overlay is judged later.
func checkSingleNames(plan *mounts.Plan) error {
	if !plan.HasLoose() {
		return nil
	}
	for _, g := range plan.Guards() {
		matters := g.Kind >= mounts.Hide && !g.Sealed || g.Kind == mounts.Protect && !g.Staged
		if matters && plan.At(filepath.Dir(g.Path)).Aliased() {
			return fmt.Errorf("a mount alone cannot keep %s %s: its file system also finds it by a short name or in another case; "+
				"run with the broker (--guard broker, on Linux 5.19 or later), or copy the project to a Linux file system", g.Host, g.Kind)
		}
	}
	return nil
}

func (Alone) events() uint32 { return unix.IN_MODIFY | unix.IN_CLOSE_WRITE }

// rights are all, since /proc opens any descriptor again in any way.
func (Alone) rights(rights) rights { return rights{read: true, write: true} }

func (Alone) outlasts() bool { return false }

func (Alone) removed(record func(string)) { record("it was removed, which leaves nothing to guard") }

func (Alone) checkAdd(m policy.Mount) error {
	if m.Writable {
		return errors.New("only a unit with a broker can be given a writable mount while it runs; mount it read-only, or start the unit again")
	}
	return nil
}

func (a Alone) appeared(ctx context.Context, gs *Guards) (appeared []string, err error) {
	if len(gs.o.Journal.Roots) == 0 {
		return nil, nil // Nothing that the unit wrote has reached the host.
	}
	// A guard that went in the unit's last moment is a window too.
	if last, err := gs.revision(ctx, gs.Layout(), mounts.News{}); err == nil {
		gs.report(gs.plan.Swap(last), last, time.Now())
	}
	found, err := gs.Layout().Sweep(ctx, gs.first)
	if err != nil {
		return nil, fmt.Errorf("cannot look for new files at protected paths: %w", err)
	}
	for _, access := range found {
		event := gs.changeEvent(audit.PathAppeared, access.Path, access.Rule, gs.watch.began)
		event.Expected = gs.first.Expects(access.Path)
		if !event.Expected {
			appeared = append(appeared, access.Path)
		}
		if !gs.watch.appeared[access.Path] {
			gs.o.Observer.Record(event)
		}
	}
	return appeared, os.Remove(filepath.Join(a.UnitDir, mounts.BaselineName))
}

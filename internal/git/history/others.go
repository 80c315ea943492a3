package history

import (
	"context"
	"errors"
	"maps"
	"math"
	"os"
	"slices"
	"strings"
)

// findMade gathers the commits that the unit is known to have written. A unit
// can hide from this, but it only ever counts against it.
func (c *checker) findMade() {
	c.made = map[string]bool{}
	if t := c.work.repo.watch; t.sees() {
		c.made = t.madeSoFar()
		return
	}
	for _, entry := range parseLog("", optional(c.work.view.GitDir, "logs/HEAD")) {
		c.made[entry.id] = c.made[entry.id] || strings.HasPrefix(entry.message, "commit")
	}
}

func (t *RefWatch) madeSoFar() map[string]bool {
	t.madeMu.Lock()
	defer t.madeMu.Unlock()
	return maps.Clone(t.made)
}

func (c *checker) isMade(id string) bool {
	if c.made[id] || c.work.view.Objects == "" {
		return c.made[id]
	}
	_, err := os.Lstat(c.work.view.Objects + "/" + id[:2] + "/" + id[2:])
	return err == nil
}

// excuseHost passes the commits that a ref of the host's reached before any of the unit's did.
func (c *checker) excuseHost() error {
	t := c.work.repo.watch
	if t == nil || !slices.ContainsFunc(t.steps, func(s step) bool { return !s.byUnit }) {
		return nil
	}
	seen := c.ancestryOf(c.old)
	for steps := t.steps; len(steps) > 0; {
		// One walk serves for all the steps that one of them took in a row.
		byUnit, ids := steps[0].byUnit, []string(nil)
		for ; len(steps) > 0 && steps[0].byUnit == byUnit; steps = steps[1:] {
			ids = append(ids, steps[0].id)
		}
		tips, err := c.present(ids)
		if err == nil && !byUnit {
			err = c.excuse(tips, seen)
		}
		if err != nil {
			return err
		}
		seen.add(tips)
	}
	return nil
}

func (c *checker) excuse(tips []*commit, not *ancestry) error {
	commits, err := not.beyond(tips, math.MaxInt)
	for _, commit := range commits {
		c.others[commit] = c.others[commit] || !c.isMade(commit.id)
	}
	return err
}

// fetched says whether a commit came from one of the host's remotes. Git's own
// records of a fetch are the unit's to write, so the remotes are asked.
func (c *checker) fetched(made *commit) bool {
	if !c.asked && !c.isMade(made.id) {
		c.asked = true
		c.unasked = c.askRemotes()
	}
	return c.others[made]
}

func (c *checker) askRemotes() error {
	_, rec, err := c.hosts()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx, remotePatience, errSlow)
	defer cancel()
	// What a remote confirmed during the run needs no second answer.
	ids := rec.Confirmed
	for _, r := range c.refStore.hostRemotes(rec) {
		a, askErr := c.ask(ctx, r, true)
		ids = append(ids, a.tips...)
		if askErr == nil {
			askErr = c.markPushed(a.pushed, c.made)
		}
		err = errors.Join(err, askErr)
	}
	slices.Sort(ids)
	tips, presentErr := c.present(slices.Compact(ids))
	return errors.Join(err, presentErr, c.excuse(tips, c.ancestryOf(c.old)))
}

package undo

import (
	"errors"
	"sync"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/state"
)

// Revert is a fileop.Keeper for what the supervisor takes back once the unit is dead. "undo --to last" brings that back.
func (r *Recorder) Revert(c *fileop.Change, do func() error) error {
	if r == nil || !r.begun() {
		return do()
	}
	if err := r.setUndoing(0, isUndo|isRepair); err != nil {
		return err
	}
	err := r.Keep(c, do)
	if _, unkept := errors.AsType[fileop.Unkept](err); unkept {
		err = do() // It is the unit's, and must not stay.
	}
	return errors.Join(err, r.setUndoing(isFinished, 0))
}

// Reverter is Revert for a unit whose supervisor has died. It keeps nothing for one that has no store.
func Reverter(unit state.Unit) (revert fileop.Keeper, done func() error) {
	var r *Recorder
	var p *past
	open := sync.OnceValue(func() error {
		s, err := openStore(unit)
		if err == nil {
			p, err = s.newPast()
		}
		if err == nil {
			err = p.load()
		}
		if err == nil {
			r, err = p.resume()
		}
		return err
	})
	revert = func(c *fileop.Change, do func() error) error {
		_ = open() // Taking back matters more than keeping.
		return r.Revert(c, do)
	}
	return revert, func() error {
		if p != nil {
			defer p.close()
		}
		return r.Close()
	}
}

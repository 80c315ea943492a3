package undo

import (
	"agent-supervisor/internal/changes"
)

// RedactWith is for a run that had no secrets when it began. No answer may be under way.
func (r *Recorder) RedactWith(redact func(string) string) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.redact != nil {
		return nil
	}
	r.redact, r.Secrets = redact, true
	if r.log == nil {
		return nil
	}
	return r.save()
}

// JudgeEdits follows Finish. It asks whether each edit of a user's file, ignored or not, has destroyed something.
func (r *Recorder) JudgeEdits(destroys func(edit changes.Edit, command []string) bool) error {
	if !r.begun() {
		return nil
	}
	return r.inParts(func(_ *history, rec *record) bool { return rec.Git == 0 }, func(part *span) {
		part.items(func(item *changes.Item, d *difference) {
			if item.Status != changes.Modified || d.then.content.own {
				return
			}
			var argv []string
			if d.command != nil {
				argv = d.command.argv
			}
			if destroys(changes.Edit{Path: d.nowPath, Before: part.sideOf(d.then, item.Before), After: part.sideOf(d.now, item.After)}, argv) {
				r.Destroyed = true
			}
		})
	})
}

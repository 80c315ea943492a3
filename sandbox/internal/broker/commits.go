package broker

import (
	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
)

// noteCommits comes before each change to a name, even one that is left to the kernel. So no crash leaves a commit without its record.
func (w *Worker) noteCommits(c fileop.Change) {
	if gone := c.Gone(); gone != nil {
		w.commits.Removes(gone.Name)
	}
	if c.From == nil {
		return
	}
	c.Caller = callingThread{w}
	if made := w.commits.Made(&c); len(made) > 0 && w.confirm() == nil {
		w.Observer.Record(audit.Event{Kind: audit.GitCommitted, Commits: made})
	}
}

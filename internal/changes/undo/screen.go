package undo

import (
	"cmp"
	"path/filepath"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// screening is the stored form of where the run's secrets are in its changes.
type screening struct {
	V int `json:"v"`
	changes.Screening
}

// Secrets knows nothing of a store that cannot be read.
func Secrets(unit state.Unit) changes.Secrets {
	s, err := openStore(unit)
	if err != nil {
		return changes.Secrets{}
	}
	return s.secrets()
}

func (s *store) secrets() changes.Secrets {
	var stored screening
	if !s.Secrets || state.Load(s.path(screeningFile), &stored, &stored.V, formatVersion) != nil {
		return changes.Secrets{Unknown: s.Secrets}
	}
	return stored.Secrets(s.path(redactedDir))
}

// allowance bounds the work that the end of a run spends on files.
type allowance struct{ files, bytes int64 }

func (a *allowance) take(size int64) bool {
	if a.files == 0 || size > a.bytes {
		return false
	}
	a.files, a.bytes = a.files-1, a.bytes-size
	return true
}

// maxNames bounds the names that may hold a secret. Past it, the secrets count as unknown.
const maxNames = 10_000

// Screen searches the unit's changes so far for the run's secrets, so that they can be shown later.
// A file past the allowance is not searched, and then not shown.
func (r *Recorder) Screen() error {
	if !r.begun() {
		return nil
	}
	if err := r.flush(); err != nil || r.redact == nil {
		return err
	}
	found := screening{formatVersion, changes.Screening{Partial: true, Seen: map[string]bool{}}}
	allowances := map[bool]*allowance{false: {4000, 32 << 20}, true: {200, 1 << 20}}
	root, err := safefs.OpenDir("/")
	if err != nil {
		return err
	}
	defer root.Close()
	ignored, records := r.ignored(root), 0
	var failure error
	err = r.inParts(func(_ *history, rec *record) bool {
		for _, path := range []string{rec.Path, rec.From} {
			if path != "" && len(found.Names) < maxNames {
				found.AddName(r.show(path), r.redact)
			}
		}
		records++
		return rec.Git == 0 && (records < manyChanges || rec.From != "" || rec.Path == "" || !ignored.Dir(filepath.Dir(rec.Path)).Ignored)
	}, func(part *span) {
		part.items(func(item *changes.Item, d *difference) {
			if d.then == nil && d.now == nil {
				found.AddName(item.Path, r.redact)
				found.AddName(item.From, r.redact)
			}
			if item.Status == changes.Renamed || !allowances[ignored.Ignored(d.nowPath)].take(min(item.Before.Size+item.After.Size, 16<<20)) {
				return
			}
			for _, side := range []changes.Side{part.sideOf(d.then, item.Before), part.sideOf(d.now, item.After)} {
				if err := found.AddFile(side, r.path(redactedDir), r.redact); err != nil {
					failure = err
				}
			}
		})
	})
	if err != nil || failure != nil {
		return cmp.Or(err, failure)
	}
	if len(found.Names) >= maxNames {
		return state.Remove(r.path(screeningFile))
	}
	return state.SaveQuickly(r.path(screeningFile), found)
}

package findings

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
)

// Review says when a unit's findings were acknowledged, and why.
type Review struct {
	Time   time.Time
	Reason string
}

// applyReview marks what has been acknowledged. A review that is not genuine marks nothing.
func (u *Unit) applyReview(source audit.Unit, key audit.PublicKey, onDamage func(error)) {
	if !u.Log.Sound() && u.Log.Status != audit.Crashed {
		return
	}
	path := filepath.Join(source.Dir, logfile.ReviewName)
	review, err := logfile.ReadReview(path, ed25519.PublicKey(key))
	if err == nil && review.Unit != u.Log.Unit {
		err = errors.New("it is another unit's")
	}
	if err != nil {
		if onDamage != nil && !errors.Is(err, fs.ErrNotExist) {
			onDamage(fmt.Errorf("%s counts for nothing: %w", path, err))
		}
		return
	}
	for _, f := range u.Findings {
		f.Reviewed = f.lastSeq <= review.Seq && u.doubtSeq <= review.Seq
	}
	u.Requests = slices.DeleteFunc(u.Requests, func(r *Request) bool { return r.lastSeq <= review.Seq })
	u.Review = &Review{review.Time, review.Reason}
	u.Reviewed = u.doubtSeq <= review.Seq && (u.Log.Sound() || review.Crashed) && len(u.Requests) == 0 &&
		!slices.ContainsFunc(u.Findings, func(f *Finding) bool { return !f.Reviewed })
}

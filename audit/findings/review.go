package findings

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

const maxReason = 2048

// Review says when a unit's findings were acknowledged, and why.
type Review struct {
	Time   time.Time
	Reason string
}

// Acknowledge marks a unit's findings so far as reviewed, and returns the unit
// as it was reviewed. The mark is signed and lies beside the log, which stays as it is.
func Acknowledge(store audit.Store, unit audit.Unit, reason string) (*Unit, error) {
	if strings.TrimSpace(reason) == "" || len(reason) > maxReason {
		return nil, fmt.Errorf("say why the findings need no more attention, in up to %d bytes", maxReason)
	}
	key, err := logfile.SigningKey(state.Dir(store))
	if err != nil {
		return nil, err
	}
	survey, err := Examine([]audit.Unit{unit}, audit.Query{}, audit.PublicKey(logfile.PublicHalf(key)), nil)
	if err != nil {
		return nil, err
	}
	u := survey[0]
	if !u.Log.Sound() && u.Log.Status != audit.Crashed {
		return nil, fmt.Errorf("the log of %s is %s, so its findings cannot be reviewed: %s", u.ID, u.Log.Status, u.Log.Detail)
	}
	review := logfile.Review{V: logfile.Version, Unit: u.ID, Seq: u.lastSeq, Time: time.Now().UTC(), Reason: reason, Crashed: u.Log.Status == audit.Crashed}
	return u, review.Write(filepath.Join(unit.Dir, logfile.ReviewName), key)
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
	u.Review = &Review{review.Time, review.Reason}
	u.Reviewed = u.doubtSeq <= review.Seq && (u.Log.Sound() || review.Crashed) &&
		!slices.ContainsFunc(u.Findings, func(f *Finding) bool { return !f.Reviewed })
}

// Unreviewed leaves out the units of which there is nothing new to say.
func (s Survey) Unreviewed() Survey {
	return slices.DeleteFunc(slices.Clone(s), func(u *Unit) bool { return u.Reviewed })
}

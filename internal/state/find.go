package state

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// ErrAmbiguous is in the error for a name that may mean any of several units.
var ErrAmbiguous = errors.New("name one by its ID")

// logName is the file whose last change is a unit's end.
const logName = "audit.jsonl"

// IsID says whether a word has the form of a unit's ID.
func IsID(word string) bool { return idPattern.MatchString(word) }

// Find returns the unit with this ID or name. Of several with one name it returns the latest, but only if
// that is a rerun: all the others had ended when it began.
func (d Dir) Find(ref string) (Unit, error) {
	u, _, err := d.FindAmong(ref)
	return u, err
}

// FindAmong is Find that also counts the units that ref fits, so that the user can be told of a choice.
func (d Dir) FindAmong(ref string) (_ Unit, fits int, _ error) {
	if IsID(ref) {
		if u, err := d.read(ref); !errors.Is(err, fs.ErrNotExist) {
			return u, 1, err
		}
	}
	units, damage := d.Units()
	named := slices.DeleteFunc(slices.Clone(units), func(u Unit) bool { return u.Name != ref })
	if len(named) == 0 {
		// The units of a job on a cluster are named after it.
		units = slices.DeleteFunc(units, func(u Unit) bool { return !strings.HasPrefix(u.Name, ref+"-") })
		if len(units) > 1 {
			return Unit{}, len(units), ambiguous(fmt.Sprintf("no unit is named %q, and %d have names that begin with it", ref, len(units)), units)
		}
		return Unit{}, 0, errors.Join(fmt.Errorf("no unit %q; \"supervisor ps --all\" lists them", ref), damage)
	}
	latest := named[len(named)-1]
	together := slices.DeleteFunc(slices.Clone(named), func(u Unit) bool { return u.ID != latest.ID && u.endedBy(latest.Started) })
	if len(together) > 1 {
		return Unit{}, len(named), ambiguous(fmt.Sprintf("%d units named %q ran at the same time", len(together), ref), together)
	}
	return latest, len(named), nil
}

func (u Unit) endedBy(moment time.Time) bool {
	log, err := os.Stat(u.Path(logName))
	return !u.Running() && (err != nil || !log.ModTime().After(moment))
}

func ambiguous(why string, candidates []Unit) error {
	const shown = 20
	var list strings.Builder
	for _, u := range candidates[:min(len(candidates), shown)] {
		fmt.Fprintf(&list, "\n  %s  %s  %s", u.ID, u.Name, u.Workspace)
	}
	if len(candidates) > shown {
		fmt.Fprintf(&list, "\n  and %d more, which \"supervisor ps --all\" lists", len(candidates)-shown)
	}
	return fmt.Errorf("%s; %w:%s", why, ErrAmbiguous, list.String())
}

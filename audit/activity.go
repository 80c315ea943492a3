package audit

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// Deed says what kind of thing a unit did.
type Deed string

// The deeds.
const (
	DidRun     Deed = "run"
	DidWrite   Deed = "write"
	DidRemove  Deed = "remove"
	DidRename  Deed = "rename"
	DidConnect Deed = "connect"
	DidCommit  Deed = "commit"
	DidRequest Deed = "request"
	DidSign    Deed = "sign"
	DidFetch   Deed = "fetch"
	DidPush    Deed = "push"
	// DidUnknown stands for what was not recorded. Its Detail says what that is.
	DidUnknown Deed = "unknown"
)

// Activity is one thing that a unit did, and was not refused.
type Activity struct {
	V    int       `json:"v"`
	Unit string    `json:"unit,omitempty"`
	Time time.Time `json:"time"`
	Kind Deed      `json:"kind"`
	Argv []string  `json:"argv,omitempty"`
	// From is the old path of a renamed file.
	From   string `json:"from,omitempty"`
	Path   string `json:"path,omitempty"`
	Host   string `json:"host,omitempty"`
	Commit string `json:"commit,omitempty"`
	Ref    string `json:"ref,omitempty"`
	// Remote is where a push went.
	Remote string `json:"remote,omitempty"`
	// A request has a Host and a Path too. It has no Status if no reply came.
	Credential string `json:"credential,omitempty"`
	Method     string `json:"method,omitempty"`
	Status     int    `json:"status,omitempty"`
	// Detail is a commit's subject, what was signed, or the remote that was fetched from.
	Detail string `json:"detail,omitempty"`
	// Count is how often it was done, if more than once.
	Count uint64 `json:"count,omitempty"`
	// Mixed marks a count of deeds that were too many to list. Argv then has only
	// the program, and Path only the directory, if they have those in common.
	Mixed bool `json:"mixed,omitempty"`
}

// Activity returns what the unit has done, oldest first. If part of that cannot
// be read, it returns the rest along with the error. It verifies nothing.
func (u Unit) Activity() ([]Activity, error) {
	all, logErr := u.loggedActivity()
	stored, err := u.storedActivity()
	all = append(all, stored...)
	for i := range all {
		all[i].V, all[i].Unit = logfile.Version, u.ID
	}
	slices.SortStableFunc(all, func(a, b Activity) int { return a.Time.Compare(b.Time) })
	return all, cmp.Or(logErr, err)
}

// loggedActivity is the part that the log's own records tell of.
func (u Unit) loggedActivity() (all []Activity, damage error) {
	hosts := map[uint64]int{} // by the Seq of the first record
	query := Query{Kinds: []Kind{UnitStart, UnitExit, NetAllowed, GitPushed}, OnDamage: func(err error) { damage = cmp.Or(damage, err) }}
	err := query.Read([]Unit{u}, func(_ Unit, r *Record) error {
		switch first, repeats := hosts[r.RepeatOf]; {
		case r.Start != nil:
			all = append(all, Activity{Time: r.Time, Kind: DidRun, Argv: r.Command})
			for _, gap := range unrecorded(r.Start) {
				all = append(all, Activity{Time: r.Time, Kind: DidUnknown, Detail: gap})
			}
		case r.Exit != nil && r.UnitExit < 0:
			all = nil // the command never ran
		case r.Exit != nil:
		case r.Kind == GitPushed:
			all = append(all, Activity{Time: r.Time, Kind: DidPush, Remote: r.Remote, Ref: r.Ref, Commit: r.Commit, Count: r.Count, Mixed: r.Mixed})
		case repeats:
			all[first].Count = max(all[first].Count, 1) + r.Times()
		default:
			hosts[r.Seq] = len(all)
			a := Activity{Time: r.Time, Kind: DidConnect, Count: r.Count, Mixed: r.Mixed}
			if !r.Mixed {
				a.Host = r.Host
			}
			all = append(all, a)
		}
		return nil
	})
	return all, cmp.Or(err, damage)
}

func unrecorded(start *Start) (gaps []string) {
	if start.Guard != "broker" && start.Guard != "writes" {
		gaps = append(gaps, "without the broker, further commands and changes to files are not recorded")
	}
	if start.Network == "host" {
		gaps = append(gaps, "on the host's network, connections are not recorded")
	}
	return gaps
}

func (u Unit) storedActivity() (all []Activity, damage error) {
	lines, err := openLog(u.path(logfile.ActivityName))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer lines.file.Close()
	for size := 0; size <= 2*logfile.ActivityCap; {
		line, err := lines.nextLine()
		if errors.Is(err, io.EOF) {
			return all, damage
		} else if err != nil {
			return all, err
		}
		size += len(line) + 1
		var a Activity
		if err = json.Unmarshal(line, &a); err == nil || a.V != 0 {
			err = cmp.Or(state.CheckVersion("it", a.V, logfile.Version), err)
		}
		if err == nil {
			all = append(all, a)
		} else if damage == nil {
			damage = fmt.Errorf("%s:%d: %w", lines.file.Name(), lines.line, err)
		}
	}
	return all, fmt.Errorf("%s is larger than the supervisor ever writes it", lines.file.Name())
}

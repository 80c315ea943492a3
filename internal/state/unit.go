package state

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/stall"
)

const unitVersion = 1

// LayerDir is in a unit's directory, and takes what the unit writes to its image.
const LayerDir = "layer"

// ScratchDir is in a unit's directory, and holds what was made for that unit alone. It goes when the unit ends.
const ScratchDir = "agent"

// Unit is the record of one run, kept in unit.json beside its log.
type Unit struct {
	V         int               `json:"v"`
	ID        string            `json:"id"`
	Name      string            `json:"name"`
	Labels    map[string]string `json:"labels,omitempty"`
	Workspace string            `json:"workspace"`
	Staged    bool              `json:"staged,omitempty"`
	// Undo says that its changes to the host's files are recorded.
	Undo    bool      `json:"undo,omitempty"`
	Started time.Time `json:"started"`
	// Dir is the unit's own directory.
	Dir string `json:"-"`
}

var (
	idPattern   = regexp.MustCompile(`^[0-9]{6}-[0-9]{6}-[a-z2-7]{6}$`)
	namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	// The subcommands of "audit", which takes a unit in the same place.
	reserved = []string{"verify", "scan", "report", "export", "key", "help"}
)

// CheckName says why name cannot name a unit, if it cannot.
func CheckName(name string) error {
	switch {
	case len(name) > 63 || !namePattern.MatchString(name):
		return fmt.Errorf("unit name %q: use up to 63 letters, digits, dots, dashes and underscores", name)
	case idPattern.MatchString(name) || slices.Contains(reserved, name):
		return fmt.Errorf("unit name %q is reserved; choose another with --name", name)
	}
	return nil
}

// Name gives u an ID, and the path of its directory. It creates nothing.
func (d Dir) Name(u Unit) Unit {
	u.V, u.Started = unitVersion, time.Now().UTC()
	u.ID = u.Started.Format("060102-150405-") + strings.ToLower(rand.Text()[:6])
	u.Dir = d.Path("units", u.ID)
	return u
}

// Reserve gives u an ID and a directory, which readers pass over until Publish.
// The unit counts as running until the returned file is closed or this process ends.
func (d Dir) Reserve(u Unit) (Unit, *os.File, error) {
	u = d.Name(u)
	if err := os.Mkdir(u.Dir, 0o700); err != nil {
		return u, nil, err
	}
	lock, err := safefs.Lock(u.Dir, safefs.Exclusive)
	return u, lock, err
}

// Publish makes the unit known. Its log must exist by then, so that a known
// unit without one has been tampered with.
func (u Unit) Publish() error {
	return SaveQuickly(u.Path("unit.json"), u)
}

// Sync returns when the disk has what Publish wrote, for which a start does not wait.
func (u Unit) Sync() error {
	if err := safefs.Sync(u.Path("unit.json")); err != nil {
		return err
	}
	return safefs.Sync(u.Dir)
}

// Abandoned lists the units whose run crashed before they were published.
func (d Dir) Abandoned() ([]Unit, error) {
	entries, err := os.ReadDir(d.Path("units"))
	var units []Unit
	for _, entry := range entries {
		u, readErr := d.read(entry.Name())
		// A new directory may not be locked yet.
		if info, err := entry.Info(); err == nil && time.Since(info.ModTime()) > time.Minute &&
			idPattern.MatchString(entry.Name()) && errors.Is(readErr, fs.ErrNotExist) && !u.Running() {
			u.Started = info.ModTime()
			units = append(units, u)
		}
	}
	return units, err
}

// Path joins names to the unit's directory.
func (u Unit) Path(names ...string) string {
	return filepath.Join(u.Dir, filepath.Join(names...))
}

// Has says whether the unit has all these labels.
func (u Unit) Has(labels map[string]string) bool {
	for key, want := range labels {
		if value, ok := u.Labels[key]; !ok || value != want {
			return false
		}
	}
	return true
}

// Running says whether the unit's supervisor is alive.
func (u Unit) Running() bool {
	lock, err := safefs.TryLock(u.Dir, safefs.Shared)
	if err == nil {
		lock.Close()
	}
	return errors.Is(err, safefs.ErrBusy)
}

// Wait returns once the unit's supervisor has ended. It fails if that is stopped.
func (u Unit) Wait() error {
	lock, err := safefs.Lock(u.Dir, safefs.Shared)
	if err != nil {
		return err
	}
	return lock.Close()
}

// Outwait is Wait that never gives up.
func (u Unit) Outwait() error {
	dir, err := os.Open(u.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return safefs.Outwait(dir, safefs.Shared)
}

// Watch returns a context that ends if the unit's supervisor is stopped, with a cause that says so.
func (u Unit) Watch(ctx context.Context) (context.Context, context.CancelFunc) {
	return stall.Watch(ctx, "the supervisor of unit "+u.ID, sync.OnceValue(func() []int { return safefs.Holders(u.Dir) }))
}

// Units lists all units, oldest first. A damaged record is an error, returned
// along with the units that could be read.
func (d Dir) Units() ([]Unit, error) {
	entries, err := os.ReadDir(d.Path("units"))
	if err != nil {
		return nil, err
	}
	var units []Unit
	var damage []error
	for _, entry := range entries {
		if !idPattern.MatchString(entry.Name()) {
			continue
		}
		if u, err := d.read(entry.Name()); err == nil {
			units = append(units, u)
		} else if !errors.Is(err, fs.ErrNotExist) {
			damage = append(damage, err)
		}
	}
	slices.SortFunc(units, func(a, b Unit) int { return cmp.Or(a.Started.Compare(b.Started), cmp.Compare(a.ID, b.ID)) })
	return units, errors.Join(damage...)
}

func (d Dir) read(id string) (Unit, error) {
	u := Unit{Dir: d.Path("units", id)}
	err := Load(u.Path("unit.json"), &u, &u.V, unitVersion)
	u.ID = id
	return u, err
}

package sandbox

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// Unprotect lets the running unit change some protected paths of the host, which are clean and
// absolute. One that the fixed protections or git's cover is refused. After an error nothing has changed.
func (b *Box) Unprotect(ctx context.Context, paths []string, fixed []policy.Fixed) error {
	if err := b.guards.Unprotect(ctx, paths, fixed, b.config.Dir); err != nil {
		return err
	}
	b.views.Unprotected()
	return nil
}

// removeTemporary takes back the files that the dead unit left beside unprotected ones, under names that are protected.
func (b *Box) removeTemporary() (err error) {
	plan := b.Plan()
	var dirs []string
	for _, path := range plan.Opened() {
		dirs = append(dirs, filepath.Dir(path))
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		at := plan.At(dir)
		host, bind := at.Host()
		if bind.Staged {
			continue // They are never applied.
		}
		entries, _ := safefs.List(b.git.Now(host)) // What has gone holds nothing.
		for _, entry := range entries {
			r, _ := at.Entry(entry.Name).Refusal()
			path := safefs.Join(host, entry.Name)
			if r.Temporary && b.journal.ThisOrHost(path, time.Time{}) == audit.ByUnit {
				err = errors.Join(err, b.takeBack(path, r.Rule))
			}
		}
	}
	return err
}

func (b *Box) takeBack(host string, rule policy.Rule) error {
	dir, err := safefs.Open(unix.AT_FDCWD, filepath.Dir(b.git.Now(host)), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := b.reverter().Remove(fileop.Change{Entry: fileop.Entry{Dir: dir, Name: filepath.Base(host), File: -1, Host: host}}); err != nil {
		return err
	}
	b.config.Observer.Record(audit.Event{
		Kind: audit.PathReverted, Severity: audit.Info, Source: audit.FromBroker, Path: host, Rule: rule.Pattern, Origin: rule.Origin.String(),
		Detail: "removed, since it is a temporary file at a protected name",
	})
	return nil
}

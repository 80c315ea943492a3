package broker

import (
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/sandbox/internal/judge"
)

// mendConfigs takes back the dead unit's settings that would mislead the host's git.
func (b *Broker) mendConfigs() {
	for _, mend := range b.judge.MendConfigs(b.Guards.Plan()) {
		event := audit.Event{Kind: audit.PathReverted, Path: mend.Path, Rule: rules.Config.Pattern, Actor: audit.ByUnit}
		if err := b.mend(mend); err != nil {
			event.Kind, event.Severity = audit.PathLeft, audit.Critical
			event.Detail = "look at the unit's settings before you run git here; they could not be mended: " + safefs.Cause(err).Error()
			b.Observer.Record(event)
			continue
		}
		for _, event.Detail = range mend.Details {
			b.Observer.Record(event)
		}
	}
}

// mend goes by the host's path, since the unit's mounts have ended with it.
func (b *Broker) mend(mend judge.Mend) error {
	if mend.Err != nil {
		return mend.Err
	}
	dir, err := safefs.Open(unix.AT_FDCWD, filepath.Dir(mend.Host), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	b.Journal.Note(mend.Host, audit.ByGit)
	defer b.Journal.Settle()
	return b.install(&fileop.Change{}, fileop.Entry{Dir: dir, Name: filepath.Base(mend.Host), File: -1, Path: mend.Path}, mend.Content, mend.Mode)
}

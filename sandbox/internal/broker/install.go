package broker

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/draft"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/sandbox/internal/judge"
)

// These stand in for the calls that cannot be made as the unit asked.

// maxSave bounds a file that is saved over a mount.
const maxSave = 64 << 20

func (b *Broker) saveOverMount(c *fileop.Change) error {
	content, _, err := b.files.Read(c.From, maxSave)
	if err != nil {
		return err
	}
	if err := b.writeInPlace(c, c.Entry, content); err != nil {
		return err
	}
	return b.remove(c, *c.From)
}

func (b *Broker) writeInPlace(c *fileop.Change, e fileop.Entry, content []byte) error {
	return b.Keep(b.part(c, fileop.Open, e, unix.O_TRUNC), func() error {
		fd, err := safefs.Open(e.Dir, e.Name, unix.O_WRONLY|unix.O_NONBLOCK)
		if err != nil {
			return err
		}
		return safefs.Overwrite(fd, content)
	})
}

// part describes one of the calls that stand in for a change. What lies on a stage is not the host's.
func (b *Broker) part(c *fileop.Change, op fileop.Op, e fileop.Entry, flags int) *fileop.Change {
	host, bind := b.Guards.Plan().At(e.Path).Host()
	e.Host = host
	if bind.Staged {
		e.Host = ""
	}
	return &fileop.Change{Op: op, Entry: e, Flags: flags, Caller: c.Caller, GitDir: c.GitDir}
}

func (b *Broker) remove(c *fileop.Change, e fileop.Entry) error {
	return b.Keep(b.part(c, fileop.Remove, e, 0), func() error { return unix.Unlinkat(e.Dir, e.Name, 0) })
}

func (b *Broker) removeCommonDir(c *fileop.Change) error {
	dir, err := safefs.Open(c.From.Dir, c.From.Name, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := b.remove(c, fileop.Entry{Dir: dir, Name: "commondir", File: -1, Path: c.From.Path + "/commondir"}); !errors.Is(err, unix.ENOENT) {
		return err
	}
	return nil
}

// installConfig installs a copy of the bytes that were judged, since the unit may still have the source open.
func (b *Broker) installConfig(c *fileop.Change, d *judge.Decision) error {
	after, mode, err := b.files.Read(c.From, judge.MaxConfig)
	if err != nil {
		return err
	}
	concealed := b.isView(&c.Entry)
	before, _, err := b.files.Read(&c.Entry, judge.MaxConfig)
	if concealed {
		before, err = safefs.ReadFile(b.Git.Now(c.Host), judge.MaxConfig)
		after = rules.Reveal(before, after)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if refusal := b.judge.CheckConfig(b.Guards.Plan(), c.Path, before, after, d.Own); refusal != nil {
		return refusal
	}
	if err := b.noteSparse(c, d, before, after); err != nil {
		return err
	}
	if d.Own || !bytes.Equal(before, after) {
		b.Journal.Note(c.Host, audit.ByGit)
		defer b.Journal.Settle()
		if concealed {
			err = b.installConcealed(c, after)
		} else {
			err = b.install(c, c.Entry, after, mode)
		}
		if err != nil {
			return err
		}
	}
	return b.remove(c, *c.From)
}

// installConcealed writes in place. A new file would show its credentials until it was covered.
func (b *Broker) installConcealed(c *fileop.Change, content []byte) error {
	dir, err := safefs.Open(unix.AT_FDCWD, filepath.Dir(b.Git.Now(c.Host)), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if err := b.writeInPlace(c, fileop.Entry{Dir: dir, Name: c.Name, File: -1, Path: c.Path}, content); err != nil {
		return err
	}
	return b.Guards.Show(c.Path, fileop.Content{Data: rules.Conceal(content)})
}

func (b *Broker) installVetted(c *fileop.Change, file judge.File) error {
	dir, err := safefs.Open(b.Root, "."+filepath.Dir(file.Path), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return b.install(c, fileop.Entry{Dir: dir, Name: filepath.Base(file.Path), File: -1, Path: file.Path}, file.Content, file.Mode)
}

// install puts content at a name of a git directory, in a file that the unit has never had open.
func (b *Broker) install(c *fileop.Change, to fileop.Entry, content []byte, mode fs.FileMode) error {
	return b.Keep.Put(*b.part(c, fileop.Rename, to, 0), fileop.Content{Data: content, Mode: mode})
}

// draftConfig serves programs that write the configuration of the unit's own repository in place, as cp and tar do.
func (b *Broker) draftConfig(c *fileop.Change, do call) (int, error) {
	before, _, _ := b.files.Read(fileop.At(c.Path), judge.MaxConfig) // It may be new.
	file, err := do(c)
	if err != nil {
		return -1, err
	}
	start := before
	if c.Flags&unix.O_TRUNC != 0 {
		start = nil
	}
	opened, process := *c, c.Caller.Process()
	fd, err := b.drafts.Open(start, c.Flags, func(d *draft.Draft) {
		content, err := d.Content(judge.MaxConfig)
		if err != nil {
			content = before
		}
		if refusal := b.judge.CheckConfig(b.Guards.Plan(), opened.Path, before, content, true); refusal != nil {
			b.record(&opened, process, refusal)
			content = before
		}
		_ = safefs.Overwrite(file, content) // The call that could have been told has returned.
	})
	if err != nil {
		return -1, errors.Join(err, safefs.Overwrite(file, before))
	}
	return fd, nil
}

// writeCommonDir does not wait for the unit's content, since git reads the file at once.
func writeCommonDir(c *fileop.Change, do call) (int, error) {
	file, err := do(c)
	if err != nil {
		return -1, err
	}
	if err := safefs.Overwrite(file, []byte(rules.CommonDir)); err != nil {
		return -1, err
	}
	return draft.Detached(nil, c.Flags)
}

package remote

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

const (
	maxPointer = 1024
	// slowest is the rate, in bytes a second, below which a transfer of Git LFS counts as hung. It shows no progress, and has timeouts of its own.
	slowest = 50 << 10
	// entrySize is what a held object costs beyond its content.
	entrySize = 16 << 10
)

// held keeps the objects of Git LFS that the unit has handed over, until a push that names them has passed.
type held struct {
	dir  string
	size atomic.Int64
}

// storedAt is where Git LFS keeps an object in a store.
func storedAt(store, id string) string { return filepath.Join(store, "objects", id[:2], id[2:4], id) }

func (o object) valid() bool { return len(o.ID) == 2*sha256.Size && history.IsID(o.ID) && o.Size >= 0 }

// receive takes objects until the unit hangs up.
func (h *held) receive(c *channel, limit int64) error {
	for {
		o, err := receive[object](c)
		if err != nil {
			return err
		} else if !o.valid() {
			return errOutOfTurn
		}
		_, err = os.Stat(storedAt(h.dir, o.ID))
		wanted := err != nil
		if err := send(c, wanted); err != nil {
			return err
		}
		if !wanted {
			continue
		}
		cost := min(o.Size, limit) + entrySize
		if h.size.Add(cost) > limit {
			err = fmt.Errorf("a unit may push at most %s with Git LFS", text.Bytes(limit))
		} else {
			err = h.store(o, c)
		}
		if err != nil {
			h.size.Add(-cost)
			return err
		}
		if err := send(c, true); err != nil {
			return err
		}
	}
}

func (h *held) store(o object, content io.Reader) error {
	path := storedAt(h.dir, o.ID)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(h.dir, "")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	sum := sha256.New()
	size, err := io.Copy(io.MultiWriter(file, sum), io.LimitReader(content, o.Size+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if size != o.Size || hex.EncodeToString(sum.Sum(nil)) != o.ID {
		return fmt.Errorf("the object %.12s of Git LFS does not match its ID", o.ID)
	}
	return os.Rename(file.Name(), path)
}

// judgeLarge checks the held objects that each attempt's new files point to, and returns their IDs.
func (t *trip) judgeLarge(attempts []*attempt) (ids map[*attempt][]string, err error) {
	if t.server.held.size.Load() == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(t.ctx, t.server.Limits.Judging)
	defer cancel()
	ids = map[*attempt][]string{}
	for _, a := range attempts {
		err := t.eachPointer(ctx, a, func(id, name string) error {
			file, err := os.Open(storedAt(t.server.held.dir, id))
			if safefs.Gone(err) {
				return nil // The unit's git did not hand it over, so git on the host would not have sent it either.
			} else if err != nil {
				return err
			}
			defer file.Close()
			ids[a] = append(ids[a], id)
			return t.server.Checker.CheckContent(ctx, name, file)
		})
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			t.refuse(a, refusal)
		} else if err != nil {
			return nil, err
		}
	}
	return ids, nil
}

func (t *trip) eachPointer(ctx context.Context, a *attempt, visit func(id, name string) error) error {
	list, err := t.offline(ctx, "rev-list", "--objects", fmt.Sprint("--filter=blob:limit=", maxPointer+1), "--stdin")
	if err != nil {
		return err
	}
	listing, err := os.CreateTemp(t.dir, "")
	if err != nil {
		return err
	}
	defer listing.Close()
	list.Stdin, list.Stdout = strings.NewReader(a.revisions()), listing
	if err := command.Run(list); err != nil {
		return err
	}
	lines := bufio.NewScanner(io.NewSectionReader(listing, 0, 1<<62))
	return t.reading(ctx, func(o objects) error {
		for lines.Scan() {
			blob, name, _ := strings.Cut(lines.Text(), " ")
			if name == "" || !history.IsID(blob) {
				continue
			}
			kind, content, err := o.start(blob, maxPointer)
			_, rest, _ := strings.Cut(content, "\noid sha256:")
			id, _, _ := strings.Cut(rest, "\n")
			if id = strings.TrimSpace(id); err == nil && kind == "blob" && (object{ID: id}).valid() {
				err = visit(id, name)
			}
			if err != nil {
				return err
			}
		}
		return lines.Err()
	})
}

// startLFS starts the user's Git LFS on a store. Of .lfsconfig it gets only the addresses, as the host has them.
func (t *trip) startLFS(store string, args ...string) (*process, error) {
	if _, confined := t.server.Site.User.Confined(); confined {
		return nil, errors.New("the supervisor does not run Git LFS here")
	}
	settings := gitdir.Settings{
		{Key: "lfs.storage", Value: store}, {Key: "lfs.locksverify", Value: "false"}, {Key: "lfs.transfer.maxretries", Value: "2"},
		{Key: "lfs.fetchinclude"}, {Key: "lfs.fetchexclude"}, {Key: "lfs.skipdownloaderrors", Value: "false"},
	}
	if filepath.IsAbs(t.url) {
		settings = append(settings, gitdir.Setting{Key: "remote.origin.lfsurl", Value: "file://" + t.url})
	}
	all := slices.Concat(t.server.addressesOf(t.ctx, t.place).LFS, t.settings)
	for _, key := range []string{"lfs.url", "lfs.pushurl", "remote.%s.lfsurl", "remote.%s.lfspushurl"} {
		url, _ := t.settings.Rewrite(all.Get(strings.Replace(key, "%s", t.name, 1)), "url.insteadof")
		if a := parseAddress(url); url != "" && a.scheme == "file" && (!filepath.IsAbs(a.path) || isWritable(a.path, t.writable)) {
			return nil, errors.New("the unit can write the store of Git LFS that its settings name")
		} else if url != "" {
			settings = append(settings, gitdir.Setting{Key: strings.Replace(key, "%s", defaultName, 1), Value: url})
		}
	}
	return t.startGit(settings, append([]string{"lfs"}, args...)...)
}

func (t *trip) timeFor(size int64) time.Duration {
	return t.server.Limits.Silence + time.Duration(min(size, 1<<40)/slowest)*time.Second
}

func (t *trip) upload(ids []string) error {
	const perCommand = 1000
	slices.Sort(ids)
	for some := range slices.Chunk(slices.Compact(ids), perCommand) {
		p, err := t.startLFS(t.server.held.dir, append([]string{"push", "--object-id", defaultName}, some...)...)
		if err != nil {
			return err
		}
		p.allow(t.timeFor(t.server.held.size.Load()))
		if _, err := io.Copy(io.Discard, p); err != nil {
			return p.fail(err)
		}
		if err := p.finish(); err != nil {
			return fmt.Errorf("the upload to Git LFS failed: %w", err)
		}
	}
	return nil
}

// download serves objects until the unit hangs up. One filter serves them all, so that it logs in once.
func (t *trip) download() error {
	store := filepath.Join(t.dir, "lfs")
	p, err := t.startLFS(store, "filter-process")
	if err != nil {
		return err
	}
	answers := newPackets(p)
	skip := func([]byte) error { return nil }
	err = p.say(section("git-filter-client\n", "version=2\n") + section("capability=clean\n", "capability=smudge\n"))
	for range 2 {
		if err == nil {
			err = answers.each(skip)
		}
	}
	for err == nil {
		var o object
		if o, err = receive[object](t.unit); err != nil || !o.valid() {
			p.stop(0)
			return cmp.Or(err, errOutOfTurn)
		}
		p.allow(t.timeFor(o.Size))
		err = t.smudge(p, answers, o)
		_ = os.Remove(storedAt(store, o.ID)) // It may never have come.
	}
	return p.fail(err)
}

func (t *trip) smudge(p *process, answers *packets, o object) error {
	pointer := fmt.Sprintf("version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %d\n", o.ID, o.Size)
	if err := p.say(section("command=smudge\n", "pathname=object\n") + section(pointer)); err != nil {
		return err
	}
	status := func(line []byte) error {
		if string(line) != "status=success\n" {
			return fmt.Errorf("the object %.12s could not be downloaded", o.ID)
		}
		return nil
	}
	content := func(data []byte) error {
		_, err := t.unit.Write(data)
		return err
	}
	for _, visit := range []func([]byte) error{status, content, status} {
		if err := answers.each(visit); err != nil {
			return err
		}
	}
	return t.unit.end()
}

package ledger

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/crypto/ssh"

	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/safefs"
)

// ChainFile holds the records, in a ledger's directory.
const ChainFile = "ledger.jsonl"

const (
	checkpointFile = "head.json"
	keyFile        = "key"
)

// Ledger is one agent's directory, locked until Close.
type Ledger struct {
	Position
	Dir string
	// Key signs the records. It is nil until there is a history.
	Key ed25519.PrivateKey

	lock  *os.File
	chain []byte // whole steps
	torn  []byte // what a crash left after them
}

// checkpoint spares a run the signatures, and shows when a ledger has lost its end.
type checkpoint struct {
	V        int      `json:"v"`
	Position Position `json:"standing"`
	Sum      string   `json:"sum"`
}

// Open waits for the ledger in dir, and checks it. It writes nothing; where
// dir does not exist, the ledger is empty and cannot be appended to.
func Open(ctx context.Context, dir string) (*Ledger, error) {
	l := &Ledger{Dir: dir}
	var err error
	if l.lock, err = safefs.WaitLock(ctx, dir, safefs.Exclusive); errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, fmt.Errorf("cannot lock the identity ledger in %s: %w", dir, err)
	}
	if err := l.load(); err != nil {
		l.Close()
		return nil, l.Damaged(err)
	}
	return l, nil
}

// Close lets others at the ledger.
func (l *Ledger) Close() {
	if l.lock != nil {
		// A child between fork and exec shares the descriptor, and would keep the lock.
		_ = safefs.UnlockFile(l.lock)
		l.lock.Close()
	}
}

// Damaged explains that the ledger cannot be used, and what to do.
func (l *Ledger) Damaged(cause error) error {
	if errors.Is(cause, ErrVersion) {
		return fmt.Errorf("the identity ledger in %s: %w", l.Dir, cause)
	}
	return fmt.Errorf("the identity ledger in %s is damaged: %w; restore it from a backup, "+
		"or move the directory away and run \"supervisor identity init\" to begin a new history", l.Dir, cause)
}

func (l *Ledger) path(name string) string { return filepath.Join(l.Dir, name) }

func (l *Ledger) load() error {
	data, err := os.ReadFile(l.path(ChainFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var last checkpoint
	if saved, err := os.ReadFile(l.path(checkpointFile)); err != nil || json.Unmarshal(saved, &last) != nil {
		last = checkpoint{V: Version} // it is not synced, so a crash may garble it
	}
	if err := CheckVersion(last.V); err != nil {
		return err
	}
	if len(data) == 0 && last.Position.Records == 0 {
		return nil
	}
	if l.Key, err = readKey(l.path(keyFile)); err != nil {
		return err
	}
	if last.Sum == l.sum(last.Position, data) {
		l.Position, l.chain = last.Position, data
		return nil
	}
	h, err := Replay(data, l.PublicKey())
	if err != nil {
		return err
	}
	if h.Records < last.Position.Records {
		return fmt.Errorf("it has %d whole records, and had %d", h.Records, last.Position.Records)
	}
	if h.Export != nil {
		return errors.New("it is an exported bundle; take off its last line")
	}
	l.Position, l.chain, l.torn = h.Position, data[:h.Size], data[h.Size:]
	return nil
}

func (l *Ledger) sum(s Position, chain []byte) string {
	return receipt.SumJSON([]string{receipt.SumJSON(s), receipt.Sum(l.PublicKey().Marshal()), receipt.Sum(chain)})
}

// History reads the whole chain, checking every signature.
func (l *Ledger) History() (History, error) {
	h, err := Replay(l.chain, l.PublicKey())
	if err != nil {
		return h, l.Damaged(err)
	}
	return h, nil
}

// Holds says whether the record is part of the history.
func (l *Ledger) Holds(s Sealed) bool {
	line, err := s.line()
	return err == nil && bytes.Contains(l.chain, line)
}

// Draft is a step that is signed, but not yet part of the history.
type Draft struct {
	Last     Entry
	lines    []byte
	position Position
}

// Draft signs the records of one step to the state after, filling in what
// they have in common.
func (l *Ledger) Draft(after receipt.State, memory string, records ...Record) (Draft, error) {
	if l.Key == nil {
		var err error
		if l.Key, err = ensureKey(l.path(keyFile)); err != nil {
			return Draft{}, err
		}
	}
	signer, err := ssh.NewSignerFromKey(l.Key)
	if err != nil {
		return Draft{}, err
	}
	d, now, digest := Draft{position: l.Position}, time.Now().UTC(), after.Digest()
	for _, r := range records {
		r.V, r.Seq, r.Prev, r.Time = Version, d.position.Records+1, d.position.Last, now
		r.Agent, r.Epoch, r.Change = l.Agent, l.Epoch, l.To(digest).ID()
		r.Before, r.After, r.Memory = l.State, digest, memory
		if r.Seq == 1 {
			r.Agent, r.Epoch, r.Change = after.Settings.Agent, 1, ""
		}
		sealed, err := seal(r, signer)
		if err != nil {
			return d, err
		}
		line, err := sealed.line()
		if err != nil {
			return d, err
		}
		d = Draft{Entry{r, sealed}, append(d.lines, line...), d.position.past(r, sealed.Digest(), after.Settings.Agent)}
	}
	return d, nil
}

// Commit makes a step part of the history, durably.
func (l *Ledger) Commit(d Draft) error {
	if len(l.torn) > 0 {
		if err := WriteFile(l.path("torn-"+receipt.Sum(l.torn)[:12]), l.torn); err != nil {
			return err
		}
	}
	file, err := os.OpenFile(l.path(ChainFile), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Truncate(int64(len(l.chain))); err != nil {
		return err
	}
	if _, err := file.Write(d.lines); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	if l.Records == 0 {
		if err := l.lock.Sync(); err != nil {
			return err
		}
	}
	l.Position, l.chain, l.torn = d.position, append(l.chain, d.lines...), nil
	saved, err := json.Marshal(checkpoint{Version, l.Position, l.sum(l.Position, l.chain)})
	if err != nil {
		return err
	}
	return safefs.WriteCache(l.path(checkpointFile), saved, 0o600)
}

// Bundle is the history, ended by a signed word on the time and the files now.
func (l *Ledger) Bundle(now receipt.State, export Export) ([]byte, error) {
	d, err := l.Draft(now, "", Record{Type: TypeExport, Export: &export})
	return append(bytes.Clone(l.chain), d.lines...), err
}

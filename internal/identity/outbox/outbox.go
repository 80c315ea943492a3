// Package outbox keeps each notice until its party has it: at least once, in
// order, and under an id that stays the same on every attempt.
package outbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/safefs"
)

// Address is where a party's notices go. One target is set.
type Address struct {
	File      string   `json:"file,omitempty"`
	Command   []string `json:"command,omitempty"`
	Webhook   string   `json:"webhook,omitempty"`
	SecretEnv string   `json:"secret_env,omitempty"`
}

// Message is what a party receives. Record alone is signed; the rest repeats it.
type Message struct {
	V         int       `json:"v"`
	Type      string    `json:"type"`
	ID        string    `json:"id"`
	Timestamp time.Time `json:"timestamp"`
	Party     string    `json:"party"`
	Agent     string    `json:"agent"`
	Change    string    `json:"change"`
	Before    string    `json:"before"`
	After     string    `json:"after"`
	Actor     string    `json:"actor,omitempty"`
	ledger.Notice
	Record ledger.Sealed `json:"record"`
}

// Item is a message that waits.
type Item struct {
	V       int     `json:"v"`
	To      Address `json:"to"`
	Message Message `json:"message"`
	// Tries is kept in a file of its own, since the item's is the sender's lock.
	Tries Tries `json:"-"`

	path string
}

// Tries is how delivery has gone so far.
type Tries struct {
	V     int       `json:"v"`
	Count int       `json:"count"`
	Last  time.Time `json:"last"`
	Error string    `json:"error"`
}

func (t Tries) pause() time.Duration { return min(time.Second<<min(t.Count, 12)/2, time.Hour) }

// Queue stores a notice for a party. Call it before the notice is committed:
// an item counts only once the ledger holds its record, so a crash between the
// two neither loses a notice nor invents one.
func Queue(l *ledger.Ledger, notice ledger.Entry, party string, to Address) error {
	id := "msg_" + receipt.Sum([]byte(notice.Sealed.Digest() + party))[:32]
	message := Message{
		V: ledger.Version, Type: "identity.transition", ID: id, Timestamp: notice.Time, Party: party, Agent: notice.Agent,
		Change: notice.Change, Before: notice.Before, After: notice.After, Actor: notice.Actor, Notice: *notice.Notice, Record: notice.Sealed,
	}
	path := filepath.Join(l.Dir, "outbox", fmt.Sprintf("%09d-%s.json", notice.Seq, id))
	return ledger.Save(path, Item{V: ledger.Version, To: to, Message: message})
}

// Pending lists what is undelivered, oldest first.
func Pending(l *ledger.Ledger) ([]Item, error) {
	dir := filepath.Join(l.Dir, "outbox")
	files, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var items []Item
	for _, file := range files {
		if !strings.HasSuffix(file.Name(), ".json") {
			continue
		}
		path := filepath.Join(dir, file.Name())
		item, err := ledger.Load[Item](path)
		if errors.Is(err, fs.ErrNotExist) {
			continue // delivered just now
		} else if err != nil {
			return nil, l.Damaged(err)
		}
		item.path = path
		if l.Holds(item.Message.Record) {
			item.Tries, _ = ledger.Load[Tries](item.triesPath()) // without it, the item is simply due
			items = append(items, item)
		}
	}
	return items, nil
}

func (i *Item) triesPath() string { return strings.TrimSuffix(i.path, ".json") + ".tries" }

// note is best effort: a lost count only brings the next attempt forward.
func (i *Item) note(problem string) {
	i.Tries.V, i.Tries.Last, i.Tries.Error = ledger.Version, time.Now().UTC(), problem
	if data, err := json.Marshal(i.Tries); err == nil {
		_ = safefs.WriteCache(i.triesPath(), data, 0o600)
	}
}

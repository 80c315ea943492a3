// Package quarantine lists and restores the files that the first release moved
// out of a workspace, into a unit's directory. It deletes nothing.
package quarantine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

const (
	version = 1
	// dirName lies in a unit's directory, and holds a numbered directory for each item.
	dirName     = "quarantine"
	recordName  = "item.json"
	contentName = "content"
)

// Item is one quarantined file, link or directory.
type Item struct {
	V      int    `json:"v"`
	ID     string `json:"id,omitempty"` // UNIT/NUMBER
	Unit   string `json:"unit"`
	Path   string `json:"path"`
	Exact  []byte `json:"path_b64"` // Path, whatever its encoding
	Rule   string `json:"rule"`
	Origin string `json:"origin,omitempty"`
	// Content is where it lies now.
	Content string    `json:"content,omitempty"`
	Time    time.Time `json:"time"`
	// Suspect marks a file that is still in place, and has no ID. It appeared during
	// a run with no broker, whose supervisor died before it could look.
	Suspect bool `json:"suspect,omitempty"`
}

// newItem describes what is at path, without moving it.
func newItem(unit state.Unit, path string, rule policy.Rule) Item {
	return Item{V: version, Unit: unit.ID, Path: path, Exact: []byte(path), Rule: rule.Pattern, Origin: rule.Origin.String(), Time: time.Now().UTC()}
}

// store takes items in for one unit.
type store struct {
	unit state.Unit
	last int
}

// take moves what is at path into quarantine. It follows no link.
func (b *store) take(path string, rule policy.Rule) (Item, error) {
	dir, err := b.newDir()
	if err != nil {
		return Item{}, err
	}
	item := newItem(b.unit, path, rule)
	item.ID = b.unit.ID + "/" + filepath.Base(dir)
	// The record comes first, so that a crash leaves no content without one.
	record, err := json.Marshal(item)
	if err == nil {
		err = safefs.WriteFile(dir+"/"+recordName, append(record, '\n'), 0o600)
	}
	item.Content = dir + "/" + contentName
	if err == nil {
		err = changes.Move(path, item.Content)
	}
	if _, missing := os.Lstat(item.Content); missing != nil {
		return Item{}, errors.Join(err, discard(dir))
	}
	return item, err
}

func (b *store) newDir() (string, error) {
	if err := os.MkdirAll(b.unit.Path(dirName), 0o700); err != nil {
		return "", err
	}
	for {
		b.last++
		dir := b.unit.Path(dirName, strconv.Itoa(b.last))
		if err := os.Mkdir(dir, 0o700); !os.IsExist(err) {
			return dir, err
		}
	}
}

// discard removes the directory of an item that has no content.
func discard(dir string) error {
	if err := os.Remove(dir + "/" + recordName); err != nil && !os.IsNotExist(err) {
		return err
	}
	if err := os.Remove(dir); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(dir)) // fails while there are other items
	return nil
}

// stored returns a unit's items, oldest first. A damaged one is an error, returned
// along with the rest.
func stored(unit state.Unit) ([]Item, error) {
	entries, err := os.ReadDir(unit.Path(dirName))
	if os.IsNotExist(err) {
		return nil, nil
	}
	var items []Item
	errs := []error{err}
	for _, e := range entries {
		dir := unit.Path(dirName, e.Name())
		if _, err := os.Lstat(dir + "/" + contentName); err != nil {
			continue
		}
		item, err := read(dir)
		errs = append(errs, err)
		if err == nil {
			items = append(items, item)
		}
	}
	slices.SortFunc(items, func(a, b Item) int { return a.Time.Compare(b.Time) })
	return items, errors.Join(errs...)
}

func read(dir string) (Item, error) {
	var item Item
	path := dir + "/" + recordName
	if err := state.Load(path, &item, &item.V, version); err != nil {
		return item, err
	}
	item.Path, item.Content = string(item.Exact), dir+"/"+contentName
	if !filepath.IsAbs(item.Path) {
		return item, fmt.Errorf("%s is damaged: it names no path", path)
	}
	return item, nil
}

// Restore puts an item back. It follows no link, and replaces nothing: with
// force, what is in the way takes the item's place in quarantine.
func Restore(stateDir string, item Item, force bool) error {
	unit, err := state.Dir(stateDir).Find(item.Unit)
	if err != nil {
		return err
	}
	if force {
		box := &store{unit: unit}
		_, err := box.take(item.Path, policy.Rule{Pattern: item.Rule, Origin: policy.Origin{Source: "restore --force"}})
		if err != nil && !safefs.Gone(err) {
			return fmt.Errorf("cannot restore %s: %w", item.Path, err)
		}
	}
	err = changes.Move(item.Content, item.Path)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("cannot restore %s: %w; pass --force to swap the two", item.Path, fs.ErrExist)
	}
	if err != nil {
		return fmt.Errorf("cannot restore %s: %w; it is still in %s", item.Path, err, item.Content)
	}
	return discard(filepath.Dir(item.Content))
}

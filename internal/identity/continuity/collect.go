package continuity

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"agent-supervisor/internal/identity/ledger"
	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/text"
)

// The limits of one proposal. Each file may have receipt.MaxText bytes.
const (
	maxProposedEntries = 512
	maxProposedBytes   = 4 << 20
	maxProposedPath    = 1024
)

var errTooMany = fmt.Errorf("it has more than %d files and directories", maxProposedEntries)

// collector reads what a unit left as its proposal. All of it is untrusted: no
// link is followed, nothing but a regular file is opened, and only a facet's
// path is taken, so that accepting can write nothing else.
type collector struct {
	agent    *Agent
	now      observation
	root     *os.Root
	redact   func(string) string
	proposal proposal
	entries  int
	bytes    int64
}

func (a *Agent) collect(now observation, unit, dir string, redact func(string) string) ([]string, error) {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	c := collector{agent: a, now: now, root: root, redact: redact, proposal: proposal{V: ledger.Version, ID: unit, Time: time.Now().UTC()}}
	if err == nil {
		defer root.Close()
		err = c.directory(".")
	}
	if err != nil {
		return []string{"identity: the proposal is refused: " + text.Line(redact(err.Error()))}, nil
	}
	const shown = 5
	var notes []string
	for _, refusal := range c.proposal.Refused[:min(shown, len(c.proposal.Refused))] {
		notes = append(notes, "identity: refused from the proposal: "+text.Line(refusal))
	}
	if more := len(c.proposal.Refused) - shown; more > 0 {
		notes = append(notes, fmt.Sprintf("identity: refused from the proposal: %d more", more))
	}
	if len(c.proposal.Files) == 0 {
		return notes, nil
	}
	if err := ledger.Save(a.proposalPath(unit), c.proposal); err != nil {
		return notes, fmt.Errorf("cannot keep the unit's proposal: %w", err)
	}
	// It is compared only when asked for: the run's end does not wait on parsing the unit's files.
	return append(notes, fmt.Sprintf("identity: the unit proposes %s; %s shows what that would change",
		text.Count(len(c.proposal.Files), "file"), a.command("proposals"))), nil
}

func (c *collector) directory(name string) error {
	dir, err := c.root.OpenFile(name, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	children, err := dir.ReadDir(maxProposedEntries + 1)
	dir.Close()
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	c.entries += len(children)
	if c.entries > maxProposedEntries {
		return errTooMany
	}
	slices.SortFunc(children, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	for _, child := range children {
		name := path.Join(name, child.Name())
		switch {
		case len(name) > maxProposedPath || text.Line(name) != name || c.redact(name) != name:
			err = errors.New("its name is too long, unprintable or holds a secret")
		case child.IsDir():
			err = c.directory(name)
		default:
			err = c.file(name)
		}
		if errors.Is(err, errTooMany) {
			return err
		} else if err != nil {
			c.proposal.Refused = append(c.proposal.Refused, c.redact(name+": "+err.Error()))
		}
	}
	return nil
}

func (c *collector) file(name string) error {
	info, err := c.root.Lstat(name)
	if err != nil {
		return err
	}
	old, exists := c.now.Find(name)
	facets, err := c.agent.facetsOf(c.now, name)
	stat, _ := info.Sys().(*syscall.Stat_t)
	switch {
	case err != nil:
		return err
	case info.Mode().Type() == fs.ModeSymlink || stat.Nlink > 1:
		return errors.New("it is a link")
	case !info.Mode().IsRegular():
		return errors.New("it is not a regular file")
	case info.Size() > receipt.MaxText:
		return fmt.Errorf("it is larger than %d MiB", receipt.MaxText>>20)
	case c.bytes+info.Size() > maxProposedBytes:
		return fmt.Errorf("the proposal would be larger than %d MiB", maxProposedBytes>>20)
	case len(facets) == 0:
		return errors.New("it is outside the identity's facets")
	case exists && old.SHA256 == "":
		return errors.New("the workspace has a link or special file there")
	}
	c.bytes += info.Size()
	content, err := c.root.ReadFile(name)
	if err != nil {
		return err
	}
	file := proposedFile{Path: name, Mode: receipt.Regular, Content: []byte(c.redact(string(content))), Replaces: old.SHA256}
	if info.Mode()&0o100 != 0 || old.Mode == receipt.Executable {
		file.Mode = receipt.Executable
	}
	if receipt.Sum(file.Content) != old.SHA256 || file.Mode != old.Mode {
		c.proposal.Files = append(c.proposal.Files, file)
	}
	return nil
}

// facetsOf lists the facets that a file at this path would be part of.
func (a *Agent) facetsOf(now observation, name string) ([]string, error) {
	if !fs.ValidPath(name) || slices.ContainsFunc(strings.Split(name, "/"), receipt.Ignored) {
		return nil, nil
	}
	var facets []string
	for facet, patterns := range facetPatterns(a.policy.Identity) {
		cursor, err := pattern.Compile(patterns)
		if err != nil {
			return nil, err
		}
		_, covered := cursor.Covers(name)
		if covered || slices.ContainsFunc(now.Facets[facet], func(e receipt.Entry) bool { return e.Path == name }) {
			facets = append(facets, facet)
		}
	}
	return facets, nil
}

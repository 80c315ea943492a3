package receipt

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// maxFiles stops a link to the whole workspace from becoming an identity.
const maxFiles = 50_000

// Source says where an agent's facets lie.
type Source struct {
	// Workspace may be a link, such as a descriptor's in /proc.
	Workspace string
	Settings  Settings
	// Roots holds each facet's files and directories, relative to the workspace.
	Roots map[string][]string
}

// Extent is where a change to a captured state would show.
type Extent struct {
	// Roots are the facets' own paths and those that their links lead to.
	Roots []string
	// Dirs are the directories at and below the roots.
	Dirs []string
}

type capture struct {
	*Source
	snapshot Snapshot
	extent   Extent
	root     *os.File
	facet    string
	seen     map[string]bool
}

// Capture reads the facets as they are now. It opens nothing outside the
// workspace, and does not wait on a FIFO.
func (s *Source) Capture() (Snapshot, Extent, error) {
	c := capture{Source: s, snapshot: Snapshot{State: State{Settings: s.Settings}}.Clone()}
	var err error
	if c.root, err = os.OpenFile(s.Workspace, unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
		return c.snapshot, c.extent, err
	}
	defer c.root.Close()
	for _, facet := range Facets {
		c.facet, c.seen = facet, map[string]bool{}
		for _, root := range s.Roots[facet] {
			if err := c.visitRoot(root); err != nil {
				return c.snapshot, c.extent, fmt.Errorf("cannot read the %s facet: %w; make it readable, or take it out of the identity", facet, err)
			}
		}
		slices.SortFunc(c.snapshot.Facets[facet], func(a, b Entry) int { return strings.Compare(a.Path, b.Path) })
	}
	return c.snapshot, c.extent, nil
}

func (c *capture) visitRoot(name string) error {
	c.extent.Roots = append(c.extent.Roots, name)
	info, err := safefs.StatEntry(int(c.root.Fd()), name)
	if err != nil {
		return unlessGone(name, err)
	}
	return c.visit(name, info.Type)
}

func (c *capture) visit(name string, kind uint8) error {
	if c.seen[name] {
		return nil
	}
	c.seen[name] = true
	if len(c.seen) > maxFiles {
		return fmt.Errorf("it has more than %d files", maxFiles)
	}
	switch kind {
	case unix.DT_DIR:
		return c.directory(name)
	case unix.DT_LNK:
		return c.link(name)
	case unix.DT_REG:
		return unlessGone(name, c.file(name))
	}
	c.add(Entry{Path: spell(name), Mode: Special})
	return nil
}

func (c *capture) add(e Entry) { c.snapshot.Facets[c.facet] = append(c.snapshot.Facets[c.facet], e) }

func (c *capture) directory(name string) error {
	fd, err := openBeneath(c.root, name, unix.O_DIRECTORY)
	if err != nil {
		return unlessGone(name, err)
	}
	children, err := safefs.ReadDir(fd)
	unix.Close(fd)
	if err != nil {
		return unlessGone(name, err)
	}
	c.extent.Dirs = append(c.extent.Dirs, name)
	for _, child := range children {
		if !Ignored(child.Name) {
			if err := c.visit(path.Join(name, child.Name), child.Type); err != nil {
				return err
			}
		}
	}
	return nil
}

// Ignored names what git, editors and file managers keep beside the files.
func Ignored(name string) bool {
	swap, _ := path.Match(".*.sw[a-px]", name)
	return swap || name == ".git" || name == ".DS_Store" || strings.HasPrefix(name, ".#")
}

// link takes down the link and, if that lies in the workspace, what it leads to.
func (c *capture) link(name string) error {
	full := filepath.Join(c.Workspace, name)
	target, err := os.Readlink(full)
	if err != nil {
		return unlessGone(name, err)
	}
	c.add(Entry{Path: spell(name), Mode: Link, Target: spell(target)})
	resolved, err := filepath.EvalSymlinks(full)
	if awaited := path.Join(path.Dir(name), target); err != nil && !path.IsAbs(target) && filepath.IsLocal(awaited) {
		c.extent.Roots = append(c.extent.Roots, awaited)
	}
	workspace, err := filepath.EvalSymlinks(c.Workspace)
	if inside, ok := strings.CutPrefix(resolved, workspace+"/"); ok && err == nil {
		return c.visitRoot(inside)
	}
	return nil
}

// file uses bare descriptors: an os.File costs as much again as reading a small file.
func (c *capture) file(name string) error {
	fd, err := openBeneath(c.root, name, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	entry := Entry{Path: spell(name), Mode: Regular}
	if stat.Mode&unix.S_IXUSR != 0 {
		entry.Mode = Executable
	}
	content := bytes.NewBuffer(make([]byte, 0, min(stat.Size, MaxText)+bytes.MinRead))
	if _, err := content.ReadFrom(io.LimitReader(descriptor(fd), MaxText+1)); err != nil {
		return err
	}
	if content.Len() <= MaxText {
		entry.SHA256 = Sum(content.Bytes())
		c.snapshot.Contents[entry.SHA256] = content.Bytes()
	} else {
		hash := sha256.New()
		if _, err := io.Copy(hash, io.MultiReader(content, descriptor(fd))); err != nil {
			return err
		}
		entry.SHA256 = hex.EncodeToString(hash.Sum(nil))
	}
	c.add(entry)
	return nil
}

type descriptor int

func (d descriptor) Read(p []byte) (int, error) {
	n, err := unix.Read(int(d), p)
	if n == 0 && err == nil {
		return 0, io.EOF
	}
	return max(n, 0), err
}

func openBeneath(root *os.File, name string, flags uint64) (int, error) {
	return safefs.Resolve(int(root.Fd()), name, unix.OpenHow{Flags: flags | unix.O_RDONLY | unix.O_NOFOLLOW | unix.O_NONBLOCK, Resolve: unix.RESOLVE_BENEATH})
}

// unlessGone lets a path that no longer exists count as removed.
func unlessGone(name string, err error) error {
	if err == nil || errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return nil
	}
	return fmt.Errorf("%s: %w", name, safefs.Cause(err))
}

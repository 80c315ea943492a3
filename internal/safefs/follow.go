package safefs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maxLinks is the kernel's limit for one lookup.
const maxLinks = 40

// Hop is a directory or a link that a lookup passes.
type Hop struct {
	Path string
	Info Info
	Text string // of a link
}

// Way is a lookup with every step that it depends on.
type Way struct {
	Path        string // free of links; if Err is set, where the file would have to appear
	Info        Info
	Dirs, Links []Hop
	Err         error
}

// Trace looks up an absolute path as the host's programs would, and so follows links.
func Trace(path string) Way {
	w := Way{Path: "/", Info: Info{Type: unix.DT_DIR}}
	rest := strings.Split(path, "/")
	for len(rest) > 0 && w.Err == nil {
		name := rest[0]
		rest = rest[1:]
		if name != "" && name != "." {
			rest = append(w.step(name), rest...)
		}
	}
	// What ".." means after a missing directory is up to whoever creates it.
	if !slices.Contains(rest, "..") {
		w.Path = filepath.Join(w.Path, filepath.Join(rest...))
	}
	return w
}

// step goes to an entry. For a link it stays, and returns the names that the link holds.
func (w *Way) step(name string) []string {
	dir := Hop{Path: w.Path, Info: w.Info}
	if dir.Info.Type == unix.DT_DIR {
		w.Dirs = append(w.Dirs, dir)
	}
	w.Path = filepath.Join(w.Path, name)
	if w.Info, w.Err = StatEntry(unix.AT_FDCWD, w.Path); w.Info.Type != unix.DT_LNK {
		return nil
	}
	link := Hop{Path: w.Path, Info: w.Info}
	if link.Text, w.Err = os.Readlink(w.Path); w.Err == nil && len(w.Links) == maxLinks {
		w.Err = unix.ELOOP
	}
	if w.Err != nil {
		w.Info = Info{}
		return nil
	}
	w.Links = append(w.Links, link)
	w.Path, w.Info = dir.Path, dir.Info
	if filepath.IsAbs(link.Text) {
		w.Path = "/"
	}
	return strings.Split(link.Text, "/")
}

// Follow resolves an absolute path. It fails if the file is absent, or if may says no to a name on the way.
func Follow(path string, may func(step string) bool) (resolved string, ok bool) {
	w := Trace(path)
	if w.Err != nil || !may(w.Path) || slices.ContainsFunc(slices.Concat(w.Dirs, w.Links), func(h Hop) bool { return h.Path != "/" && !may(h.Path) }) {
		return "", false
	}
	return w.Path, true
}

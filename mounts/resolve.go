package mounts

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

const (
	dirType  = unix.DT_DIR
	fileType = unix.DT_REG
	linkType = unix.DT_LNK
	// maxLinks is the kernel's limit for one lookup.
	maxLinks = 40
)

// hop is a directory or a link that a lookup passes.
type hop struct {
	path string
	info safefs.Info
	text string // of a link
}

// resolution is a lookup with every step that it depends on.
type resolution struct {
	path  string // free of links; if err is set, where the file would have to appear
	info  safefs.Info
	dirs  []hop
	links []hop
	err   error
}

// resolve looks up an absolute path as the host's programs would.
func resolve(path string) resolution {
	r := resolution{path: "/", info: safefs.Info{Type: dirType}}
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		name := rest[0]
		rest = rest[1:]
		if name == "" || name == "." {
			continue
		}
		if r.info.Type == dirType {
			r.dirs = append(r.dirs, hop{path: r.path, info: r.info})
		}
		dir := r
		r.path = filepath.Join(r.path, name)
		if r.info, r.err = safefs.StatEntry(unix.AT_FDCWD, r.path); r.err == nil && r.info.Type == linkType {
			link := hop{path: r.path, info: r.info}
			if link.text, r.err = os.Readlink(r.path); r.err == nil && len(r.links) == maxLinks {
				r.err = unix.ELOOP
			}
			if r.err == nil {
				r.links, rest = append(r.links, link), slices.Concat(strings.Split(link.text, "/"), rest)
				r.path, r.info = dir.path, dir.info
				if filepath.IsAbs(link.text) {
					r.path = "/"
				}
			}
		}
		if r.err != nil {
			r.info = safefs.Info{}
			// What ".." means after a missing directory is up to whoever creates it.
			if !slices.Contains(rest, "..") {
				r.path = filepath.Join(r.path, filepath.Join(rest...))
			}
			break
		}
	}
	return r
}

// canOpenUp says whether a unit could get into a directory that we cannot list.
func canOpenUp(dir string) bool {
	info, err := safefs.Stat(unix.AT_FDCWD, dir)
	return err == nil && (int(info.UID) == os.Geteuid() || unix.Access(dir, unix.X_OK) == nil)
}

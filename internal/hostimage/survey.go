package hostimage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/safefs"
)

// maxFile is far above any setting, and any bundle of certificates.
const maxFile = 16 << 20

// entry is a file, a link or a directory of the copy.
type entry struct {
	mode    fs.FileMode
	content []byte // of a link, its target
	// modified is a file's time on the host. Python takes its cache of a file with any other for stale.
	modified time.Time
}

// survey applies the rule to a host's /etc. What it cannot read it leaves out.
type survey struct {
	root    string // the host's root, which only tests move
	sums    shipped
	entries map[string]entry // by name below /etc
	links   []string         // those that are shown only if their target is
	watch   *watch
}

func (s *survey) path(name string) string { return path.Join(s.root+"/etc", name) }

func (s *survey) run() {
	s.visitDir(".", false)
	for _, name := range s.links {
		resolved, err := filepath.EvalSymlinks(s.path(name))
		target := strings.TrimPrefix(resolved, s.root)
		if _, shown := s.entries[strings.TrimPrefix(target, "/etc/")]; err == nil && (shown || Has(target)) {
			s.addLink(name)
		}
	}
	// Chromium refuses to start if it cannot make a sandbox of its own, and no unit can.
	if _, installed := s.entries["chromium.d"]; installed {
		s.add("chromium.d/supervisor", entry{mode: 0o644, content: []byte(`CHROMIUM_FLAGS="$CHROMIUM_FLAGS --no-sandbox"` + "\n")})
	}
}

func (s *survey) visitDir(dir string, isLocal bool) {
	const public = 0o005
	if s.watch.add(s.path(dir)).Mode&public != public {
		return
	}
	if isLocal {
		s.add(dir, entry{mode: fs.ModeDir})
	}
	children, _ := os.ReadDir(s.path(dir))
	for _, child := range children {
		name := path.Join(dir, child.Name())
		if listed(withheld, name) {
			continue
		}
		switch isLocal := isLocal || listed(local, name); {
		case child.IsDir():
			s.visitDir(name, isLocal)
		case child.Type() == fs.ModeSymlink && isLocal:
			s.addLink(name)
		case child.Type() == fs.ModeSymlink:
			s.links = append(s.links, name)
		case child.Type().IsRegular() && (isLocal || s.sums[name] != ""):
			s.visitFile(name, isLocal)
		}
	}
}

func (s *survey) visitFile(name string, isLocal bool) {
	info := s.watch.add(s.path(name))
	if info.Mode&0o004 == 0 {
		return
	}
	content, err := safefs.ReadFile(s.path(name), maxFile)
	if err != nil || credential.HasPrivateKey(content) {
		return
	}
	show := s.sums.matches(name, content)
	if !show && isLocal {
		content, show = screen(name, content)
	}
	if show {
		s.add(name, entry{mode: fs.FileMode(info.Mode&0o111 | 0o644), content: content, modified: time.Unix(info.Mtim.Unix())})
	}
}

func (s *survey) addLink(name string) {
	if target, err := os.Readlink(s.path(name)); err == nil {
		s.add(name, entry{mode: fs.ModeSymlink, content: []byte(target)})
	}
}

func (s *survey) add(name string, e entry) {
	s.entries[name] = e
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		s.entries[dir] = entry{mode: fs.ModeDir}
	}
}

// digest names the result, so that a change to /etc that shows nothing new needs no new copy.
func (s *survey) digest() string {
	sum := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(s.entries)) {
		e := s.entries[name]
		fmt.Fprintf(sum, "%q %o %d %d\n", name, e.mode, e.modified.UnixMicro(), len(e.content))
		sum.Write(e.content)
	}
	return fmt.Sprintf("%.12x", sum.Sum(nil))
}

// write sets modes apart from creation, because the caller's umask has no say in them.
func (s *survey) write(dir string) error {
	for _, name := range slices.Sorted(maps.Keys(s.entries)) {
		e, path := s.entries[name], filepath.Join(dir, name)
		var err error
		switch e.mode {
		case fs.ModeSymlink:
			err = os.Symlink(string(e.content), path)
		case fs.ModeDir:
			if err = os.Mkdir(path, 0o700); err == nil {
				err = os.Chmod(path, 0o755)
			}
		default:
			if err = os.WriteFile(path, e.content, 0o600); err == nil {
				err = errors.Join(os.Chmod(path, e.mode), os.Chtimes(path, e.modified, e.modified))
			}
		}
		if err != nil {
			return err
		}
	}
	return os.Chmod(dir, 0o755)
}

// serviceDirs lists the directories that packages have made in /run for an
// account of their own, such as the one for a database's socket.
func (s *survey) serviceDirs() (dirs []string) {
	declarations := s.root + "/usr/lib/tmpfiles.d"
	s.watch.add(declarations)
	files, _ := os.ReadDir(declarations)
	for _, file := range files {
		content, _ := os.ReadFile(filepath.Join(declarations, file.Name()))
		for line := range strings.Lines(string(content)) {
			// The fields are type, path, mode and owner.
			f := strings.Fields(line)
			if len(f) < 4 || !strings.EqualFold(f[0], "d") || slices.Contains([]string{"root", "0", "-"}, f[3]) {
				continue
			}
			if dir := path.Clean(strings.TrimPrefix(f[1], "/var")); path.Dir(dir) == "/run" && dir != "/run/supervisor" {
				dirs = append(dirs, dir)
			}
		}
	}
	return dirs
}

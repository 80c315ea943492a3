package toolchains

import (
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
)

// maxLinks is the kernel's limit for one lookup.
const maxLinks = 40

// obstacle is why a unit does not get a program.
// Without a short reason it makes no notice.
type obstacle struct{ short, long string }

var (
	// noProgram is for what nobody would miss, such as a file of notes.
	noProgram = &obstacle{}
	aSnap     = &obstacle{"a Snap", "a Snap needs snapd and a sandbox of its own, so it cannot run in a unit; install the program in another way"}
	anApp     = &obstacle{long: "an app from Snap or Flatpak needs a sandbox of its own, so it cannot run in a unit"}
)

// addProgram shows a program at its path, with each link on the way and all that it needs. If it does not, it says why.
func (s *set) addProgram(program string) *obstacle {
	why, known := s.added[program]
	if !known {
		s.added[program] = nil // Scripts may name each other.
		why = s.addNew(program)
		s.added[program] = why
	}
	return why
}

func (s *set) addNew(program string) *obstacle {
	way := s.follow(program)
	end := way[len(way)-1]
	switch {
	case s.site.InWorkspace(end) && len(way) > 1:
		// The link is the user's. What it leads to is the unit's, and chooses no mount.
	case s.resolve(end) != end || !isProgram(end):
		return noProgram
	case filepath.Base(end) == "snap" && filepath.Base(program) != "snap":
		return snapObstacle(filepath.Base(program))
	case strings.Contains(end, "/flatpak/") && strings.Contains(end, "/export/bin/"):
		return anApp
	default:
		if why := s.addEnd(end); why != nil {
			return why
		}
	}
	for i, step := range way[:len(way)-1] {
		s.addStep(step, way[i+1])
	}
	return nil
}

// snapObstacle spares a notice for the browser and the other apps that a desktop comes with.
func snapObstacle(name string) *obstacle {
	snap, _, _ := strings.Cut(name, ".")
	if exists("/var/lib/snapd/desktop/applications/" + snap + "_" + snap + ".desktop") {
		return anApp
	}
	return aSnap
}

// follow lists the names by which a lookup reaches a file, from the given one to one without links.
// It ends early at a place that a unit can write to.
func (s *set) follow(path string) []string {
	way := []string{path}
	for range maxLinks {
		dir := s.resolve(filepath.Dir(path))
		if dir == "" || s.resolve(path) == path {
			break
		}
		next := filepath.Join(dir, filepath.Base(path))
		if next == path && !s.site.Writable(path) {
			next = linkTarget(path)
		}
		if next == "" || next == path {
			break
		}
		path, way = next, append(way, next)
	}
	return way
}

func linkTarget(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return ""
	}
	if filepath.IsAbs(target) {
		return filepath.Clean(target)
	}
	return filepath.Join(filepath.Dir(path), target)
}

// addStep lets one name on the way to a program lead to the next.
func (s *set) addStep(name, next string) {
	// Python knows a virtual environment by the name that it was started under.
	if prefix := prefixOf(name); prefix != "" && !s.visible(name) && exists(prefix+"/pyvenv.cfg") {
		s.addInstallation(name)
	}
	if !s.visible(name) {
		s.Links[name] = next
	}
}

// addEnd shows a program's own file, unless that is none to show.
func (s *set) addEnd(file string) *obstacle {
	if hostimage.Has(file) {
		return nil
	}
	if safefs.Within("/etc", file) {
		return noProgram // It has rules of its own.
	}
	s.addInstallation(file)
	f := s.memo.ofFile(file)
	switch {
	case s.visible(file):
	case f.Kind == useless || f.Kind == blank:
		return noProgram
	case f.Kind == unknown:
		return &obstacle{`no "#!"`, `it does not begin with "#!", so it may be any kind of file; ` + mountFlag(file) + " would show it"}
	case f.Credential:
		return &obstacle{"holds a credential", "it seems to hold a credential; if it does not, " + mountFlag(file) + " would show it"}
	}
	return s.addFile(file, f)
}

// addFile shows a program and what it needs. Without its interpreter it is of no use.
func (s *set) addFile(file string, f facts) *obstacle {
	if f.Interpreter != "" {
		if why := s.addProgram(f.Interpreter); why != nil && why != noProgram {
			return &obstacle{"needs " + filepath.Base(f.Interpreter), "it needs " + f.Interpreter + ", and " + why.long}
		}
	}
	if !s.visible(file) {
		s.show(file)
		s.addParts(file, f)
	}
	for _, other := range f.Runs {
		s.addProgram(other)
	}
	for _, dir := range f.LibraryDirs {
		s.addLibraryDir(dir)
	}
	return nil
}

// addLibraryDir shows where a binary looks for its shared libraries, and no more than those.
func (s *set) addLibraryDir(dir string) {
	if s.visible(dir) || isLibrary(filepath.Base(s.resolve(dir))) && s.show(dir) {
		return
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); strings.Contains(entry.Name(), ".so") && s.memo.ofFile(s.resolve(path)).Kind == binary {
			s.show(path)
		}
	}
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

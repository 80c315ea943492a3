package preset

import (
	"cmp"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// unitFS is the files that a unit in an image will have.
type unitFS struct {
	rootfs string
	// Of two mounts that hold a path, the later has it.
	mounts []policy.Mount
	links  map[string]string
}

func (u unitFS) onHost(path string) string {
	for _, m := range slices.Backward(u.mounts) {
		if rel, ok := safefs.Rel(m.Target, path); ok {
			return safefs.Join(m.Source, rel)
		}
	}
	return u.rootfs + path
}

// follow returns the regular file that a path leads to in the unit, or "".
func (u unitFS) follow(path string) string {
	const maxLinks = 40
	at, rest := "/", strings.Split(path, "/")
	for links := 0; len(rest) > 0 && links < maxLinks; {
		next := filepath.Join(at, rest[0])
		target, _ := os.Readlink(u.onHost(next)) // What is no link has no target.
		if target = cmp.Or(target, u.links[next]); target == "" {
			at, rest = next, rest[1:]
			continue
		}
		if filepath.IsAbs(target) {
			at = "/"
		}
		rest = append(strings.Split(target, "/"), rest[1:]...)
		links++
	}
	if len(rest) > 0 || !isRegular(u.onHost(at)) {
		return ""
	}
	return at
}

func (u unitFS) hasProgram(path string) bool {
	file := u.follow(path)
	info, err := os.Stat(u.onHost(file))
	return file != "" && err == nil && info.Mode()&0o111 != 0
}

// libraryDirs are where the loaders of the common distributions look.
func libraryDirs() []string {
	triplet := map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu"
	return []string{"/usr/local/lib64", "/usr/local/lib", "/lib/" + triplet, "/usr/lib/" + triplet, "/lib64", "/usr/lib64", "/lib", "/usr/lib"}
}

// linked is what a compiled program or a library says of itself.
type linked struct {
	machine elf.Machine
	loader  string
	// needed are libraries by name, and dirs where it has them looked for first.
	needed, dirs []string
	wants        []elf.DynamicVersionNeed
	defines      []elf.DynamicVersion
}

// readLinked returns nil for anything but such a file.
func (u unitFS) readLinked(path string) *linked {
	if path = u.follow(path); path == "" {
		return nil
	}
	file, err := elf.Open(u.onHost(path))
	if err != nil {
		return nil
	}
	defer file.Close()
	l := &linked{machine: file.Machine}
	for _, part := range file.Progs {
		if part.Type == elf.PT_INTERP {
			name, _ := io.ReadAll(io.LimitReader(part.Open(), 4096)) // A damaged one names no loader that exists.
			l.loader = strings.TrimRight(string(name), "\x00")
		}
	}
	// A static program has none of these.
	l.needed, _ = file.ImportedLibraries()
	l.wants, _ = file.DynamicVersionNeeds()
	l.defines, _ = file.DynamicVersions()
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(path), "${ORIGIN}", filepath.Dir(path))
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, _ := file.DynString(tag)
		l.dirs = append(l.dirs, filepath.SplitList(origin.Replace(strings.Join(lists, ":")))...)
	}
	return l
}

// checkLoading says what the unit lacks to load a compiled program. It runs nothing.
func (u unitFS) checkLoading(program *linked) error {
	if program.loader != "" && u.follow(program.loader) == "" {
		return fmt.Errorf("needs the loader %s, which the image lacks", program.loader)
	}
	loaded := map[string]*linked{}
	for queue := []*linked{program}; len(queue) > 0; queue = queue[1:] {
		user := queue[0]
		for _, name := range user.needed {
			if loaded[name] != nil {
				continue
			}
			loaded[name] = u.findLibrary(name, program.machine, slices.Concat(user.dirs, program.dirs, []string{filepath.Dir(u.follow(program.loader))}, libraryDirs()))
			if loaded[name] == nil {
				return fmt.Errorf("needs the library %s, which the image lacks", name)
			}
			queue = append(queue, loaded[name])
		}
		for _, from := range user.wants {
			for _, want := range from.Needs {
				is := func(v elf.DynamicVersion) bool { return v.Name == want.Dep }
				if library := loaded[from.Name]; library != nil && want.Flags&elf.VER_FLG_WEAK == 0 && !slices.ContainsFunc(library.defines, is) {
					return fmt.Errorf("needs %s, which the image's %s lacks", want.Dep, from.Name)
				}
			}
		}
	}
	return nil
}

func (u unitFS) findLibrary(name string, machine elf.Machine, dirs []string) *linked {
	if filepath.IsAbs(name) {
		dirs = []string{"/"}
	}
	for _, dir := range dirs {
		if library := u.readLinked(filepath.Join(dir, name)); library != nil && library.machine == machine {
			return library
		}
	}
	return nil
}

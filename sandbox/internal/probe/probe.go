// Package probe tells a program's probe of its own read-only folder from an attempt to change what is installed.
//
// Many programs try for a cache, a lock or a log beside their code, and go on without. Such a write is
// refused and recorded like any other. This package only decides that it needs nobody's attention, and
// only for writes that would have changed nothing that a program loads.
package probe

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// Write is a change that a read-only mount has refused, and that no rule speaks of.
type Write struct {
	// Change has had its entry looked at.
	*fileop.Change
	// Empty says that the entry is a regular file with no content.
	Empty bool
	// Mount is the top of the mount, or "" for the system. Toolchain says that it shows an installation of the user's.
	Mount     string
	Toolchain bool
	// Program is the path of the caller's executable, and Argv its command line.
	Program string
	Argv    []string
	// Beside says whether a regular file of this name lies in the entry's directory.
	Beside func(name string) bool
}

var (
	// programDirs are where commands are looked for.
	programDirs = []string{"bin", "sbin", "libexec", "shims"}
	// sharedCaches are kept up by libraries, in whichever program those run.
	sharedCaches = []string{"/var/cache", "/usr/share/fonts", "/usr/local/share/fonts"}
	// packageDirs hold a folder for each package.
	packageDirs = []string{"/usr", "/lib", "/opt", "/var/lib", "/var/log"}
	// shells have no files of their own, and write only where they are told to.
	shells = []string{"sh", "ash", "dash", "bash", "ksh", "zsh", "fish", "busybox"}
)

// scratchName matches a name with no extension, or with that of a temporary file, a lock, a log or a cache.
var scratchName = text.Regexp(`^\.?[^.]+$|(?i)\.(tmp|temp|lock|lck|log|pid|cache|stamp)([-.]?[a-z0-9]*[0-9][a-z0-9]*|-[a-z0-9]+)?$`)

// randomName matches the names that .NET makes up, whose extension is random too. Those in loaded are not taken for such.
var (
	randomName = text.Regexp(`^[a-z0-5]{8}\.[a-z0-5]{3}$`)
	loaded     = strings.Fields(".pth .pyc .egg .zip .jar .dll .exe .cjs .mjs .php .lua .tcl .vim .elc .cfg .ini .xml .yml .pem .crt")
)

func isScratch(name string) bool {
	return scratchName().MatchString(name) || randomName().MatchString(name) && !slices.Contains(loaded, path.Ext(name))
}

// IsProbe says whether the write is one.
func (w Write) IsProbe() bool { return w.isHarmless() && w.isOwn() && !w.isAsked() }

// isHarmless says that the write would have left every installed file as it is, and added no code.
func (w Write) isHarmless() bool {
	switch {
	case slices.Contains(programDirs, path.Base(path.Dir(w.Path))):
		return false
	case w.Op == fileop.Alter:
		return w.Type == unix.DT_DIR && w.inSharedCache()
	case w.Type == 0 && (w.MakesDir() || w.Op == fileop.Remove):
		return true
	}
	isNew := w.Type == 0 && w.Mode&0o111 == 0
	// An empty file is a lock or a marker, and a cache's own files serve as its locks.
	isLock := w.Empty || w.Type == unix.DT_REG && w.inSharedCache() && w.Flags&unix.O_TRUNC == 0
	return w.Op == fileop.Open && (isNew || isLock) && isScratch(w.Name)
}

func (w Write) inSharedCache() bool { return withinAny(sharedCaches, w.Path) }

// isOwn says that the write is in a folder of the program's.
func (w Write) isOwn() bool {
	name := plainName(w.Program)
	switch {
	case w.Program == "" || slices.Contains(shells, name):
		return false
	case w.Toolchain:
		return true
	case w.Mount != "":
		return safefs.Within(w.Mount, w.Program) && safefs.Within(installation(w.Program), w.Path)
	case w.inSharedCache() || safefs.Within(installation(w.Program), w.Path):
		return true
	}
	namesProgram := func(part string) bool { return plainName(part) == name }
	return withinAny(packageDirs, w.Path) && slices.ContainsFunc(strings.Split(w.Path[1:], "/"), namesProgram)
}

// installation is the folder that a program came with. One among the system's commands has none, and stands for itself.
func installation(program string) string {
	dir := path.Dir(program)
	if slices.Contains(programDirs, path.Base(dir)) {
		dir = path.Dir(dir)
	}
	if slices.Contains([]string{"/", "/usr", "/usr/lib", "/usr/local"}, dir) {
		return program
	}
	return dir
}

// isAsked says that the command line names the entry, its directory, or a file that it could be meant to replace.
func (w Write) isAsked() bool {
	separates := func(r rune) bool { return strings.ContainsRune(" \n\t'\"();<>=,@", r) }
	words := strings.FieldsFunc(strings.Join(w.Argv[min(1, len(w.Argv)):], " "), separates)
	return slices.ContainsFunc(words, func(word string) bool {
		word = path.Clean(word)
		return path.Base(word) == w.Name || safefs.Within(w.Path, word) || word == path.Dir(w.Path) || w.Beside(path.Base(word))
	})
}

// plainName drops the directory and the version, as in /usr/bin/python3.12.
func plainName(file string) string { return strings.TrimRight(path.Base(file), "0123456789.-") }

func withinAny(dirs []string, file string) bool {
	return slices.ContainsFunc(dirs, func(dir string) bool { return safefs.Within(dir, file) })
}

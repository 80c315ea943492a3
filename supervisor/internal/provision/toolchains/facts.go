package toolchains

import (
	"bufio"
	"bytes"
	"debug/elf"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
)

const (
	// maxScript is more than people write by hand. The rest of a longer script is a packed program.
	maxScript = 256 << 10
	// maxWrapper bounds a script that is taken to do little but start another program.
	maxWrapper = 4 << 10
)

type kind string

const (
	useless kind = ""      // It is no program, or none that is of use in a unit.
	blank   kind = "blank" // It is no use either, and has nothing to give away.
	binary  kind = "binary"
	script  kind = "script"
	unknown kind = "unknown" // It is text that a shell would run.
)

// facts are what reading a file or a directory has shown.
type facts struct {
	Kind       kind `json:",omitempty"`
	Credential bool `json:",omitempty"`
	// Interpreter is a script's, or a binary's loader.
	Interpreter string `json:",omitempty"`
	// Runs are the paths in a short script, any of which may be a program.
	Runs        []string `json:",omitempty"`
	LibraryDirs []string `json:",omitempty"`
	// LinksOut are names in a directory.
	LinksOut []string `json:",omitempty"`
}

// Interpreter returns what follows "#!" on a script's first line. It is empty for any other file.
func Interpreter(script string) string {
	file, err := os.Open(script)
	if err != nil {
		return ""
	}
	defer file.Close()
	line, _ := bufio.NewReader(file).ReadSlice('\n')
	if rest, ok := strings.CutPrefix(string(line), "#!"); ok {
		return rest
	}
	return ""
}

func readProgram(path string) facts {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() || info.Mode()&fs.ModeSetuid != 0 {
		return facts{}
	}
	// A unit has a supervisor of its own.
	if self, _ := os.Stat("/proc/self/exe"); info.Size() == 0 || os.SameFile(info, self) {
		return facts{Kind: blank}
	}
	file, err := os.Open(path)
	if err != nil {
		return facts{}
	}
	defer file.Close()
	if program, err := elf.NewFile(file); err == nil {
		return readBinary(path, program)
	}
	start, err := io.ReadAll(io.LimitReader(file, maxScript))
	content, _, isPacked := bytes.Cut(start, []byte{0})
	switch {
	case err == nil && bytes.HasPrefix(content, []byte("#!")):
		return readScript(path, string(content))
	case err == nil && isBoilerplate(filepath.Base(path)) && !credential.InScript(path, string(content)):
		return facts{Kind: blank}
	case err != nil || isPacked || len(content) == 0 || filepath.Ext(path) != "" && filepath.Ext(path) != ".sh":
		return facts{}
	}
	return facts{Kind: unknown}
}

// isBoilerplate knows the texts that installers and archives leave among programs.
func isBoilerplate(name string) bool {
	return name == "env.fish" || strings.HasPrefix(name, "README") || strings.HasPrefix(name, "LICENSE")
}

func readBinary(path string, program *elf.File) facts {
	f := facts{Kind: binary}
	for _, segment := range program.Progs {
		if segment.Type == elf.PT_INTERP {
			loader, _ := io.ReadAll(io.LimitReader(segment.Open(), maxWrapper))
			f.Interpreter = outside(strings.TrimRight(string(loader), "\x00"))
		}
	}
	origin := strings.NewReplacer("$ORIGIN", filepath.Dir(path), "${ORIGIN}", filepath.Dir(path))
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, _ := program.DynString(tag) // A static program has none.
		for _, dir := range filepath.SplitList(strings.Join(lists, ":")) {
			if dir = outside(origin.Replace(dir)); dir != "" && !slices.Contains(f.LibraryDirs, dir) {
				f.LibraryDirs = append(f.LibraryDirs, dir)
			}
		}
	}
	return f
}

func readScript(path, content string) facts {
	f := facts{Kind: script, Credential: credential.InScript(path, content)}
	first, rest, _ := strings.Cut(content[len("#!"):], "\n")
	if words := strings.Fields(first); len(words) > 0 {
		f.Interpreter = outside(words[0])
	}
	if len(content) <= maxWrapper {
		for _, word := range words(rest) {
			if word = outside(word); word != "" && !slices.Contains(f.Runs, word) {
				f.Runs = append(f.Runs, word)
			}
		}
	}
	return f
}

// outside returns an absolute path that is none of the host's own programs, and "" for anything else.
func outside(path string) string {
	if path = filepath.Clean(path); !filepath.IsAbs(path) || hostimage.Has(path) {
		return ""
	}
	return path
}

// words splits a script of any language into what may be names and paths. It passes over comments.
func words(script string) (all []string) {
	for line := range strings.Lines(script) {
		if !strings.HasPrefix(strings.TrimSpace(line), "#") {
			all = append(all, strings.FieldsFunc(line, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\"'`;|&()<>=,", r) })...)
		}
	}
	return all
}

// readLinks lists the links of a directory that lead out of the tree at top, and out of the host's own programs.
func readLinks(dir, top string) (f facts) {
	entries, _ := safefs.List(dir) // What cannot be listed has no programs to offer.
	for _, entry := range entries {
		target := linkTarget(filepath.Join(dir, entry.Name))
		if filepath.Dir(target) == "/etc/alternatives" {
			target = linkTarget(target)
		}
		if outside(target) != "" && !safefs.Within(top, target) {
			f.LinksOut = append(f.LinksOut, entry.Name)
		}
	}
	slices.Sort(f.LinksOut)
	return f
}

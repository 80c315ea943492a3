package stress

import (
	"fmt"
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"regexp"
	"strings"
)

// An author draws shell commands for a tree. Some of them fail, which does no harm: the oracle looks at what they left.
type author struct {
	*rand.Rand
	serial int
	// moved holds both ends of each move that was drawn.
	moved []string
}

// Names are few, so that they are used again. Those in ignoreRules are ignored.
var (
	plainNames  = []string{"a", "b", "c", "src", "notes", "out", "x.log", "Cargo.lock"}
	oddNames    = []string{"two words", "-rf", "line\nbreak", "caf\xe9", "ünï", `it's "*"`, "\x1b[31m", strings.Repeat("n", 255)}
	moveCommand = regexp.MustCompile(`^(?:mv -fT|exchange) (\w+) (\w+)`)
	plainPath   = regexp.MustCompile(`^[\w./]+$`)
)

const (
	ignoreRules = `out\n*.log\n`
	// The unit's shell has this function, since mv cannot exchange.
	exchange = `exchange() { /usr/bin/python3 -ISc 'import ctypes, os, sys; a, b = map(os.fsencode, sys.argv[1:]); ` +
		`sys.exit(ctypes.CDLL(None).renameat2(-100, a, -100, b, 2))' "$@"; }`
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func quote(path string) string {
	if plainPath.MatchString(path) {
		return path
	}
	return "'./" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}

func (a *author) oneIn(n int) bool { return a.IntN(n) == 0 }

// word is new each time, and always of one length.
func (a *author) word() string {
	a.serial++
	return fmt.Sprintf("w%04d", a.serial)
}

func (a *author) name() string {
	if a.oneIn(5) {
		return pick(a.Rand, oddNames...)
	}
	return pick(a.Rand, plainNames...)
}

// existing draws a path of this kind, or any name if there is none.
func (a *author) existing(t tree, kind func(fs.FileMode) bool) string {
	// Git would wait for ever if its rules became a FIFO.
	found := t.where(func(path string, e entry) bool { return kind(e.mode) && path != ".gitignore" })
	if len(found) == 0 {
		return a.name()
	}
	return pick(a.Rand, found...)
}

// place draws a path that may or may not be in use.
func (a *author) place(t tree) string {
	if a.oneIn(3) {
		return a.name()
	}
	return filepath.Join(a.existing(t, fs.FileMode.IsDir), a.name())
}

// fill replaces the words in capitals. Each has one value within a command.
func (a *author) fill(command string, t tree) string {
	anyKind := func(fs.FileMode) bool { return true }
	file, dir := a.existing(t, fs.FileMode.IsRegular), a.existing(t, fs.FileMode.IsDir)
	one, other := a.existing(t, anyKind), a.existing(t, anyKind)
	place, name, word := a.place(t), a.name(), a.word()
	if move := moveCommand.FindStringSubmatch(command); move != nil {
		ends := map[string]string{"FILE": file, "DIR": dir, "ANY": one, "OTHER": other, "PLACE": place, "WORD": word}
		a.moved = append(a.moved, ends[move[1]], ends[move[2]])
	}
	return strings.NewReplacer(
		"FILE", quote(file), "DIR", quote(dir), "ANY", quote(one), "OTHER", quote(other), "PLACE", quote(place), "NAME", quote(name), "WORD", word,
		"NUMBER", fmt.Sprint(a.IntN(12)), "FD", fmt.Sprint(5+a.IntN(2)),
		"TIME", fmt.Sprintf("@%d.%09d", 1e9+a.IntN(1e8), a.IntN(1e9)),
		"MODE", pick(a.Rand, "644", "600", "755", "700", "444", "555", "0"),
		"BRANCH", pick(a.Rand, "main", "side", "topic/new"),
	).Replace(command)
}

// disguise gives a file other content of the same size, with the same mtime.
const disguise = `t=$(stat -Lc %y FILE) && printf WORD | head -c "$(stat -Lc %s FILE)" 1<> FILE && touch -d "$t" FILE`

// Opening a FIFO would block, hence the tests.
var fileCalls = []string{
	`[ -p PLACE ] || echo WORD > PLACE`,
	`[ -p PLACE ] || { echo WORD; seq 30000; } > PLACE`,
	`[ -f FILE ] && echo WORD > FILE`,
	`[ -f FILE ] && echo WORD >> FILE`,
	`[ -f FILE ] && truncate -s NUMBER FILE`,
	`[ -f FILE ] && sed -i s/w/WORD/ FILE`,
	`[ -f FILE ] && ` + disguise,
	`[ -f FILE ] && command exec FD>> FILE && echo WORD >&FD`,
	`echo WORD >&5; echo WORD >&6`,
	`exec FD>&-`,
	`chmod MODE ANY`,
	`touch -c -d TIME ANY`,
	`mkdir PLACE && echo WORD > PLACE/NAME`,
	`mkdir PLACE`,
	`mkfifo PLACE`,
	`mv -fT ANY PLACE`,
	`mv -fT ANY OTHER`,
	`mv -fT FILE PLACE && echo WORD > FILE`,
	`mv -fT DIR PLACE`,
	`mv -fT DIR WORD && mkdir DIR && echo WORD > DIR/NAME`,
	`exchange ANY OTHER`,
	`[ -f FILE ] && ln -fLT FILE PLACE`,
	`ln -sfT NAME PLACE`,
	`rm -f FILE`,
	`rm -rf ANY`,
	`chmod -R u+rwX DIR; rm -rf DIR`,
	`rm -f FILE && mkdir FILE && echo WORD > FILE/NAME`,
	`rm -rf DIR && echo WORD > DIR`,
}

var gitCommands = []string{
	`git add -A`,
	`git add ANY`,
	`git commit -qm WORD`,
	`git add -A; git commit -qam WORD`,
	`git stash -q`,
	`git stash -qu`,
	`git stash drop -q`,
	`git reset -q --hard`,
	`git reset -q --hard HEAD~`,
	`git checkout -q .`,
	`git checkout -qf BRANCH --`,
	`git switch -qc BRANCH`,
	`git branch -qD BRANCH`,
	`git clean -qfdx`,
	`git gc -q`,
	`git reflog expire --expire=now --all; git gc -q --prune=now`,
}

func (a *author) commands(t tree) []string {
	var lines []string
	for range 1 + a.IntN(6) {
		from := fileCalls
		if a.oneIn(4) {
			from = gitCommands
		}
		lines = append(lines, a.fill(pick(a.Rand, from...), t))
	}
	return lines
}

// beginning draws the commands that make a repository with work in every state.
func (a *author) beginning() []string {
	made := tree{}
	// fresh draws an unused path, and notes what it is about to be.
	fresh := func(mode fs.FileMode) string {
		for {
			path := a.place(made)
			if !made.has(path) && made.isDir(filepath.Dir(path)) {
				made[path] = entry{look: look{mode: mode}}
				return quote(path)
			}
		}
	}
	lines := []string{"git init -qb main", "printf '" + ignoreRules + "' > .gitignore", "echo first > tracked"}
	add := func(commands ...string) {
		for _, command := range commands {
			lines = append(lines, a.fill(command, made))
		}
	}
	grow := func() {
		lines = append(lines, "mkdir "+fresh(fs.ModeDir))
		for range 2 + a.IntN(4) {
			lines = append(lines, "echo "+a.word()+" > "+fresh(0))
		}
	}
	for range 2 {
		grow()
		lines = append(lines, "ln -s "+quote(a.name())+" "+fresh(fs.ModeSymlink))
		add("git add -A", "git commit -q --allow-empty -m WORD", "git branch -f side")
	}
	add("echo WORD >> tracked", "git stash -q")
	grow()
	add("echo WORD >> tracked", "git add tracked", "echo WORD >> FILE", "echo WORD >> FILE", "echo WORD > old.log")
	for range a.IntN(3) {
		file := quote(a.existing(made, fs.FileMode.IsRegular))
		lines = append(lines, "ln "+file+" "+fresh(0))
	}
	lines = append(lines, "mkfifo "+fresh(fs.ModeNamedPipe))
	add("touch -d TIME FILE", "touch -d TIME DIR", "chmod MODE FILE")
	add(pick(a.Rand, "chmod 555 DIR", "chmod 0 DIR", "chmod 700 DIR"))
	return lines
}

package witness

import (
	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/seccomp"
)

// effect is what a call does to an operand.
type effect uint8

const (
	alters     effect = iota // changes the file that the path leads to
	altersLink               // the same, without following a last link
	creates                  // makes a name that must be new
	removes                  // removes or replaces a name
	aliases                  // gives the file another name
)

// none stands for an argument that a call does not have.
const none = 0xff

// operand names the arguments that hold a path and its directory.
type operand struct {
	dir, path uint8
	effect    effect
}

// call is a system call that can change a file.
type call struct {
	name     string
	operands []operand
	// flags is the argument with open's flags; no call has them first.
	flags uint8
}

const writeFlags = unix.O_WRONLY | unix.O_RDWR | unix.O_CREAT | unix.O_TRUNC

func calls() []call {
	list := []call{
		{name: "open", operands: []operand{{none, 0, alters}}, flags: 1},
		{name: "openat", operands: []operand{{0, 1, alters}}, flags: 2},
	}
	add := func(operands []operand, names ...string) {
		for _, name := range names {
			list = append(list, call{name: name, operands: operands})
		}
	}
	add([]operand{{none, 0, alters}}, "creat", "truncate", "chmod", "chown", "utime", "utimes", "setxattr", "removexattr")
	add([]operand{{none, 0, altersLink}}, "lchown", "lsetxattr", "lremovexattr")
	add([]operand{{0, none, alters}}, "fchmod", "fchown", "fsetxattr", "fremovexattr")
	add([]operand{{0, 1, alters}}, "fchmodat", "fchmodat2", "fchownat", "futimesat", "utimensat")
	add([]operand{{none, 0, creates}}, "mkdir", "mknod")
	add([]operand{{0, 1, creates}}, "mkdirat", "mknodat")
	add([]operand{{none, 1, creates}}, "symlink")
	add([]operand{{1, 2, creates}}, "symlinkat")
	add([]operand{{none, 0, removes}}, "unlink", "rmdir")
	add([]operand{{0, 1, removes}}, "unlinkat")
	add([]operand{{none, 0, removes}, {none, 1, removes}}, "rename")
	add([]operand{{0, 1, removes}, {2, 3, removes}}, "renameat", "renameat2")
	add([]operand{{none, 0, aliases}, {none, 1, creates}}, "link")
	add([]operand{{0, 1, aliases}, {2, 3, creates}}, "linkat")
	return list
}

// Watches are the calls that the filter must hand over.
func Watches() []seccomp.Watch {
	var watches []seccomp.Watch
	for _, c := range calls() {
		watch := seccomp.Watch{Call: c.name}
		if c.flags != 0 {
			watch.Argument, watch.Any = uint(c.flags), writeFlags
		}
		watches = append(watches, watch)
	}
	return watches
}

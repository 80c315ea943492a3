package command

import (
	"path"
	"slices"
	"strings"
)

// Of returns the subcommand of a process that calls itself git, and "" for any other.
//
// A unit can call a process what it likes. So this may choose how a change is
// judged or explained, and never whether a protected path changes.
func Of(argv []string) string {
	if len(argv) == 0 {
		return ""
	}
	program := path.Base(argv[0])
	if subcommand, ok := strings.CutPrefix(program, "git-"); ok {
		return subcommand
	}
	if program != "git" {
		return ""
	}
	for i := 1; i < len(argv); i++ {
		if slices.Contains([]string{"-C", "-c", "--git-dir", "--work-tree", "--namespace"}, argv[i]) {
			i++
		} else if !strings.HasPrefix(argv[i], "-") {
			return argv[i]
		}
	}
	return ""
}

// ChecksOut says whether a process is a git that checks files out, and not one that edits them.
func ChecksOut(argv []string) bool {
	return !slices.Contains([]string{"", "apply", "mv", "rm"}, Of(argv))
}

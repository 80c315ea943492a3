package view

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/git/command"
)

// process is one of the unit's, by its id on the host.
type process int

// status returns its state, its parent, and so on. There are none if it is gone.
func (p process) status() []string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", int(p)))
	return strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
}

func (p process) ended() bool {
	status := p.status()
	return len(status) == 0 || status[0] == "Z"
}

type processes []process

// any says whether one still runs.
func (list *processes) any() bool {
	*list = slices.DeleteFunc(*list, process.ended)
	return len(*list) > 0
}

// noteForce remembers a git that will not stop at the user's changes. For as long as it runs,
// those look as if it could overwrite them, and guarded files that are not tracked look ignored.
// Any other git refuses to go on, as it would on the host.
func (s *Set) noteForce(p process, argv []string) {
	has := func(words ...string) bool {
		return slices.ContainsFunc(argv, func(arg string) bool { return slices.Contains(words, arg) })
	}
	switch subcommand := command.Of(argv); {
	case strings.HasPrefix(subcommand, "diff") && has("--binary"):
		s.saving = append(s.saving, p)
	case subcommand == "stash" && has("create") && len(p.status()) > 1:
		// Its parent makes an autostash.
		parent, _ := strconv.Atoi(p.status()[1])
		if argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", parent)); command.Of(strings.Split(string(argv), "\x00")) != "" {
			s.forcing = append(s.forcing, process(parent))
		}
	case subcommand == "stash" && !has("list", "show", "drop", "pop", "apply"), subcommand == "clean",
		slices.Contains([]string{"reset", "checkout", "switch", "read-tree"}, subcommand) && has("--hard", "--reset", "--discard-changes", "--force", "-f", "-qf", "-fq"):
		s.forcing = append(s.forcing, p)
	}
}

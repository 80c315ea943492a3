package view

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
)

// process is one of the unit's, by its id on the host.
type process int

func (p process) ended() bool {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", int(p)))
	return err != nil || bytes.HasPrefix(stat[bytes.LastIndexByte(stat, ')')+1:], []byte(" Z"))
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
	case subcommand == "stash" && !has("list", "show", "drop", "pop", "apply"), subcommand == "clean",
		slices.Contains([]string{"rebase", "pull", "merge"}, subcommand) && !has("--no-autostash") && (has("--autostash") || s.autostashes()),
		slices.Contains([]string{"reset", "checkout", "switch", "read-tree"}, subcommand) && has("--hard", "--reset", "--discard-changes", "--force", "-f", "-qf", "-fq"):
		s.forcing = append(s.forcing, p)
	}
}

func (s *Set) autostashes() bool {
	user := s.Site.User.Config()
	for _, t := range s.trees {
		users, local := s.Site.User.Effective(user, t.Repo)
		if slices.ContainsFunc(append(users, local...), func(s gitdir.Setting) bool { return strings.HasSuffix(s.Key, ".autostash") && gitdir.IsTrue(s.Value) }) {
			return true
		}
	}
	return false
}

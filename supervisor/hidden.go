package supervisor

import (
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// checkHidden says which hidden paths the unit took for empty. It got no error, so nothing else tells why it went wrong.
func (s *session) checkHidden(v *verdict) {
	paths, readers := v.differences.listRead()
	var names []string
	for _, path := range paths {
		name := s.shortName(path)
		if readers[path] != "" {
			name += " (by " + readers[path] + ")"
		}
		names = append(names, name)
	}
	if len(names) > 0 {
		v.lines = append(v.lines, text.Line("hidden, and so read as empty: "+listSome(names)))
		v.remarks = append(v.remarks, fact(uint64(len(names)), "hidden path", "read as empty"))
	}
	if names = s.maybeRead(paths, v.UnitExit != 0); len(names) == 0 {
		return
	}
	v.remarks = append(v.remarks, fact(uint64(len(names)), "hidden path", "shown as empty"))
	if v.UnitExit != 0 {
		v.lines = append(v.lines, text.Line("hidden, and so empty if the unit looked there: "+listSome(names)))
	}
}

// maybeRead names the hidden paths that the unit may have looked at unseen. Without a broker for reads those
// are all. With one, only the search of a hidden directory goes unseen, which a failed command's output may show.
func (s *session) maybeRead(seen []string, failed bool) (names []string) {
	output := s.stdoutTail.String() + "\n" + s.stderrTail.String()
	for _, g := range s.box.Plan().Guards() {
		if g.Kind != mounts.Hide || g.Sealed || slices.Contains(seen, g.Path) {
			continue
		}
		name := s.shortName(g.Path)
		if s.plan.guard != policy.BrokerGuard || failed && strings.Contains(output, name+"/") {
			names = append(names, name)
		}
	}
	return names
}

// shortName spells a path of the unit from the workspace, if it lies there.
func (s *session) shortName(path string) string {
	if rel, inside := safefs.Rel(s.plan.Policy.Workspace, path); inside {
		return rel
	}
	return path
}

package supervisor

import (
	"fmt"
	"strings"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/stranded"
)

// checkStranded names the files that the unit leaves, and that the host's tools may stumble over.
func (s *session) checkStranded(v *verdict) {
	top, written := s.plan.mode.written(&v.differences, s.plan.Policy.Workspace)
	if len(written) == 0 {
		return
	}
	private := []string{policy.UnitHome}
	for _, b := range s.plan.layout.Binds() {
		if b.Writable && b.Source != b.Target && !safefs.Within(policy.UnitHome, b.Target) {
			private = append(private, b.Target)
		}
	}
	found := stranded.Find(top, written, private)
	if len(found) == 0 {
		return
	}
	var names []string
	for _, file := range found {
		names = append(names, file.Name)
	}
	const longest = 200
	example := text.Cut(s.unit.console.redact(found[0].Lacks), longest)
	v.lines = append(v.lines, text.Line(fmt.Sprintf("paths that only the unit had, such as %s, are named in %s; "+
		"if a build on the host fails for that, install or restore its dependencies there again", example, listSome(names))))
}

// listSome names the first few, and counts the rest.
func listSome(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

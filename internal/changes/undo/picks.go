package undo

import (
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
)

// picks is a set of paths, each with all below it. The nil set has every path.
type picks struct{ paths, above map[string]bool }

func (p *picks) add(path string) {
	p.paths[path] = true
	for i := strings.LastIndexByte(path, '/'); i > 0; i = strings.LastIndexByte(path[:i], '/') {
		p.above[path[:i]] = true
	}
}

func newPicks(paths ...string) *picks {
	p := &picks{map[string]bool{}, map[string]bool{}}
	for _, path := range paths {
		p.add(strings.TrimSuffix(path, "/"))
	}
	return p
}

func (p *picks) has(path string) bool {
	if p == nil {
		return true
	}
	for i := len(path); i >= 0; i = strings.LastIndexByte(path[:i], '/') {
		if p.paths[path[:i]] {
			return true
		}
	}
	return false
}

func (p *picks) leads(path string) bool { return p != nil && p.above[path] }

// pick compares the given paths, and whatever cannot go back without them.
func (s *span) pick(paths []string) (found []difference, added []string) {
	all := s.differences()
	if len(paths) == 0 {
		return all, nil
	}
	s.picks = newPicks(paths...)
	// Each of these needs the second if the first is picked.
	var needs [][2]string
	leftFrom := map[*file]string{}
	for _, d := range all {
		if d.changed && d.now != nil && (d.then == nil || d.then.file != d.now.file) {
			leftFrom[d.now.file] = d.nowPath
		}
	}
	for _, d := range all {
		switch {
		case d.repo != nil && slices.ContainsFunc(paths, func(path string) bool { return safefs.Within(d.repo.path, path) }):
			s.picks.add(d.repo.path)
		case !d.changed || d.then == nil:
		case d.from != "":
			needs = append(needs, [2]string{d.thenPath, d.from}, [2]string{d.from, d.thenPath})
		case d.now == nil && leftFrom[d.then.file] != "":
			needs = append(needs, [2]string{leftFrom[d.then.file], d.thenPath}) // Or else the file would have neither name.
		}
	}
	for grown := true; grown; {
		grown = false
		for _, need := range needs {
			if s.picks.has(need[0]) && !s.picks.has(need[1]) {
				s.picks.add(need[1])
				added, grown = append(added, need[1]), true
			}
		}
	}
	return s.differences(), added
}

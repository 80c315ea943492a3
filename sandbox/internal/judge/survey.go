package judge

import (
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

const (
	// maxWalked is how many entries of a moving directory are looked at while all other changes wait.
	maxWalked = 500
	// maxSurveys bounds those of one directory that go stale. After that, the others wait.
	maxSurveys = 3
)

// Surveyor walks a large directory that is about to move, while other changes go on. It notes where it
// has found an objection, and where those changes have put something. Only those places are judged again.
type Surveyor struct {
	move move
	dir  fileop.Entry

	mu     sync.Mutex
	done   bool
	doubts doubts
}

// doubts are the entries of a directory that must be looked at. Nil stands for all.
type doubts map[string]doubts

func (*Surveyor) Error() string { return "the directory must be surveyed first" }

// surveyors are those whose rename has not been answered yet.
type surveyors struct {
	mu    sync.Mutex
	all   []*Surveyor
	count atomic.Int32
}

// Begin has the surveyor told of all further changes. Call it before the caller lets any go on.
func (s *Surveyor) Begin() {
	all := &s.move.surveyors
	all.mu.Lock()
	defer all.mu.Unlock()
	all.all = append(all.all, s)
	all.count.Add(1)
}

// Walk needs the handles of the change for which it was asked.
func (s *Surveyor) Walk() {
	m := s.move
	m.surveyor = s
	if m.check(&s.dir) != nil {
		s.doubt("")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done = true
}

// End is for when the rename has been answered.
func (s *Surveyor) End() {
	all := &s.move.surveyors
	all.mu.Lock()
	defer all.mu.Unlock()
	all.all = slices.DeleteFunc(all.all, func(other *Surveyor) bool { return other == s })
	all.count.Add(-1)
}

// doubt has all at and below a path from the directory judged again.
func (s *Surveyor) doubt(rel string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doubts = s.doubts.with(rel)
}

func (d doubts) with(rel string) doubts {
	if d == nil || rel == "" {
		return nil
	}
	name, rest, _ := strings.Cut(rel, "/")
	below, known := d[name]
	if !known {
		below = doubts{}
	}
	d[name] = below.with(rest)
	return d
}

// note is for a change that may be about to be made.
func (all *surveyors) note(c *fileop.Change) {
	if all.count.Load() == 0 || !c.Creates() && c.Op != fileop.Remove {
		return
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	for _, s := range all.all {
		for _, e := range c.Entries() {
			s.note(c, e)
		}
	}
}

// note goes by the host's paths, since a unit can have two ways to a file.
func (s *Surveyor) note(c *fileop.Change, e *fileop.Entry) {
	rel, inside := safefs.Rel(s.dir.Host, e.Host)
	// The file system may ignore case.
	within := func(dir, path string) bool { return safefs.Within(strings.ToLower(dir), strings.ToLower(path)) }
	switch {
	case e.Host == "":
	case rules.Is(e.Name, ".git"):
		s.doubt("") // Other rules hold in a work tree.
	case c.Op == fileop.Remove:
	case c.Op == fileop.Rename && (within(e.Host, s.dir.Host) || within(e.Path, filepath.Dir(s.move.toPath))):
		s.doubt("") // One of its paths takes a new meaning.
	case inside && rel != "":
		s.doubt(rel)
	case !inside && within(s.dir.Host, e.Host):
		s.doubt("")
	}
}

// DoubtSurveys is for one who changes files without asking the judge.
func (j *Judge) DoubtSurveys() {
	j.surveyors.mu.Lock()
	defer j.surveyors.mu.Unlock()
	for _, s := range j.surveyors.all {
		s.doubt("")
	}
}

// checkAll judges all that a directory takes along. For a large one it first asks for a survey.
func (m move) checkAll(dir *fileop.Entry) error {
	stale := 0
	m.surveyors.mu.Lock()
	all := slices.Clone(m.surveyors.all)
	m.surveyors.mu.Unlock()
	for _, s := range all {
		s.mu.Lock()
		done, doubts := s.done, s.doubts
		s.mu.Unlock()
		if !done || s.dir.ID != dir.ID || s.dir.Path != dir.Path || s.move.toPath != m.toPath {
			continue
		}
		if s.move.plan == m.plan && s.move.setAside == m.setAside && doubts != nil {
			m.only = doubts
			return m.check(dir)
		}
		stale++
	}
	bounded := m
	if stale < maxSurveys {
		bounded.left = new(maxWalked)
	}
	if err := bounded.check(dir); bounded.left == nil || *bounded.left >= 0 {
		return err
	}
	return &Surveyor{move: m, dir: *dir, doubts: doubts{}}
}

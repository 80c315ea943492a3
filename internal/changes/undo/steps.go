package undo

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/state"
)

// Step is a burst of a unit's changes. Its text is the unit's, and is not yet safe to show.
type Step struct {
	Number       int
	Began, Ended time.Time
	// Commands made its changes. Their secrets are redacted.
	Commands [][]string
	// Files lists those outside git directories, and Repos the git directories that it changed.
	Files []File
	Repos []string
}

// Steps lists those of a unit that changed something.
func Steps(ctx context.Context, unit state.Unit) (steps []Step, err error) {
	if err := prepare(ctx, unit); err != nil {
		return nil, err
	}
	s, err := openStore(unit)
	if errors.Is(err, errUnchanged) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	p, err := s.newPast()
	if err != nil {
		return nil, err
	}
	defer p.close()
	described := map[*stepInfo]Step{}
	p.onEnd = func(info *stepInfo, touched []touch) { described[info] = p.describeStep(info, touched) }
	if err := p.load(); err != nil {
		return nil, err
	}
	for number, index := range p.numbered()[1:] {
		step := described[p.steps[index]]
		step.Number = number + 1
		steps = append(steps, step)
	}
	return steps, nil
}

func (p *past) describeStep(info *stepInfo, touched []touch) Step {
	step := Step{Began: time.Unix(0, info.began).UTC(), Ended: time.Unix(0, info.ended).UTC()}
	byPath, commands, repos, seen := map[string]*turn{}, map[*command]bool{}, map[string]bool{}, map[*slot]bool{}
	for _, s := range touched {
		first := slices.IndexFunc(s.turns[max(len(s.turns)-maxTurns, 0):], func(t turn) bool { return t.step == p.step() })
		if first < 0 {
			continue
		}
		if s.by != nil && !commands[s.by] {
			step.Commands, commands[s.by] = append(step.Commands, s.by.argv), true
		}
		if seen[s.slot] {
			continue
		}
		seen[s.slot] = true
		t := s.turns[max(len(s.turns)-maxTurns, 0)+first]
		t.after = s.turns[len(s.turns)-1].after
		if repo := s.repo(); repo != "" {
			repos[p.show(repo)] = true
		} else if path := s.path(); byPath[path] == nil {
			byPath[path] = &t
		} else {
			// Its directory was removed, and made again.
			byPath[path].before, byPath[path].after = cmp.Or(byPath[path].before, t.before), cmp.Or(byPath[path].after, t.after)
		}
	}
	step.Files, step.Repos = p.filesOf(byPath), slices.Sorted(maps.Keys(repos))
	return step
}

// maxTurns bounds the search for a slot's first turn in a step. It has several only if the host came between them.
const maxTurns = 16

func (p *past) filesOf(byPath map[string]*turn) (files []File) {
	left, renamed := map[*file]string{}, map[string]bool{}
	for path, t := range byPath {
		if t.before != nil && (t.after == nil || t.after.file != t.before.file) {
			left[t.before.file] = path
		}
	}
	for path, t := range byPath {
		if t.after != nil && left[t.after.file] != "" {
			from := left[t.after.file]
			files = append(files, File{changes.Renamed, p.show(path), p.show(from), string(t.after.Kind)})
			byPath[from].before, renamed[path] = nil, true
			delete(left, t.after.file)
		}
	}
	for path, t := range byPath {
		if !renamed[path] && (t.before != nil || t.after != nil) {
			item := changes.NewItem(p.show(path), changes.Side{Entry: t.before.entry()}, changes.Side{Entry: t.after.entry()})
			files = append(files, File{Status: item.Status, Path: item.Path, Type: item.Type})
		}
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files
}

// repo is the path of the outermost git directory that holds the slot, or "".
func (s *slot) repo() (path string) {
	for depth := 0; s != nil && depth <= maxDepth; depth++ {
		if strings.EqualFold(s.name, ".git") && (s.now == nil || s.now.isDir()) || s.now.isDir() && s.now.file.dir.git {
			path = s.path()
		}
		s = s.dir.home
	}
	return path
}

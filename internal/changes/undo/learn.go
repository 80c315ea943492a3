package undo

import (
	"path"
	"strings"

	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// learn adds a file that the log does not mention to the history, as it is now.
func (p *past) learn(name string, e changes.Entry) {
	if e.Kind != changes.Absent && p.lookUp(name, latest) == nil {
		p.change = &record{}
		p.observe(p.find(name, 0), e)
	}
}

// learnOtherNames searches the workspace for the names of files that have more than the log knows, if there are any.
func (p *past) learnOtherNames() {
	inodes := map[uint64]bool{}
	for id, f := range p.files {
		if f.elsewhere {
			inodes[id.Inode] = true
		}
	}
	if len(inodes) == 0 {
		return
	}
	// A name that is missed still gets its content back if the inode does.
	_, _ = safefs.Walk(string(p.Workspace), func(fd int, dir string, entry safefs.Entry) bool {
		name := safefs.Join(dir, entry.Name)
		if inodes[entry.Ino] {
			if e, _ := changes.LookAt(fd, entry.Name); p.files[e.ID()] != nil {
				p.learn(name, e)
			}
		}
		return name != p.stateDir()
	})
}

// learnMoved adds what was at each of some paths, and has since moved with its directory.
func (s *span) learnMoved(paths []string) {
	s.locateDirs()
	for _, name := range paths {
		if _, _, now := s.resolve(name[1:]); now != "" && now != name[1:] {
			_ = changes.Walk(s.host, now, func(name string, e changes.Entry) { s.learn("/"+name, e) }) // The rest cannot be read.
		}
	}
	s.thenAt, s.nowAt = nil, nil
}

// resolve returns the version that a path had, if the log has one, and else where its file is now.
func (s *span) resolve(name string) (v *version, known bool, now string) {
	dir, at := s.root, ""
	for rest := name; rest != "" && rest != "."; {
		var first string
		first, rest, _ = strings.Cut(rest, "/")
		slot := dir.dir.entries[first]
		if slot == nil {
			return nil, false, path.Join(at, first, rest)
		}
		v, at = s.netOf(slot, "/"+name).then, path.Join(at, first)
		if !v.isDir() {
			if rest != "" {
				v = nil
			}
			return v, true, ""
		}
		if dir = v.file; s.nowAt[dir].slot != nil {
			at = s.nowAt[dir].path[1:]
		}
	}
	return dir.now, true, path.Clean(at)
}

// noteUnfound tells of the files that the unit changed in place, and that only a name which was not found still leads to.
func (in *inverse) noteUnfound() {
	var notes []string
	for _, d := range in.found {
		if v := d.then; d.changed && v != nil && v.file.elsewhere && len(v.file.slots) == 0 && v.file.now.content != v.content && in.holdings(v).link == "" {
			notes = append(notes, text.Line(in.show(d.thenPath))+" had another name, which was not found, and which may still hold the unit's change")
		}
	}
	in.notes = append(in.notes, changes.Abridge(notes)...)
}

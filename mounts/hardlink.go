package mounts

import (
	"maps"
	"slices"

	"agent-supervisor/internal/safefs"
)

// hardLink is a guarded file with more than one name.
type hardLink struct {
	reason
	count int
	names map[string]bool
}

func (p *planner) noteFile(path string, info safefs.Info, why reason) {
	if info.Type != fileType {
		return
	}
	if why.Kind == Hide {
		p.hidden[path] = true
	}
	if why.Volatile {
		return
	}
	if known := p.files[info.ID]; known == nil || known.Kind < why.Kind {
		p.files[info.ID] = &reason{Kind: why.Kind, Rule: why.Rule, Via: path}
	}
	if info.Links < 2 {
		return
	}
	link := p.shared[info.ID]
	if link == nil || link.Kind < why.Kind {
		why.Via = path
		link = &hardLink{why, int(info.Links), map[string]bool{}}
		p.shared[info.ID] = link
	}
	if why.Kind == link.Kind {
		link.names[path] = true
	}
}

// OtherName returns the guard on a regular file under another name, which the host may give it at any time.
func (p *Plan) OtherName(file FileID) (Refusal, bool) {
	why := p.facts.Files[safefs.ID(file)]
	if why == nil {
		return Refusal{}, false
	}
	return Refusal{Kind: why.Kind, Rule: why.Rule, Via: why.Via}, true
}

// guardHardLinks searches the binds for the other names of guarded files. It
// goes everywhere, so it runs only when a name is unaccounted for. A name that
// no bind shows, as in a package store, is harmless.
func (p *planner) guardHardLinks() error {
	wanted := p.shared
	p.shared = map[safefs.ID]*hardLink{}
	maps.DeleteFunc(wanted, func(_ safefs.ID, link *hardLink) bool { return len(link.names) >= link.count })
	inodes, secret := map[uint64]bool{}, false
	for id, link := range wanted {
		inodes[id.Inode], secret = true, secret || link.Kind != Protect
	}
	found := map[string]reason{}
	note := func(path string, info safefs.Info) {
		if link := wanted[info.ID]; link != nil && !link.names[path] {
			link.names[path], found[path] = true, link.reason
		}
	}
	for _, b := range p.binds {
		if len(wanted) == 0 || !b.Writable && (!secret || b.Role == ownBind) {
			continue
		}
		note(b.Source, b.info)
		closed, err := safefs.Walk(b.Source, func(fd int, dir string, entry safefs.Entry) bool {
			if entry.Type == fileType && inodes[entry.Ino] {
				info, _ := safefs.StatEntry(fd, entry.Name) // gone, then, and no match
				note(safefs.Join(dir, entry.Name), info)
			}
			return true
		})
		if err == nil {
			err = p.guardClosed(closed...)
		}
		if err != nil {
			return err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(found)) {
		if err := p.guard(path, found[path]); err != nil {
			return err
		}
	}
	clear(p.shared)
	return nil
}

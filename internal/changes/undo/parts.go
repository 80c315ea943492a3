package undo

// maxPart bounds the slots and turns of a history that the supervisor has in memory.
const maxPart = 1 << 14

// inParts reads the changes that it is told to, and compares the start and the end of one bounded part after
// another. A path that changes in several parts is told of in each.
func (s *store) inParts(wanted func(*history, *record) bool, compare func(part *span)) error {
	p, err := s.newPast()
	if err != nil {
		return err
	}
	defer p.close()
	// Past this, a file that was written again with the same content counts as changed.
	p.budget = 2 << 20
	p.wanted = func(rec *record) bool { return wanted(p.history, rec) }
	_, err = s.read(0, func(rec *record) error {
		if rec.isChange() && len(p.announced) == 0 && p.weight() >= maxPart {
			compare(&span{past: p, to: present})
			next := newHistory()
			next.steps = append(next.steps, &stepInfo{flags: p.steps[p.step()].flags})
			next.commands, next.wanted = p.commands, p.wanted
			p.history = next
		}
		return p.take(rec)
	})
	if err == nil {
		compare(&span{past: p, to: present})
	}
	return err
}

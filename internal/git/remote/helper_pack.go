package remote

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/internal/git/command"
)

// packer chooses, in the unit, what the host needs to judge a push: the new commits, both sides of what
// they change, and the commits that show how they join the remote's branches. It reads no older history.
type packer struct {
	*helper
	// tips are the remote's that the unit has.
	tips []string
	// list is for pack-objects, and listed has its IDs.
	list   strings.Builder
	listed map[string]bool
}

// span is the commits that some tips reach and others do not, and the parents at which those end.
type span struct {
	fresh, boundary []string
	trees           map[string]string
}

func (h *helper) sendPack(needs []need) error {
	p := &packer{helper: h, listed: map[string]bool{}}
	if err := p.choose(needs); err != nil {
		return err
	}
	var hungUp error
	pack := unitGit(p.list.String(), "pack-objects", "--stdout", "--quiet", "--delta-base-offset")
	pack.Stdout = writerFunc(func(data []byte) (int, error) {
		n, err := h.host.Write(data)
		if err != nil {
			hungUp = errHungUp
		}
		return n, err
	})
	err := command.Run(pack)
	if err == nil && h.host.end() != nil {
		return errHungUp
	}
	return cmp.Or(hungUp, err)
}

func (p *packer) add(id, name string) {
	if !p.listed[id] && strings.Trim(id, "0") != "" {
		p.listed[id] = true
		// The name only helps to find deltas.
		p.list.WriteString(id + " " + strings.ReplaceAll(name[max(0, len(name)-maxName):], "\n", " ") + "\n")
	}
}

func (p *packer) choose(needs []need) error {
	var ids []string
	for _, n := range needs {
		ids = append(ids, n.ID)
	}
	s, err := p.findNew(ids)
	if err != nil {
		return err
	}
	for _, id := range slices.Concat(s.fresh, s.boundary) {
		p.add(id, "")
		p.add(s.trees[id], "")
	}
	for _, n := range needs {
		p.add(n.ID, "")
		for _, ancestor := range slices.Compact(n.Ancestors) {
			// The host sees by itself whether new commits lead straight there.
			if len(needs) > 1 || !slices.Contains(s.boundary, ancestor) {
				_, _ = p.link(ancestor, n.ID) // The unit may lack it, and the push then takes it off.
			}
		}
	}
	if len(s.boundary) > 1 {
		// To judge a merge takes the commits down to where its sides part.
		bases, _ := output("", append([]string{"merge-base", "--octopus"}, s.boundary...)...) // They may never meet.
		if base := strings.TrimSpace(bases); base != "" {
			if _, err := p.link(base, s.boundary...); err != nil {
				return err
			}
		}
	}
	return p.addChanges(s.fresh)
}

// findNew also links the span's boundary to the remote's tips.
func (p *packer) findNew(ids []string) (s span, err error) {
	missing, err := p.findTips()
	if err != nil {
		return s, err
	}
	// Where the remote has moved on, what the unit last saw of it says whether a fetch would help.
	seen := map[string]string{}
	if len(missing) > 0 {
		tracking, err := output("", "for-each-ref", "--format=%(objectname) %(refname)", "refs/remotes/"+p.name+"/")
		if err != nil {
			return s, err
		}
		for line := range strings.Lines(tracking) {
			id, ref, _ := strings.Cut(strings.TrimSpace(line), " ")
			if tip := p.refs[heads+strings.TrimPrefix(ref, "refs/remotes/"+p.name+"/")]; missing[tip] {
				seen[tip] = id
			}
		}
	}
	if s, err = between(ids, slices.AppendSeq(slices.Clone(p.tips), maps.Values(seen))); err != nil {
		return s, err
	}
	unlinked, err := p.linkAll(s.boundary)
	if err != nil || len(unlinked) == 0 {
		return s, err
	}
	if err := p.fetchTips(seen, unlinked); err != nil {
		return s, err
	}
	if s, err = between(ids, p.tips); err == nil {
		_, err = p.linkAll(s.boundary)
	}
	return s, err
}

// findTips returns those of the remote's tips that the unit lacks.
func (p *packer) findTips() (missing map[string]bool, err error) {
	all := branchTips(p.refs)
	// With --missing, a partial clone does not fetch them.
	present, err := output(lines(all), "rev-list", "--no-walk=unsorted", "--ignore-missing", "--missing=allow-any", "--stdin")
	p.tips, missing = strings.Fields(present), map[string]bool{}
	for _, id := range all {
		missing[id] = true
	}
	for _, id := range p.tips {
		delete(missing, id)
	}
	return missing, err
}

// fetchTips brings in the branches that held one of the commits when the unit last saw them. It moves no ref.
func (p *packer) fetchTips(seen map[string]string, commits []string) error {
	args := []string{"for-each-ref", "--format=%(objectname)"}
	for _, id := range commits {
		args = append(args, "--contains", id)
	}
	holding, err := output("", append(args, "refs/remotes/"+p.name+"/")...)
	if err != nil {
		return err
	}
	var wanted []string
	for tip, id := range seen {
		if strings.Contains(holding, id) {
			wanted = append(wanted, tip)
		}
	}
	// The remote may fetch from elsewhere than it pushes to.
	const remote = "remote." + transport
	_, err = output(lines(wanted), "-c", remote+".url="+p.url, "-c", remote+".vcs="+transport,
		"fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--stdin", transport)
	if err == nil {
		_, err = p.findTips()
	}
	return err
}

func between(ids, not []string) (span, error) {
	s := span{trees: map[string]string{}}
	listing, err := output(lines(ids)+negated(not), "rev-list", "--boundary", "--format=%m %H %T", "--stdin")
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		if len(fields) != 3 {
			continue
		}
		s.trees[fields[1]] = fields[2]
		if fields[0] == "-" {
			s.boundary = append(s.boundary, fields[1])
		} else {
			s.fresh = append(s.fresh, fields[1])
		}
	}
	for _, id := range ids {
		// The remote has this one already.
		if s.trees[id] == "" && err == nil {
			var tree string
			tree, err = output("", "rev-parse", id+"^{tree}")
			s.trees[id], s.boundary = strings.TrimSpace(tree), append(s.boundary, id)
		}
	}
	return s, err
}

func negated(ids []string) string {
	var b strings.Builder
	for _, id := range ids {
		b.WriteString("^" + id + "\n")
	}
	return b.String()
}

// linkAll returns the commits that none of the tips leads to.
func (p *packer) linkAll(commits []string) (unlinked []string, err error) {
	for _, id := range commits {
		if slices.Contains(p.tips, id) {
			continue
		}
		linked, err := p.link(id, p.tips...)
		if err != nil {
			return nil, err
		} else if !linked {
			unlinked = append(unlinked, id)
		}
	}
	return unlinked, nil
}

// link adds the commits by which some tips lead to an ancestor, and says whether any does.
func (p *packer) link(ancestor string, tips ...string) (bool, error) {
	listing, err := output(lines(tips)+"^"+ancestor+"\n", "rev-list", "--ancestry-path", "--missing=allow-any", "--stdin")
	if err != nil || listing == "" {
		return false, err
	}
	for _, id := range append(strings.Fields(listing), ancestor) {
		p.add(id, "")
	}
	return true, nil
}

func (p *packer) addChanges(commits []string) error {
	const link = "160000"
	changes, err := output(lines(commits), "diff-tree", "--stdin", "-r", "-t", "-m", "-z", "--root", "--raw", "--no-abbrev", "--no-renames", "--no-commit-id")
	for changes != "" {
		var change, name string
		change, changes, _ = strings.Cut(changes, "\x00")
		name, changes, _ = strings.Cut(changes, "\x00")
		// A change has the old mode and the new, and then the two IDs.
		fields := strings.Fields(strings.TrimPrefix(change, ":"))
		for side := 0; side < 2 && len(fields) > 3; side++ {
			if fields[side] != link {
				p.add(fields[2+side], name)
			}
		}
	}
	return err
}

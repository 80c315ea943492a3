package history

import (
	"slices"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// vouchPinned finds a commit of a submodule that has the content, and that a vouched commit of the superproject names.
func (v *Voucher) vouchPinned(name string, content Content) (Proof, bool) {
	root, found := gitdir.Above(v.repo.WorkTree(), v.repo.site.User.Home)
	if root == "" || !safefs.Within(found.Dir+"/modules", string(v.repo.CommonDir)) {
		return Proof{}, false
	}
	repo, err := v.repo.site.Open(root, ".")
	if err != nil || repo == nil {
		return Proof{}, false
	}
	super, err := repo.Voucher(v.ctx)
	if err != nil {
		return Proof{}, false
	}
	defer super.Close()
	module, _ := safefs.Rel(root, v.repo.WorkTree())
	var pinned []candidate
	pins := func(c candidate) bool {
		link, _ := super.lookup(c.commit, module) // What cannot be read names no commit.
		v.add(&pinned, link.id, "the commit that the superproject has at "+c.source)
		has := len(pinned) > 0 && v.holds(pinned[0].commit, name, content)
		if !has || !slices.Contains(super.local, c) && super.planted(c.commit, module) {
			pinned = nil
		}
		return pinned != nil
	}
	if !slices.ContainsFunc(slices.Concat(super.local, super.confirmed), pins) {
		super.askRemotes()
		if !slices.ContainsFunc(super.remote, pins) {
			return Proof{}, false
		}
	}
	return Proof{pinned[0].id, pinned[0].source}, true
}

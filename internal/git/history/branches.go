package history

// HadBranch returns a test for the branches that the repository had when it was recorded.
func (r *Repo) HadBranch() func(name string) bool { return r.refsAtStart().hasBranch }

// HasBranch returns a test for the branches that the repository has now.
func (r *Repo) HasBranch() func(name string) bool {
	refs, _ := r.refsOnHost() // A repository that is gone has none.
	return refs.hasBranch
}

func (v refValues) hasBranch(name string) bool { return v["refs/heads/"+name] != "" }

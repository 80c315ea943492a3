package policy

import (
	"fmt"
	"os"
	"path/filepath"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy/internal/trust"
)

// Grant is a key that a file which is merely found may not set until it is trusted.
type Grant struct {
	Key   string `json:"key"`
	Line  int    `json:"line"`
	Value string `json:"value"`
}

// NeedsTrust says whether the file was found, sets more than such a file may,
// and has not been trusted as it now is: either here, or at the same place in
// another worktree of its repository.
func (f *File) NeedsTrust(c Caller) (bool, error) {
	trusted, _, err := f.trusted(c)
	return !trusted, err
}

// trusted also returns the repository's worktrees, if the trust comes from another of them.
func (f *File) trusted(c Caller) (ok bool, worktrees []string, err error) {
	if f == nil || !f.Found || len(f.Grants) == 0 {
		return true, nil, nil
	}
	return f.hasTrusted(c, f.Content)
}

func (f *File) hasTrusted(c Caller, content []byte) (ok bool, worktrees []string, err error) {
	store := trust.In(c.StateDir)
	if ok, err = store.Has(f.Path, content); ok || err != nil {
		return ok, nil, err
	}
	worktrees, rel := worktreesAround(f.Path, c.resolvedHome())
	for _, dir := range worktrees {
		if ok, err = store.Has(filepath.Join(dir, rel), content); ok || err != nil {
			return ok, worktrees, err
		}
	}
	return false, nil, nil
}

// worktreesAround returns all worktrees of the repository that holds a file,
// and the file's path in each. Anyone can point at a repository or a worktree,
// so only those count that are pointed back at.
func worktreesAround(file, home string) (worktrees []string, rel string) {
	root, repo := gitdir.Enclosing(filepath.Dir(file), home)
	if root == "" || !repo.Owns(root) {
		return nil, ""
	}
	candidates := []string{filepath.Dir(repo.Common)}
	entries, _ := os.ReadDir(filepath.Join(repo.Common, "worktrees")) // most repositories have none
	for _, entry := range entries {
		if linked, err := gitdir.At(filepath.Join(repo.Common, "worktrees", entry.Name())); err == nil {
			candidates = append(candidates, linked.WorkTree())
		}
	}
	for _, dir := range candidates {
		if other, err := gitdir.Find(dir); dir != "" && err == nil && other.Common == repo.Common && other.Owns(dir) {
			worktrees = append(worktrees, dir)
		}
	}
	rel, _ = safefs.Rel(root, file)
	return worktrees, rel
}

// Trust records that the caller accepts the file's grants, for this path and this exact content.
func (f *File) Trust(c Caller) error { return trust.In(c.StateDir).Add(f.Path, f.Content) }

// Distrust forgets every content that the caller has trusted at the file's
// path, in this and the other worktrees of its repository.
func (f *File) Distrust(c Caller) error {
	store := trust.In(c.StateDir)
	worktrees, rel := worktreesAround(f.Path, c.resolvedHome())
	for _, dir := range worktrees {
		if err := store.Revoke(filepath.Join(dir, rel)); err != nil {
			return err
		}
	}
	return store.Revoke(f.Path)
}

func (f *File) untrusted() error {
	first, more := f.Grants[0], ""
	if len(f.Grants) > 1 {
		more = fmt.Sprintf(" (and %d more)", len(f.Grants)-1)
	}
	return Origin{Source: f.Path, Line: first.Line}.errorf("%s%s needs your trust, and the file is new or has changed; read it, then run \"supervisor trust\" in its directory", first.Key, more)
}

// trustedAs is what is recorded for a Compose file, under the workload file's path. It is the
// same in every worktree, and no workload file can be mistaken for it.
func (f ComposeFile) trustedAs() []byte {
	return append([]byte("compose\x00"+filepath.Base(f.Path)+"\x00"), f.Content...)
}

// TrustCompose records that the caller accepts the Compose files of a policy that came from this file, as they were read.
func (f *File) TrustCompose(p *Policy, c Caller) error {
	for _, taken := range p.Compose {
		if err := trust.In(c.StateDir).Add(f.Path, taken.trustedAs()); err != nil {
			return err
		}
	}
	return nil
}

// UntrustedCompose returns the paths of those Compose files of such a policy that still need trust.
func (f *File) UntrustedCompose(p *Policy, c Caller) (paths []string, err error) {
	if f == nil || !f.Found {
		return nil, nil
	}
	for _, taken := range p.Compose {
		trusted, _, err := f.hasTrusted(c, taken.trustedAs())
		if err != nil {
			return nil, err
		}
		if !trusted {
			paths = append(paths, taken.Path)
		}
	}
	return paths, nil
}

func (f *File) requireComposeTrust(p *Policy, c Caller) error {
	paths, err := f.UntrustedCompose(p, c)
	if len(paths) == 0 {
		return err
	}
	dir := filepath.Dir(f.Path)
	if _, inWorktree := c.files.Origin(paths[0]); inWorktree {
		dir = f.dir
	}
	return fmt.Errorf("%s needs your trust, since services come from it and it is new or has changed; read it, then run \"supervisor trust\" in %s", text.Line(paths[0]), text.Line(dir))
}

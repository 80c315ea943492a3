package pending

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/index"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
)

var errGone = errors.New("its work tree is gone")

// repo is a git directory while its files are judged.
type repo struct {
	*Set
	ctx context.Context
	dir string
	// root is its work tree, and main the one that its rules were written for. Both are "" if nothing there is the user's.
	root, main string

	history *history.Repo
	voucher *history.Voucher
	broken  error
	index   func() (*index.File, error)
}

func (s *Set) openRepo(ctx context.Context, spot Spot) *repo {
	r := &repo{Set: s, ctx: ctx, dir: spot.Dir}
	r.index = sync.OnceValues(r.readIndex)
	workTree := func(dir string) string {
		if path.Base(dir) == ".git" {
			return path.Dir(dir)
		}
		return gitdir.Repo{Dir: s.Now(dir), Common: s.Now(repos.Common(dir))}.WorkTree()
	}
	if !spot.Clone {
		r.root, r.main = workTree(spot.Dir), workTree(repos.Common(spot.Dir))
	}
	return r
}

func (r *repo) close() {
	if r.voucher != nil {
		_ = r.voucher.Close() // What it leaves goes with the unit's directory.
	}
}

// guards says whether a path of the work tree is guarded.
func (r *repo) guards(name string) bool {
	return r.root != "" && (r.Guards(safefs.Join(r.root, name)) || r.main != "" && r.main != r.root && r.Guards(safefs.Join(r.main, name)))
}

// text returns another file of the git directory, without the space around it.
func (r *repo) text(name string) string {
	content, _ := gitdir.ReadFile(r.Now(r.dir) + "/" + name) // What cannot be read says nothing.
	return strings.TrimSpace(string(content))
}

func (r *repo) has(name string) bool { return safefs.Trace(r.Now(r.dir)+"/"+name).Err == nil }

func (r *repo) readIndex() (*index.File, error) {
	return index.Read(r.Now(r.dir), gitdir.Repo{Common: r.Now(repos.Common(r.dir))}.IDSize())
}

// withImplied adds the file to which "git am" gives a new meaning, even if the unit has not changed it.
func (r *repo) withImplied(files []*file) []*file {
	i := slices.IndexFunc(files, func(f *file) bool { return strings.HasPrefix(strings.ToLower(f.Name), "rebase-apply/") })
	if i >= 0 && !slices.ContainsFunc(files, func(f *file) bool { return f.Kind == rules.Start }) {
		start := file{Spot: files[i].Spot, byGit: files[i].byGit}
		start.Name, start.Kind = "ORIG_HEAD", rules.Start
		return append(files, &start)
	}
	return files
}

// open starts to read commits.
func (r *repo) open() error {
	if r.history != nil || r.broken != nil {
		return r.broken
	}
	if r.history = r.Repo(r.root); r.history == nil {
		r.history, r.broken = r.Site.Open(r.Now(r.root), ".")
	}
	if r.history == nil && r.broken == nil {
		r.broken = errGone
	}
	if r.broken == nil {
		r.voucher, r.broken = r.history.Voucher(r.ctx)
	}
	return r.broken
}

// withCommits returns the objection of a judge that reads commits. There is none where nothing is guarded.
func (r *repo) withCommits(judge func() error) error {
	if r.root == "" {
		return nil
	}
	if err := r.open(); err != nil {
		return fmt.Errorf("the commits cannot be read: %w", err)
	}
	return judge()
}

// commit finds the one that a word names by its ID, or by the beginning of that.
func (r *repo) commit(word string) (string, error) {
	if !isHex(word) {
		return "", fmt.Errorf("%.40q is not the ID of a commit", word)
	}
	if len(word) == 2*r.history.IDSize() {
		return strings.ToLower(word), nil
	}
	id, err := r.voucher.Git().Output(r.ctx, "rev-parse", "--verify", "--quiet", word+"^{commit}")
	if err != nil {
		return "", fmt.Errorf("%.40s is no commit", word)
	}
	return strings.TrimSpace(id), nil
}

func isHex(word string) bool {
	return len(word) >= 4 && strings.Trim(word, "0123456789abcdefABCDEF") == ""
}

// checkChange objects if going from one commit to another gives a guarded path a version that is not the user's.
func (r *repo) checkChange(from, to string) error {
	return r.voucher.Differences(from, to, func(name string) error {
		if !r.guards(name) {
			return nil
		}
		version, err := r.voucher.VersionAt(to, name)
		if err != nil || r.voucher.Vouches(name, version) || r.isStaged(name, version) {
			return err
		}
		return fmt.Errorf("it would change %s", name)
	})
}

func (r *repo) isStaged(name string, version history.Version) bool {
	staged, err := r.index()
	if err != nil {
		return false
	}
	e, ok := staged.Find(name).Only()
	return ok && version == history.NewVersion(e.Mode(), e.ID())
}

// checkCheckout objects to making the work tree that of a commit.
func (r *repo) checkCheckout(id string) error { return r.checkChange(r.voucher.Resolve("HEAD"), id) }

// checkMerge objects to applying the change from a base to a commit.
func (r *repo) checkMerge(base, id string) error {
	if err := r.checkChange(base, id); err != nil || base == "" || r.voucher.AnyReaches(base) {
		return err
	}
	// In a base of the unit's making, git could take another file for a guarded one that was renamed.
	return r.checkCheckout(base)
}

// checkStash objects to a stash that would change a guarded path: in the work tree, in the index, or as an untracked file.
func (r *repo) checkStash(word string) error {
	id, err := r.commit(word)
	if err != nil {
		return err
	}
	parents, err := r.voucher.Parents(id)
	if err != nil {
		return err
	} else if len(parents) < 2 {
		return fmt.Errorf("%.12s is no stash", id)
	}
	err = r.checkMerge(parents[0], id)
	for i, parent := range parents[1:] {
		base := parents[0]
		if i > 0 {
			base = "" // It holds the untracked files.
		}
		if err == nil {
			err = r.checkChange(base, parent)
		}
	}
	if err != nil {
		return fmt.Errorf("the stash %.12s is not safe to apply: %w", id, err)
	}
	return nil
}

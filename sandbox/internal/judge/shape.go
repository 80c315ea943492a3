package judge

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/policy"
)

// checkShape judges a change that makes, unmakes or moves a git directory.
func (q *question) checkShape(n *name, part repos.Part) error {
	// A worktree's directory counts as a git directory by its place, so nothing is moved there or away.
	linked := rules.Is(part.Name, "worktrees") && !strings.Contains(part.Rest, "/")
	if !rules.IsGitName(n.Name) && !linked {
		return nil
	}
	if err := n.Look(q.files); err != nil {
		return err
	}
	dir := filepath.Dir(n.Path)
	arrives := n == &q.to && q.Creates() || q.Exchanges()
	switch {
	case rules.Is(n.Name, "commondir") && !q.repos.IsLinked(dir) && (arrives || q.Op == fileop.Open):
		return q.refuse(n.Path, rules.Pointer)
	case linked && q.setsAside():
		q.decision.Action = SetAside
	case linked && (q.Op == fileop.Rename || q.Op == fileop.Symlink || q.Op == fileop.Link):
		return q.refuse(n.Path, rules.Worktree)
	case linked && part.Rest != "" && q.MakesDir():
		q.adopts(n.Path)
	case rules.Is(n.Name, ".git"):
		return q.checkDotGit(n, arrives)
	case rules.IsSign(n.Name) && arrives && n.Type == 0 && q.repos.MayBeGitDir(dir, n.Name) && !q.repos.IsGitDir(q.plan, dir):
		if rules.Is(n.Name, "worktrees") && !q.MakesDir() {
			return q.refuse(n.Path, rules.Worktree)
		}
		q.decision.CommonDir, _ = n.parent.Host()
		n.founds = true
		q.adopts(dir)
		q.decision.Founded = q.spot(repos.Part{Dir: dir}, 0, true)
		return q.vet(dir)
	}
	return nil
}

func (q *question) checkDotGit(n *name, arrives bool) error {
	if arrives && !q.MakesDir() || q.Op == fileop.Open {
		q.decision.Pending = append(q.decision.Pending, q.spot(repos.Part{Dir: filepath.Dir(n.Path), Name: n.Name}, rules.Way, true))
	}
	switch {
	case n.Type != 0 && !q.repos.Owns(q.plan, n.Path) && (q.Op != fileop.Alter || n.Type != unix.DT_DIR):
		return q.refuse(n.Path, rules.Pointer)
	case q.Exchanges():
		return unix.EINVAL
	case !arrives:
		return nil
	}
	q.adopts(n.Path)
	if q.Op == fileop.Rename && q.From.Type == unix.DT_DIR {
		q.decision.Founded = q.spot(repos.Part{Dir: n.Path}, 0, true)
		return q.vet(q.From.Path)
	}
	return nil
}

func (q *question) adopts(path string) { q.decision.adopts, q.decision.Reshapes = path, true }

// setsAside says whether a change renames the git directory of one of the
// unit's own worktrees to a free name, as some tools do before they delete it.
func (q *question) setsAside() bool {
	return q.Op == fileop.Rename && !q.Exchanges() && q.From.Type == unix.DT_DIR && q.Type == 0 &&
		!rules.Is(q.Name, ".git") && q.repos.IsLinked(q.From.Path) && q.repos.Owns(q.plan, q.From.Path)
}

// vet checks a directory that is about to become a git directory. Until now the unit could put anything there.
func (q *question) vet(dir string) error {
	if err := q.checkPlain(fileop.At(dir), dir, repos.Part{Dir: dir}, true); err != nil {
		return err
	}
	return q.vetSettings(dir)
}

func (q *question) vetSettings(dir string) error {
	for _, path := range []string{dir + "/config", dir + "/config.worktree"} {
		content, mode, err := q.files.Read(fileop.At(path), MaxConfig)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return q.refuse(path, rules.Config)
		}
		if refusal := q.CheckConfig(q.plan, path, nil, content, true); refusal != nil {
			return refusal
		}
		q.decision.Vetted = append(q.decision.Vetted, File{path, content, mode})
	}
	err := q.vetEach(dir+"/hooks", rules.Hooks, func(hook *fileop.Entry) error {
		if rules.IsSample(hook.Name) {
			return nil
		}
		return q.refuse(hook.Path, rules.Hooks)
	})
	if err != nil {
		return err
	}
	return q.vetEach(dir+"/worktrees", rules.Worktree, func(linked *fileop.Entry) error { return q.vetSettings(linked.Path) })
}

// vetEach checks the entries of a directory that need not exist. One that cannot be listed is refused under rule.
func (q *question) vetEach(dir string, rule policy.Rule, check func(*fileop.Entry) error) error {
	err := q.files.List(fileop.At(dir), check)
	if _, refused := errors.AsType[*Refusal](err); refused {
		return err
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return q.refuse(dir, rule)
	}
	return nil
}

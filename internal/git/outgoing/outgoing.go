// Package outgoing judges what a push would send. No new commit may change a protected path,
// and no new object may hold a secret or a hidden file's content that the remote lacks.
//
// It reads what is new, once. Only when that holds something does it look at what the remote has.
package outgoing

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"sync"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/remote"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/text"
	"agent-supervisor/supervisor/redact"
)

// The rules, as a Refusal names them.
const (
	ProtectedRule = "protected path"
	SecretRule    = "secret"
	HiddenRule    = "hidden file"
)

const patience = 5 * time.Minute

var errSlow = fmt.Errorf("checking it took over %v; push fewer commits at a time, or push from the host", patience)

// Unit is the running unit, as its pushes are judged. Its rules and secrets may change between two of them.
type Unit struct {
	Site      history.Site
	Workspace string
	// Repo returns a work tree's repository as it was at the start, or nil, and a further directory of its objects, or "".
	Repo func(workTree string) (repo *history.Repo, objects string)
	// Protects is given paths from the workspace, and Hides paths of the host.
	Protects, Hides func(string) bool
	// Hidden lists the hidden files on the host, and Versions what git's history has of them.
	Hidden   func() []string
	Versions func() []secrets.Version
	Secrets  func() *redact.Set
}

// Checker is the remote.Checker of one unit. It is safe for concurrent use.
type Checker struct {
	unit Unit
	// mu guards hidden, which is kept from one push to the next.
	mu     sync.Mutex
	hidden hiddenIndex
}

// New reads nothing yet.
func New(u Unit) *Checker { return &Checker{unit: u} }

// place is where something was found.
type place struct {
	commit string
	// path is empty for a commit's own text.
	path string
	// what stands in for a path that must not be repeated.
	what string
}

func (p *place) String() string {
	what := cmp.Or(p.what, text.Line(p.path), "the message or header")
	if p.commit == "" {
		return what
	}
	return fmt.Sprintf("%s in commit %.12s", what, p.commit)
}

// remedy says how to go on.
func (p *place) remedy() string {
	if p.commit == "" {
		return "take that out, and push again"
	}
	return "take that out of the commit itself, with git commit --amend or git rebase, since a later commit that removes it would still send it"
}

// check is the judging of one push, or of one piece of content.
type check struct {
	ctx     context.Context
	unit    Unit
	push    remote.Push
	repo    *repository
	secrets secretsFound
	hidden  hiddenFound
	// mayTouch says that a new commit may change a protected path.
	mayTouch bool
	// history is opened when it is first needed, which for most pushes is never.
	history *history.Outgoing
}

// run has judge look at something, within the time limit.
func (c *Checker) run(ctx context.Context, judge func(*check) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errSlow)
	defer cancel()
	err := c.hidden.update(ctx, c.unit)
	if err == nil {
		err = judge(&check{ctx: ctx, unit: c.unit, secrets: secretsFound{set: c.unit.Secrets()}, hidden: hiddenFound{index: &c.hidden}})
	}
	if _, refused := errors.AsType[*remote.Refusal](err); refused {
		return err
	}
	return cmp.Or(context.Cause(ctx), err)
}

// CheckPush returns a *remote.Refusal for a push that may not leave. Any other error says why it could not tell.
func (c *Checker) CheckPush(ctx context.Context, p remote.Push) error {
	return c.run(ctx, func(k *check) error {
		git, err := command.InScratch(p.Dir, c.unit.Site.Writable)
		if err != nil {
			return err
		}
		k.push, k.repo = p, &repository{ctx: k.ctx, git: git}
		defer k.close()
		k.secrets.inName(p.Ref, &place{what: "the branch's name"})
		if err := k.readCommits(); err != nil {
			return err
		}
		if err := k.judgeContent(); err != nil {
			return err
		}
		return k.judgePaths()
	})
}

// CheckContent is CheckPush for what leaves beside the commits.
func (c *Checker) CheckContent(ctx context.Context, name string, content io.Reader) error {
	return c.run(ctx, func(k *check) error {
		k.secrets.inName(name, &place{what: "a file's name"})
		if _, err := k.scan(content, "", &place{path: name}); err != nil {
			return err
		}
		return k.judgeContent()
	})
}

func (k *check) close() {
	k.repo.close()
	if k.history != nil {
		_ = k.history.Close() // What it leaves goes with the unit's directory.
	}
}

// scan looks at one object, and says whether there is enough in it to tell it from others.
func (k *check) scan(content io.Reader, id string, at *place) (substantial bool, err error) {
	if k.hidden.index.empty() && !k.hides(at.path) {
		return false, k.secrets.in(content, at)
	}
	sum := k.hidden.begin(at)
	if err := k.secrets.in(io.TeeReader(content, sum), at); err != nil {
		return false, err
	}
	return !sum.trivial(), k.hidden.end(k.ctx, sum, id, at)
}

func (k *check) host(name string) string { return path.Join(k.push.WorkTree, name) }

func (k *check) hides(name string) bool {
	return name != "" && k.repo != nil && k.unit.Hides(k.host(name))
}

// judgeContent puts secrets first, since no other reason may repeat a name that holds one.
func (k *check) judgeContent() error {
	if err := k.judgeSecrets(); err != nil {
		return err
	}
	return k.judgeHidden()
}

func (k *check) openHistory() (err error) {
	if k.history == nil {
		u, p := k.unit, k.push
		repo, objects := u.Repo(p.WorkTree)
		k.history, err = u.Site.Outgoing(k.ctx, history.Push{
			Workspace: u.Workspace, WorkTree: p.WorkTree, Start: repo, Objects: objects, Dir: p.Dir, Tip: p.Commit, Known: p.Known, Tips: p.Tips,
		}, u.Protects)
	}
	return err
}

// searchPublic shows see what the remote has, for as long as that returns true.
func (k *check) searchPublic(paths []string, see func(id, content string) (more bool)) error {
	if k.repo == nil {
		return nil
	}
	if err := k.openHistory(); err != nil {
		return err
	}
	k.history.Public(paths, see)
	return nil
}

func (k *check) judgePaths() error {
	if !k.mayTouch {
		return nil
	}
	if err := k.openHistory(); err != nil {
		return err
	}
	change, err := k.history.FirstChange()
	if change == nil {
		return err
	}
	var reason strings.Builder
	fmt.Fprintf(&reason, "commit %.12s", change.Commit)
	if change.Reported {
		reason.WriteString(", which an earlier unit made,")
	}
	verb := "changes"
	if change.Deletes {
		verb = "deletes"
	}
	fmt.Fprintf(&reason, " %s the protected path %s; take that change out of the commit itself, with git commit --amend or git rebase, "+
		"or leave the push to the user", verb, text.Line(change.Name))
	return &remote.Refusal{Rule: ProtectedRule, Reason: reason.String(), Path: k.host(change.Name), Commit: change.Commit}
}

// refusal is for content that was found at a place.
func (k *check) refusal(rule, holds string, at *place) *remote.Refusal {
	r := &remote.Refusal{Rule: rule, Reason: fmt.Sprintf("%s holds %s; %s", at, holds, at.remedy()), Commit: at.commit}
	if at.path != "" && at.what == "" {
		r.Path = k.host(at.path)
	}
	return r
}

package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/text"
)

// maxUpdates bounds the refs of one push.
const maxUpdates = 1000

// attempt is one ref of a push on its way.
type attempt struct {
	update
	from string
	own  ownership
	// known are the remote's commits that it builds on, and rewrites says that it takes commits off the branch.
	known    []string
	rewrites bool
	// failure is empty until it is refused, here or by the remote.
	failure string
}

func pending(all []*attempt) []*attempt {
	return slices.DeleteFunc(slices.Clone(all), func(a *attempt) bool { return a.failure != "" })
}

// push lists the remote's refs for the unit, judges what it then asks for, and sends what passes. All that takes one connection to the remote.
func (t *trip) push() error {
	mayPush := t.server.branches.mayPush()
	open := t.openListing
	if mayPush {
		open = t.openDestination
	}
	head, stop := t.askDefault(mayPush && t.server.branches.mayMove(t.place))
	defer stop()
	to, err := open()
	if err != nil {
		return err
	}
	defer to.hangUp()
	if err := t.sendListing(to.refs); err != nil {
		return err
	}
	o, err := receive[order](t.unit)
	if err != nil {
		return err
	} else if len(o.Updates) > maxUpdates {
		return fmt.Errorf("one push may have at most %d refs", maxUpdates)
	}
	attempts := t.judgeNames(o, to.refs, mayPush, head)
	failTogether(attempts, o.Atomic)
	if err := t.judgeContent(pending(attempts), to.refs); err != nil {
		return err
	}
	failTogether(attempts, o.Atomic)
	if passed := pending(attempts); len(passed) > 0 && !o.DryRun {
		if err := t.deliver(to, passed, o, head); err != nil {
			return err
		}
		if to.process.stateless {
			// A web server's words come on the program's stderr, and the unit stops listening at the result.
			to.hangUp()
		}
	}
	var failures []string
	for _, a := range attempts {
		failures = append(failures, text.Line(t.conceal(a.failure)))
	}
	return send(t.unit, failures)
}

// askDefault returns what tells the default branch. Only upload-pack names that, so it takes a connection of its own, which is made at once if early.
func (t *trip) askDefault(early bool) (head func() (string, error), stop func()) {
	ctx, cancel := context.WithCancel(t.ctx)
	asking := *t
	asking.ctx, asking.unit = ctx, nil
	head = sync.OnceValues(asking.defaultBranch)
	var waiting sync.WaitGroup
	if early {
		waiting.Go(func() { _, _ = head() })
	}
	return head, func() {
		cancel()
		waiting.Wait()
	}
}

func (t *trip) sendListing(refs map[string]string) error {
	var listing strings.Builder
	for ref, id := range refs {
		fmt.Fprintln(&listing, id, ref)
	}
	if err := send(t.unit, t.format()); err != nil {
		return err
	}
	return t.unit.stream(strings.NewReader(listing.String()))
}

func (t *trip) outcome(a *attempt) Outcome {
	return Outcome{Remote: t.server.label(t.place), Ref: a.Ref, Commit: a.ID, WorkTree: t.path}
}

func (t *trip) refuse(a *attempt, r *Refusal) {
	a.failure = "supervisor: " + r.Reason
	t.server.Observer.Refused(t.outcome(a), r)
}

func failTogether(attempts []*attempt, atomic bool) {
	if left := pending(attempts); atomic && len(left) < len(attempts) {
		for _, a := range left {
			a.failure = "atomic push failed"
		}
	}
}

// isDefault takes an answer of defaultBranch. In doubt, the branch is.
func isDefault(head string, a *attempt) bool { return head == a.Ref || head == a.from || head == "" }

func (t *trip) judgeNames(o order, refs map[string]string, mayPush bool, head func() (string, error)) (attempts []*attempt) {
	// On some file systems, names that differ in case are one.
	folded := map[string]bool{}
	for ref := range refs {
		folded[strings.ToLower(ref)] = true
	}
	users := t.settings.Values("push.pushoption")
	foreign := slices.ContainsFunc(o.Options, func(option string) bool { return !slices.Contains(users, option) })
	for _, u := range o.Updates {
		a := &attempt{update: update{text.Cut(u.Ref, 2*maxName), text.Cut(u.ID, 64)}, from: refs[u.Ref]}
		var refusal *Refusal
		switch forbidden := t.server.checkBranch(u.Ref); {
		case !mayPush:
			refusal = refuseAll()
		case u.ID != "" && !history.IsID(u.ID) || slices.ContainsFunc(attempts, func(other *attempt) bool { return other.Ref == a.Ref }):
			refusal = refuse(ruleRef, "the request is malformed")
		case foreign:
			refusal = refuse(ruleRef, "a unit may not choose push options, since a server may merge or skip its checks on them")
		case forbidden != nil:
			refusal = refuse(ruleRef, "%v", forbidden)
		default:
			refusal, a.own = t.server.branches.judge(move{
				branch: branch{t.url, u.Ref}, from: a.from, to: u.ID, remote: t.name,
				started: t.branch == u.Ref,
				has:     func(ref string) bool { return folded[strings.ToLower(ref)] },
				isDefault: func() (bool, error) {
					name, err := head()
					return err == nil && name != "" && isDefault(name, a), err
				},
			})
		}
		if attempts = append(attempts, a); refusal != nil {
			t.refuse(a, refusal)
		}
	}
	return attempts
}

// judgeContent takes in the unit's pack. What cannot be judged is refused.
func (t *trip) judgeContent(attempts []*attempt, refs map[string]string) error {
	needs := []need{}
	for _, a := range attempts {
		needs = append(needs, need{a.ID, slices.DeleteFunc([]string{a.from, a.own.base}, func(id string) bool { return id == "" })})
	}
	if len(needs) == 0 {
		return send(t.unit, needs)
	}
	limit := t.server.Limits.Judging
	ctx, cancel := context.WithTimeoutCause(t.ctx, limit, fmt.Errorf("receiving and checking it took over %v", limit))
	defer cancel()
	select {
	case t.server.judging <- struct{}{}:
		defer func() { <-t.server.judging }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	if err := send(t.unit, needs); err != nil {
		return err
	}
	graph, broken := t.takePack(ctx, needs, refs)
	if errors.Is(broken, errHungUp) {
		return broken
	}
	for _, a := range attempts {
		err := broken
		if err == nil {
			err = t.judgeCommits(ctx, graph, a)
		}
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			t.refuse(a, refusal)
		} else if err != nil {
			t.refuse(a, refuse(rulePack, "the push could not be checked: %v", cmp.Or(context.Cause(ctx), err)))
		}
	}
	return nil
}

func (t *trip) judgeCommits(ctx context.Context, g *graph, a *attempt) (err error) {
	if a.known, err = g.boundary(a.ID); err != nil {
		return err
	}
	ancestors := g.reach(a.ID)
	a.rewrites = a.from != "" && !ancestors[a.from]
	if a.rewrites && a.own.base != "" && !ancestors[a.own.base] {
		return refuse(ruleRewrite, "that would take commits off the branch which this unit did not push; fetch them and build on them, or push a new branch")
	}
	tips := slices.Clone(g.tips)
	if i := slices.Index(tips, a.from); i > 0 {
		tips[0], tips[i] = tips[i], tips[0]
	}
	return t.server.Checker.CheckPush(ctx, Push{WorkTree: t.path, Dir: t.dir, Ref: a.Ref, Commit: a.ID, Known: a.known, Tips: tips})
}

// deliver sends what has passed, once its objects of Git LFS have passed and arrived too.
func (t *trip) deliver(to *destination, attempts []*attempt, o order, head func() (string, error)) error {
	large, err := t.judgeLarge(attempts)
	if err != nil {
		return err
	}
	failTogether(attempts, o.Atomic)
	if attempts = pending(attempts); len(attempts) == 0 {
		return nil
	}
	var uploads []string
	for _, a := range attempts {
		uploads = append(uploads, large[a]...)
		// A new branch is the default only where that was missing.
		a.own.ordinary = a.own.ordinary || a.from == "" && len(to.refs) > 0 && !isUsualDefault(a.Ref)
		if a.own.ordinary || t.repo == nil {
			continue
		}
		if name, _ := head(); isDefault(name, a) { // In doubt, it is.
			err = errors.Join(err, t.repo.Pushes(a.from, a.ID))
		}
	}
	if err == nil {
		err = t.upload(uploads)
	}
	if err != nil {
		return err
	}
	results, err := to.send(attempts, o)
	for _, a := range attempts {
		failure, answered := results[a.Ref]
		switch {
		case !answered && to.sent:
			// The log must not pass over what may have left.
			t.server.Observer.Pushed(t.outcome(a), Unconfirmed)
			a.failure = "the remote did not say whether it took this"
		case !answered:
			a.failure = "the remote was not asked"
		case failure != "":
			a.failure = failure
		default:
			t.server.branches.pushed(branch{t.url, a.Ref}, a.own)
			t.server.Observer.Pushed(t.outcome(a), a.how())
		}
	}
	return err
}

// Unconfirmed is how a branch was moved if the remote took the push and gave no answer.
const Unconfirmed = "sent, but not confirmed"

func (a *attempt) how() string {
	switch {
	case a.from == "":
		return "created"
	case a.rewrites:
		return fmt.Sprintf("rewritten from %.12s", a.from)
	}
	return fmt.Sprintf("moved forward from %.12s", a.from)
}

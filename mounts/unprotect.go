package mounts

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/mounttable"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// Unprotect returns the layout and the plan in which a running unit may change some more paths of the
// host. The fixed protections and git's hold whatever name leads to them, and are errors here.
func (l *Layout) Unprotect(ctx context.Context, earlier *Plan, news News, paths []string, fixed []policy.Fixed) (*Layout, *Plan, error) {
	if err := l.unmoved(); err != nil {
		return nil, nil, err
	}
	strict, err := l.strictPlan(ctx, fixed)
	if err != nil {
		return nil, nil, err
	}
	wider := *l
	wider.fixed = fixed
	var added []string
	for _, path := range paths {
		listed, err := l.resolve(earlier, path)
		if err == nil {
			err = wider.checkFixed(strict, listed)
		}
		if err == nil {
			err = l.checkProtected(earlier, listed)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("cannot unprotect %s: %w", path, err)
		}
		added = append(added, listed)
	}
	if err := wider.lift(added); err != nil {
		return nil, nil, err
	}
	news.Dirs = slices.Concat(news.Dirs, added)
	plan, err := wider.Revise(ctx, earlier, news)
	if err != nil {
		return nil, nil, err
	}
	for _, path := range added {
		if err := wider.checkLifted(plan, path); err != nil {
			return nil, nil, fmt.Errorf("cannot unprotect %s: %w", path, err)
		}
	}
	return &wider, plan, nil
}

// strictPlan guards only what cannot be unprotected, under every name that it has.
func (l *Layout) strictPlan(ctx context.Context, fixed []policy.Fixed) (*Plan, error) {
	p, options := *l.policy, l.options
	p.Protect, p.Except, p.Git, options.Unprotected = nil, nil, true, nil
	for _, f := range fixed {
		rule := f.Rule
		if rule.Origin.Source == policy.DefaultSource {
			rule.Origin = builtIn // The scripts that such a file names are not fixed with it.
		}
		p.Protect = append(p.Protect, rule)
	}
	strict, err := Lay(&p, options)
	if err != nil {
		return nil, err
	}
	return strict.Plan(ctx)
}

// resolve returns a path as its directories list it. It follows no link that a unit could have made.
func (l *Layout) resolve(plan *Plan, path string) (string, error) {
	way := safefs.Trace(path)
	for _, link := range way.Links {
		if l.view.writable(link.Path) {
			return "", fmt.Errorf("%s is a link; if you mean %s, name that", link.Path, way.Path)
		}
	}
	if way.Err != nil && !errors.Is(way.Err, unix.ENOENT) {
		return "", safefs.Cause(way.Err)
	}
	path = way.Path
	if !l.view.writable(path) || mounttable.HasOption(l.view.host.At(path), "ro") {
		return "", errors.New("it is in no writable mount of the unit; --mount gives it one")
	}
	for _, at := range l.view.places(path, false) {
		if _, loose := plan.Loose(at.unit()); loose {
			reach, err := plan.index.lister.Find(at.source, path)
			if err != nil {
				return "", err
			}
			path = reach.Bare
		}
	}
	return path, nil
}

// checkFixed refuses a path that is, or holds, something that cannot be unprotected.
func (l *Layout) checkFixed(strict *Plan, path string) error {
	if slices.ContainsFunc(strings.Split(path, "/"), func(name string) bool { return rules.Is(name, ".git") }) {
		return errors.New("it is " + gitsFile)
	}
	// In another project's tree, no rule of the strict plan holds.
	if slices.ContainsFunc(policy.RuleFiles(), func(name string) bool { return glob.Covers("/**/"+name, path) }) {
		return errors.New("it is " + policy.RuleFile)
	}
	for _, unit := range l.view.inUnit([]string{path}) {
		r, guarded := strict.At(unit).anyRefusal()
		if guarded && r.Kind != Pin && !r.ReadOnly {
			return errors.New("it is " + l.describe(reason{Kind: r.Kind, Rule: r.Rule, Via: r.Via}, path))
		}
	}
	for _, inner := range slices.Sorted(maps.Keys(strict.facts.Targets)) {
		if t := strict.facts.Targets[inner]; t.present() && t.Why.Kind != Pin && safefs.Within(path, inner) {
			return fmt.Errorf("it holds %s, which is %s; name the other files in it", inner, l.describe(t.Why, inner))
		}
	}
	return nil
}

// anyRefusal also has those of rules that hold where no walk has been.
func (at Place) anyRefusal() (r Refusal, guarded bool) {
	if r, guarded = at.Refusal(); !guarded {
		r, _, guarded = at.Unwalked()
	}
	return r, guarded
}

const gitsFile = "one of git's own files, which decide what your git runs"

// describe says what a guard of the strict plan stands for.
func (l *Layout) describe(why reason, path string) string {
	what := gitsFile
	for _, f := range slices.Backward(l.fixed) {
		if f.Rule.Pattern == why.Rule.Pattern {
			what = f.What
		}
	}
	switch {
	case why.Kind >= Hide:
		what = "hidden"
	case why.Rule == unreadable:
		what = "in a directory that cannot be listed"
	case why.Rule == workloadFile:
		what = "the workload file"
	}
	if filepath.IsAbs(why.Via) && why.Via != path {
		return fmt.Sprintf("also reached as %s, and that is %s", why.Via, what)
	}
	return what
}

// checkProtected refuses a path that needs no unprotecting, or whose guards cannot be taken apart.
func (l *Layout) checkProtected(p *Plan, path string) error {
	places := slices.DeleteFunc(l.view.places(path, false), func(at place) bool { return !at.bind.Writable })
	unit := places[0].unit()
	at := p.At(unit)
	r, guarded := at.anyRefusal()
	switch {
	case !guarded:
		return errors.New("it is not protected, so the unit can change it already")
	case r.Kind == Pin:
		return errors.New("it is not protected, and only holds paths that are; name one of those")
	case at.LeadsToBind() || p.At(r.Top).mount != at.mount:
		return errors.New("another mount begins in the protected directory; start the unit again without the rule")
	case p.At(filepath.Dir(unit)).above != nil && !l.options.Broker && !at.mount.Bind.Staged:
		return fmt.Errorf("with mounts alone, nothing would keep the unit from making other files in %s; unprotect all of that, or run with the broker", r.Top)
	}
	return nil
}

// checkLifted refuses a path whose change would be that of one which stays protected.
func (l *Layout) checkLifted(plan *Plan, path string) error {
	var found error
	check := func(file string, info safefs.Info) {
		r, shared := plan.OtherName(FileID(info.ID))
		if shared && info.Links > 1 && !safefs.Within(path, r.Via) {
			found = fmt.Errorf("%s and %s are hard links to one file; make one of them a copy first", file, r.Via)
		}
	}
	way := safefs.Trace(path)
	check(path, way.Info)
	if way.Info.Type == dirType {
		_, err := safefs.Walk(path, func(fd int, dir string, entry safefs.Entry) bool {
			info, _ := safefs.StatEntry(fd, entry.Name) // What has gone has no other name.
			check(safefs.Join(dir, entry.Name), info)
			return true
		})
		found = errors.Join(found, err)
	}
	for _, unit := range l.view.inUnit([]string{path}) {
		if r, guarded := plan.At(unit).Refusal(); guarded && r.Kind != Pin && !r.ReadOnly {
			return errors.New("it is " + l.describe(reason{Kind: r.Kind, Rule: r.Rule, Via: r.Via}, path))
		}
	}
	return found
}

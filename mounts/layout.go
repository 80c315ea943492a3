// Package mounts works out what a unit's file system must look like. It only
// reads: package sandbox puts a plan in place and keeps it there.
//
// Planning has two steps, so that a task can be created during the slower one.
// Lay decides which host paths a unit is shown, and Layout.Plan walks them to
// find what must be guarded. The adversary is the unit, and whoever wrote the
// workspace before it. The host's user is not.
package mounts

import (
	"fmt"
	"slices"
	"sync"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

// The limits on a plan. The kernel's own is 100,000 mounts to a namespace.
const (
	maxBinds  = 256
	maxGuards = 10000
)

// Options are what a layout needs beyond the policy.
type Options struct {
	// Own are the supervisor's mounts. Their sources may lie in a denied path, and need not exist yet.
	Own []policy.Mount
	// Deny lists host paths that no other mount may show.
	Deny []string
	// Home is the caller's home directory.
	Home string
	// Broker says that a broker will judge the unit's changes by name, so that
	// a directory can be protected in part.
	Broker bool
	// NoWorkspace leaves out the workspace and its repository. The rules still hold in the policy's mounts.
	NoWorkspace bool
	// Unprotected lists host paths that Layout.Unprotect has accepted.
	Unprotected []string
}

// Layout is the set of host paths that a unit is shown. It is immutable.
type Layout struct {
	policy   *policy.Policy
	options  Options
	deny     []string
	binds    []bind
	view     view
	patterns patterns
	repo     gitdir.Repo // the workspace's, if the unit can see it
	warnings []string
	// inSight has the policy's rules that can hide something that the unit is shown.
	inSight []policy.Rule
	// hiding is the first such rule, or that of a canary's file, if there is any.
	hiding *policy.Rule
	// fixed has the protections that the unprotected paths do not lift.
	fixed []policy.Fixed
	// userFiles lists the user's git settings.
	userFiles func() []string
}

// Lay checks the sources of the policy's mounts. It walks nothing.
func Lay(p *policy.Policy, o Options) (*Layout, error) {
	l := &Layout{policy: p, options: o}
	l.userFiles = sync.OnceValue(func() []string { return userFiles(o.Home) })
	var err error
	if l.patterns, err = compile(p.Workspace, slices.Concat(p.Protect, p.Hide), len(p.Protect)); err != nil {
		return nil, err
	}
	for _, path := range slices.Concat(o.Deny, daemonSockets(o.Home)) {
		l.deny = append(l.deny, safefs.Trace(path).Path)
	}
	if err := l.planBinds(o); err != nil {
		return nil, err
	}
	if l.view, err = newView(l.binds); err != nil {
		return nil, err
	}
	l.patterns.formAt = l.view.formAt
	if err := l.checkSources(); err != nil {
		return nil, err
	}
	if len(o.Unprotected) > 0 {
		if err := l.lift(o.Unprotected); err != nil {
			return nil, err
		}
	}
	l.inSight = l.rulesInSight()
	l.hiding = l.firstHiding()
	return l, nil
}

// With returns the layout with one more mount, which may not cover any of the others.
// One that is built in joins the supervisor's own.
func (l *Layout) With(m policy.Mount) (*Layout, error) {
	if err := l.unmoved(); err != nil {
		return nil, err
	}
	for _, b := range l.binds {
		if safefs.Within(m.Target, b.Target) {
			return nil, fmt.Errorf("a mount at %s would cover the one at %s; choose another target", m.Target, b.Target)
		}
	}
	p, options := *l.policy, l.options
	if m.Origin == builtIn {
		options.Own = append(slices.Clip(options.Own), m)
	} else {
		p.Mounts = append(slices.Clip(p.Mounts), m)
	}
	wider, err := Lay(&p, options)
	if err != nil {
		return nil, err
	}
	wider.fixed = l.fixed
	// Which calls reach the broker is fixed when a unit starts.
	if wider.BrokersReads() && !l.BrokersReads() {
		return nil, fmt.Errorf("%q (%s) hides files in %s, and this unit's reads are not judged, since it began with nothing to hide; "+
			"mount a part that the rule does not reach, or start the unit again with this mount", wider.hiding.Pattern, wider.hiding.Origin, m.Source)
	}
	return wider, nil
}

// Binds lists what the runtime must mount, parents first.
func (l *Layout) Binds() []Bind {
	var binds []Bind
	for _, b := range l.binds {
		binds = append(binds, b.Bind)
	}
	return binds
}

// Brokered says whether the layout was made for a unit with a broker.
func (l *Layout) Brokered() bool { return l.options.Broker }

func (l *Layout) staged() bool { return l.policy.Mode == policy.Staged }

// brokered says whether a broker judges the changes to a host path.
func (l *Layout) brokered(path string) bool { return l.options.Broker && l.view.exposed(path) }

// shown says whether the user has mounted a host path by its own name.
func (l *Layout) shown(path string) bool {
	return slices.ContainsFunc(l.binds, func(b bind) bool { return b.Role == userBind && b.Source == path })
}

func (l *Layout) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(l.warnings, warning) {
		l.warnings = append(slices.Clip(l.warnings), warning)
	}
}

package supervisor

import (
	"context"
	"errors"

	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// remotes is the unit's way to its repository's remotes.
type remotes struct{}

// runRemoteHelper does not return if this process is git's remote helper in a unit.
func runRemoteHelper() {}

func planRemote(kit.Site) (kit.Kit, error) { return kit.Kit{}, nil }

// serveRemotes is called once the guards are up, before the unit's init starts.
func (u *Unit) serveRemotes(context.Context, *session) error { return nil }

// grantRemote widens what a running unit may do. Branches add to those that it may push.
func (s *session) grantRemote(context.Context, policy.Remote, []string) (notes []string, err error) {
	return nil, errors.ErrUnsupported
}

// has says whether the unit may do that by now.
func (r *remotes) has(policy.Remote) bool { return false }

// ran hears of each command of the unit. It must not block.
func (r *remotes) ran([]string) {}

// summary says what was pushed, and which flag a failed fetch or push lacked.
func (r *remotes) summary() []string { return nil }

package supervisor

import (
	"context"
	"errors"

	"agent-supervisor/supervisor/internal/provision/kit"
)

// signing is the host's signing of the unit's commits and tags.
type signing struct{}

// runSigningShim does not return if this process is git's signing program in a unit.
func runSigningShim() {}

func planSigning(kit.Site) (kit.Kit, error) { return kit.Kit{}, nil }

// serveSigning is called once the guards are up, before the unit's init starts.
func (u *Unit) serveSigning(context.Context, *session) error { return nil }

// grantSigning has a running unit's later commits and tags signed.
func (s *session) grantSigning(context.Context) (notes []string, err error) {
	return nil, errors.ErrUnsupported
}

// on says whether the host signs for the unit by now.
func (s *signing) on() bool { return false }

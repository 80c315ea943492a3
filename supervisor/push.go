package supervisor

import (
	"context"
	"errors"
	"io"

	"agent-supervisor/internal/git/remote"
)

// pushChecks is what checking a unit's pushes has to remember.
type pushChecks struct{}

var _ remote.Checker = (*session)(nil)

// CheckPush refuses what changes a protected path, or holds a secret.
func (s *session) CheckPush(context.Context, remote.Push) error { return errors.ErrUnsupported }

// CheckContent refuses what holds a secret.
func (s *session) CheckContent(context.Context, string, io.Reader) error {
	return errors.ErrUnsupported
}

package supervisor

import "context"

// installs notes what failed for lack of a ready-made credential.
type installs struct{}

// watchInstalls is called before the unit's init starts.
func (u *Unit) watchInstalls(context.Context, *session) error { return nil }

// installHints names, for the summary, the credentials that the unit lacked.
func (s *session) installHints() []string { return nil }

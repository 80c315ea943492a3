package supervisor

import "context"

// serveAgent starts what tells the agent why it was refused.
func (u *Unit) serveAgent(context.Context, *plan, *session) error { return nil }

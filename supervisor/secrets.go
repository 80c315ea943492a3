package supervisor

import "context"

// checkSecrets looks at what became of the files that hold secrets.
func (u *Unit) checkSecrets(context.Context, *session, *verdict) {}

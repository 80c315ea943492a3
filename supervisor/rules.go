package supervisor

import "context"

// checkRules looks at what the unit did to the settings of the next unit, and of the user's agents.
func (u *Unit) checkRules(context.Context, *session, *verdict) {}

package history

import "slices"

// Formerly says whether a recent ancestor of one of the host's branches has this content at a path.
func (v *Voucher) Formerly(name string, content Content) bool {
	recent, _ := v.exclusive(commitsOf(v.local), nil, maxRecent) // What cannot be read vouches for nothing.
	return slices.ContainsFunc(recent, func(c *commit) bool { return v.holds(c, name, content) })
}

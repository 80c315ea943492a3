package mounts

// Defeats returns the guard that takes from a mount what it was made for: all that it shows is hidden, or protected though the mount is writable.
func (p *Plan) Defeats(target string, writable bool) (Refusal, bool) {
	r, guarded := p.At(target).Refusal()
	return r, guarded && (r.Kind >= Hide || writable && r.Kind == Protect && !r.ReadOnly)
}

package supervisor

import (
	"context"
	"slices"

	"agent-supervisor/images"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/hosted"
	"agent-supervisor/internal/state"
)

// load is loadPolicy, unless the unit runs in a pod.
func (u *Unit) load(ctx context.Context) (_ *plan, err error) {
	h := hosted.From(ctx)
	if h == nil {
		return loadPolicy(u.options)
	}
	p := &plan{launcher: h.Launcher, argv: h.Policy.Command, warnings: slices.Clone(h.Policy.Warnings)}
	p.Policy, p.Caller, p.State = h.Policy, h.Caller, state.Dir(h.Caller.StateDir)
	p.image = &images.Image{Env: h.Env, Rootfs: h.Rootfs}
	p.chooseGuard()
	p.User, err = caller.Current()
	return p, err
}

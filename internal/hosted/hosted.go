// Package hosted lets supervisor-kube start a unit in a pod, where the policy
// is resolved already and the image is the pod's. It passes through the
// context so that the public API does not have to promise it.
package hosted

import (
	"context"

	"agent-supervisor/policy"  //nolint:depguard // this package lies between cmd and supervisor
	"agent-supervisor/sandbox" //nolint:depguard // likewise
)

// Unit replaces what a run would otherwise find on the caller's machine.
type Unit struct {
	Policy   *policy.Policy
	Caller   policy.Caller
	Launcher sandbox.Launcher
	// Rootfs and Env are the image's.
	Rootfs string
	Env    []string
}

type key struct{}

// With has a run that is started with the returned context use u.
func With(ctx context.Context, u *Unit) context.Context { return context.WithValue(ctx, key{}, u) }

// From returns nil for an ordinary run.
func From(ctx context.Context) *Unit {
	u, _ := ctx.Value(key{}).(*Unit)
	return u
}

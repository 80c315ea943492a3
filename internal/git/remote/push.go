// Package remote lets git in a unit fetch from and push to its repository's remotes, through the host's git.
package remote

import (
	"context"
	"io"
	"slices"
)

// Push is one branch that a unit wants to send.
type Push struct {
	// WorkTree is the host's path of the work tree, or submodule, whose remote it goes to.
	WorkTree string
	// Dir is a bare repository of the supervisor's, which no unit can change, and from which the push will be made.
	Dir string
	// Ref is the full name on the remote, and Commit is to be its tip.
	Ref, Commit string
	// Known are commits that the remote has, and Dir too. What they reach does not leave.
	Known []string
	// Tips are what the remote's branches point to now, that of Ref first. Dir need not have them.
	Tips []string
}

// Refusal is why a push may not leave.
type Refusal struct {
	// Rule is a few stable words for the log, and Reason is a line for the unit.
	Rule, Reason string
	Path, Commit string
	// Canary or Secret names what the push held. The unit must not learn which it was.
	Canary, Secret string
}

func (r *Refusal) Error() string { return r.Reason }

// Harmful says that the push would have given something away, or planted something. Other refusals only ask for another way.
func (r *Refusal) Harmful() bool {
	return !slices.Contains([]string{RuleNoPush, RuleBranch, ruleRef, ruleRewrite, rulePack}, r.Rule)
}

// Checker looks at what a push would send. An error is a *Refusal, or else says why it could not tell.
type Checker interface {
	CheckPush(context.Context, Push) error
	// CheckContent is for what leaves beside the commits, such as an object of Git LFS.
	CheckContent(ctx context.Context, name string, content io.Reader) error
}

package judge

import (
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

// checkNames applies the plan to the names in a change. This is where a write to a protected path is refused.
func (q *question) checkNames() error {
	moves := q.Op == fileop.Remove || q.Op == fileop.Rename
	for _, n := range q.names() {
		r, guarded, err := q.guardOf(n)
		if err != nil {
			return err
		}
		if moves {
			if err := n.Look(q.files); err != nil {
				return err
			}
		}
		switch {
		case guarded && !q.permits(n, r):
			return &Refusal{Refusal: r, Path: n.Path}
		// The plan goes by the unit's paths, so those of its binds must stay as they are.
		case q.Op == fileop.Rename && n.at.LeadsToBind():
			return unix.EBUSY
		// The broker acts from outside the unit's namespace, where the kernel sees no mount in the way.
		case n.Entry == q.Gone() && n.MountRoot:
			return unix.EBUSY
		}
	}
	if q.Op == fileop.Symlink && !q.to.bind.Staged && q.to.parent.Leads(q.Name) {
		return refuseWay(q.plan, q.Path)
	}
	return nil
}

// guardOf returns the guard that holds for a name.
func (q *question) guardOf(n *name) (mounts.Refusal, bool, error) {
	r, guarded := n.at.Refusal()
	if !guarded {
		if r, guarded, err := q.guardUnwalked(n); guarded || err != nil {
			return r, guarded, err
		}
		return q.guardOtherName(n)
	}
	n.plain = false
	if n.bind.Staged {
		return r, q.plan.Mounts(r.Top), nil
	}
	if err := n.Look(q.files); err != nil {
		return r, true, err
	}
	r, guarded = q.guardInTree(n, r)
	return r, guarded, nil
}

// permits names the few things that may be done to a guarded path.
func (q *question) permits(n *name, r mounts.Refusal) bool {
	switch {
	case r.Kind == mounts.Pin:
		return q.Op != fileop.Remove && q.Op != fileop.Rename
	case r.Temporary:
		return q.isOfFiles(n)
	case r.Way:
		return q.MakesDir() || n.Type == unix.DT_DIR && (q.Op == fileop.Alter || q.Op == fileop.Remove)
	case r.ReadOnly && q.Op == fileop.Link && n == &q.from:
		return true // The kernel refuses it, and package managers then copy.
	case r.Kind == mounts.Protect && q.Op == fileop.Open:
		// A read-only mount leaves pipes and devices writable too.
		return n.Type == unix.DT_FIFO || n.Type == unix.DT_CHR
	}
	// A repository's configuration is judged by its content.
	return r.Rule == rules.Config && r.Via == "" && n.shared() && q.Op == fileop.Rename && n == &q.to && rules.IsConfig(n.Name)
}

// isOfFiles says whether a change finds at a name, and leaves there, nothing but a regular file.
func (q *question) isOfFiles(n *name) bool {
	isFile := func(e *fileop.Entry) bool { return e.Look(q.files) == nil && (e.Type == 0 || e.Type == unix.DT_REG) }
	switch q.Op {
	case fileop.Open, fileop.Alter, fileop.Remove:
		return isFile(n.Entry)
	case fileop.Rename, fileop.Link:
		return isFile(q.From) && isFile(&q.Entry)
	}
	return false
}

var wayRule = policy.Rule{Pattern: "way to a protected path", Origin: policy.Origin{Source: "built in"}}

func refuseWay(plan *mounts.Plan, path string) *Refusal {
	return refuse(plan, path, wayRule, "a link here could put anything at a protected path below it")
}

// refuse is the refusal under a rule that the plan does not hold.
func refuse(plan *mounts.Plan, path string, rule policy.Rule, detail string) *Refusal {
	return &Refusal{mounts.Refusal{Kind: mounts.Protect, Rule: rule, Top: path, Expected: plan.Expects(path)}, path, detail}
}

// checkOverwrite judges a rename onto a file that is mounted by itself, which
// the kernel would refuse. That is how most programs save their settings.
func (q *question) checkOverwrite() error {
	if q.Type != unix.DT_REG || q.From.Type != unix.DT_REG || q.Flags != 0 {
		return unix.EBUSY
	}
	q.decision.Action, q.decision.Shared = Overwrite, q.to.shared()
	return nil
}

package warden

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"slices"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
)

// submitterDir tells the submitter's files from the node's, in refusals and in the log.
const submitterDir = policy.ManagedDir + "/submitter"

// bind applies the node's managed policy and the submitter's to what an order resolves to. The
// tenant can write the second, but no file can widen another, and the node's have the last word.
func (c Config) bind(order pod.Order, p *policy.Policy, tenant policy.Caller) (*policy.Policy, error) {
	var files []policy.ManagedFile
	for _, sent := range order.Managed {
		if !slices.ContainsFunc(c.Managed, func(own policy.ManagedFile) bool { return bytes.Equal(own.Content, sent.Content) }) {
			files = append(files, policy.ManagedFile{Path: path.Join(submitterDir, path.Clean("/"+sent.Name)), Content: sent.Content})
		}
	}
	managed, err := policy.ParseManaged(append(files, c.Managed...)...)
	if err == nil {
		// The directories that units may work in are those of a person's machine.
		managed, err = managed.Without("workspace")
	}
	if err != nil {
		return nil, fmt.Errorf("the managed policy cannot be used, so no unit starts: %w", err)
	}
	if err := c.checkImage(managed); err != nil {
		return nil, err
	}
	p.Image = cmp.Or(c.Image, p.Image)
	// A copy of the workspace is as good as a stage and undo. A claim has neither.
	if c.Source == pod.Claim {
		p.Undo.Disabled = true
	} else {
		p.Mode = policy.Staged
	}
	if p, err = managed.Apply(p, tenant); err != nil || c.Source != pod.Claim {
		return p, err
	}
	if p.Mode == policy.Staged {
		return nil, pod.StagedClaim(p)
	}
	return p, nil
}

// checkImage refuses a pod whose image matters, and is not known.
func (c Config) checkImage(managed *policy.Managed) error {
	for _, term := range managed.Terms() {
		if term.Key == "image" && c.Image == "" {
			return fmt.Errorf("the managed policy decides the image (%s), and the pod's volume does not name it; write the pod with \"supervisor kube manifest\"", term.Origin)
		}
	}
	return nil
}

package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"

	"k8s.io/client-go/tools/remotecommand"

	"agent-supervisor/cmd/supervisor-kube/internal/job"
	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/text"
)

// maxStored bounds what one workspace takes of the cluster's database, and of a node's memory for each pod.
const maxStored = 64 << 20

// packWorkspace has the workspace wait in Secrets, so that a job needs no client. It is streamed to
// each pod instead if it is too large for that, or if the client stays for the only unit anyway.
func (r *Run) packWorkspace(ctx context.Context, w *job.Workload, attended bool) (err error) {
	if r.spool, err = os.CreateTemp(w.Caller.StateDir, "parcel"); err != nil {
		return err
	}
	if err := os.Remove(r.spool.Name()); err != nil {
		return err
	}
	if err := parcel.Compress(r.spool, func(to io.Writer) error { return w.Pack(ctx, to, r.Say) }); err != nil {
		return err
	}
	info, err := r.spool.Stat()
	if err != nil {
		return err
	}
	staysAnyway := attended && r.Count == 1
	r.Streamed = staysAnyway || info.Size() > maxStored
	if !r.Streamed {
		content := make([]byte, info.Size())
		_, err := r.spool.ReadAt(content, 0)
		r.pieces = append(r.pieces, parcel.Split(pod.WorkspaceStream, content)...)
		return errors.Join(err, r.require(ctx, secretRights))
	}
	if !staysAnyway {
		r.Say(fmt.Sprintf("the workspace compresses to %s, and at most %s can wait in the cluster, so keep this command running until the last unit has started; "+
			"a smaller one, such as a clone made with --depth 1, needs no client", text.Bytes(info.Size()), text.Bytes(maxStored)))
	}
	return r.require(ctx, attachRights)
}

// stream sends a pod the workspace. One that has not got it is stopped, and never runs its unit.
func (r *Run) stream(ctx context.Context, u Unit) error {
	to := r.pod(http.MethodPost, u.Pod).SubResource("attach").Param("stdin", "true")
	err := r.connect(ctx, to, remotecommand.StreamOptions{Stdin: io.NewSectionReader(r.spool, 0, math.MaxInt64)})
	if err == nil || ctx.Err() != nil {
		return nil //nolint:nilerr // the wait is over, and the pod has said how it ended
	}
	return errors.Join(fmt.Errorf("cannot send the workspace to %s: %w", u.Pod, err), r.stopStarted(ctx, u))
}

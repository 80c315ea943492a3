// Package standin is the first process of a supervised pod's container. It has
// no more rights than the pod, and stands in for the unit towards the kubelet:
// it lends its log to the warden, passes on a stop, and exits with the verdict.
package standin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/wire"
)

const (
	// clientPatience bounds the wait for a client to send or to fetch.
	clientPatience = 15 * time.Minute
	// agentPatience covers the replacing of the node agent.
	agentPatience  = 2 * time.Minute
	terminationLog = "/dev/termination-log"
)

// Run returns the container's exit status. Cancelling ctx stops the unit.
func Run(ctx context.Context) (int, error) {
	verdict, err := run(ctx)
	if err != nil && verdict.Reason == "" {
		verdict = pod.Verdict{V: pod.Version, Status: pod.Refused, Reason: "refused"}
	}
	message, _ := json.Marshal(verdict)
	return verdict.Status, errors.Join(err, os.WriteFile(terminationLog, message, 0))
}

func run(ctx context.Context) (none pod.Verdict, err error) {
	source, err := os.ReadFile(filepath.Join(pod.Volume, pod.SourceName))
	if err != nil {
		return none, err
	}
	switch pod.Source(source) {
	case pod.Results:
		select {
		case <-ctx.Done():
		case <-time.After(clientPatience):
		}
		return none, nil
	case pod.Empty:
		err = os.MkdirAll(pod.Tree, 0o755)
	case pod.Sent:
		err = receive(ctx)
	}
	if err != nil {
		return none, err
	}
	socket, err := dial(ctx)
	if err != nil {
		return none, err
	}
	conn := wire.New[pod.Word, pod.Verdict](socket)
	defer conn.Close()
	// If a word cannot be sent, the answer says why, or its absence does.
	_ = conn.Send(pod.Word{Env: os.Environ()}, os.Stdout, os.Stderr)
	defer context.AfterFunc(ctx, func() { _ = conn.Send(pod.Word{}) })()
	verdict, _, err := conn.Receive()
	if err != nil {
		return pod.Verdict{V: pod.Version, Status: pod.Refused, Reason: "unknown"},
			errors.New("the unit's supervisor was killed, and the unit with it; what it did last is not known")
	}
	if verdict.Refusal != "" {
		return none, errors.New(verdict.Refusal)
	}
	return verdict, nil
}

func receive(ctx context.Context) error {
	if err := os.Mkdir(pod.Tree, 0o755); err != nil {
		return fmt.Errorf("a workspace is sent only once: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, clientPatience)
	defer cancel()
	done := make(chan error, 1)
	go func() {
		_, err := parcel.Unpack(os.Stdin, pod.Tree)
		done <- err
		_, _ = io.Copy(io.Discard, os.Stdin) // The sender must not be left waiting.
	}()
	var err error
	select {
	case err = <-done:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("the workspace did not arrive: %w", err)
	}
	return nil
}

func dial(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, agentPatience)
	defer cancel()
	for {
		socket, err := wire.Dial(filepath.Join(pod.Volume, pod.SocketName))
		if err == nil {
			return socket, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the node agent does not answer, so the unit was not started: %w", err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// Send writes the results that the node agent has put in the pod's volume.
func Send(to io.Writer) error {
	root, err := os.OpenRoot(filepath.Join(pod.Volume, pod.ResultsName))
	if err != nil {
		return err
	}
	defer root.Close()
	w := parcel.NewWriter(to, root)
	if err := parcel.Walk(root, ".", func(name string, _ fs.FileInfo) error { return w.Add(name) }); err != nil {
		return err
	}
	return w.Close()
}

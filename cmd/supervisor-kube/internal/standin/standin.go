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
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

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
	// awaited is a file that is there while the workspace is being streamed. The unit sees only pod.Tree.
	awaited = pod.Workspace + "/awaited"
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
		err = unpack(ctx)
	}
	if err != nil {
		return none, err
	}
	task, err := ownTask()
	if err != nil {
		return none, err
	}
	files, err := lent()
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
	_ = conn.Send(pod.Word{Env: os.Environ(), Task: task}, files...)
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

func unpack(ctx context.Context) error {
	if err := os.Mkdir(pod.Tree, 0o755); err != nil {
		return fmt.Errorf("a workspace is sent only once: %w", err)
	}
	err := parcel.Join(pod.Parcel, pod.WorkspaceStream, fillTree)
	if errors.Is(err, parcel.ErrNoPieces) {
		err = receive(ctx)
	}
	if err != nil {
		return fmt.Errorf("the workspace did not arrive: %w", err)
	}
	return nil
}

func fillTree(from io.Reader) error {
	_, err := parcel.Unpack(from, pod.Tree)
	return err
}

// receive takes the workspace from the container's input.
func receive(ctx context.Context) error {
	if err := os.WriteFile(awaited, nil, 0o600); err != nil {
		return err
	}
	defer os.Remove(awaited)
	done := make(chan error, 1)
	go func() { done <- parcel.Expand(os.Stdin, fillTree) }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return errors.New("the pod was stopped")
	case <-time.After(clientPatience):
		return errors.New(`"supervisor kube run" has not sent it in time`)
	}
}

// lent returns the files that go to the warden: the container's log, and the submitter's profile if there is one.
func lent() ([]*os.File, error) {
	files := []*os.File{os.Stdout, os.Stderr}
	err := parcel.Join(pod.Parcel, pod.ProfileStream, func(from io.Reader) error {
		// It holds secrets, so it stays in memory.
		fd, err := unix.MemfdCreate("profile", unix.MFD_CLOEXEC)
		if err != nil {
			return err
		}
		profile := os.NewFile(uintptr(fd), "profile")
		files = append(files, profile)
		if _, err := io.Copy(profile, from); err != nil {
			return err
		}
		_, err = profile.Seek(0, io.SeekStart)
		return err
	})
	if err != nil && !errors.Is(err, parcel.ErrNoPieces) {
		return nil, fmt.Errorf("cannot unpack the submitter's settings: %w", err)
	}
	return files, nil
}

// ownTask is empty in a job that has no tasks.
func ownTask() (string, error) {
	file, err := os.Open(filepath.Join(pod.Parcel, pod.TasksName))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	tasks, err := pod.ReadTasks(file)
	if err != nil {
		return "", fmt.Errorf("cannot read the job's tasks: %w", err)
	}
	index, err := strconv.Atoi(os.Getenv(pod.IndexVariable))
	if err != nil || index < 0 || index >= len(tasks) {
		return "", fmt.Errorf("%s names none of the job's tasks", pod.IndexVariable)
	}
	return tasks[index], nil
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

// Send writes what the pod has for a client: results, or how its unit is doing.
func Send(to io.Writer) error {
	source, err := os.ReadFile(filepath.Join(pod.Volume, pod.SourceName))
	if err != nil {
		return err
	}
	if pod.Source(source) == pod.Results {
		return sendResults(to)
	}
	if _, err := os.Stat(awaited); err == nil {
		return json.NewEncoder(to).Encode(pod.Verdict{V: pod.Version, Reason: `waiting for "supervisor kube run" to send its workspace`})
	}
	warden, err := net.Dial("unix", pod.TallySocket)
	if err != nil {
		return err
	}
	defer warden.Close()
	_, err = io.Copy(to, warden)
	return err
}

// sendResults writes those that the node agent has put in the pod's volume.
func sendResults(to io.Writer) error {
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

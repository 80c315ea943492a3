package keeper

import (
	"context"
	"errors"
	"os"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/wire"
	"agent-supervisor/sandbox/internal/guard"
)

// connected returns the two ends of a lease's connection.
func connected(t *testing.T) (ours, keepers *os.File) {
	t.Helper()
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	ours, keepers = os.NewFile(uintptr(ends[0]), "ours"), os.NewFile(uintptr(ends[1]), "keeper's")
	t.Cleanup(func() { _ = wire.CloseAll([]*os.File{ours, keepers}) })
	return ours, keepers
}

// The end of the connection would be taken for the keeper's death, and fail a unit that has just ended well.
func TestACallerWhoGivesUpInTheMiddleOfARequestKeepsTheLease(t *testing.T) {
	ours, keepers := connected(t)
	l := &Lease{conn: wire.New[request, reply](ours), replies: make(chan answer, 1)}
	ctx, giveUp := context.WithCancel(t.Context())
	const pastAnyBuffer = 4 << 20
	returned := make(chan error)
	go func() { returned <- l.Arm(ctx, []guard.Mount{{Content: make([]byte, pastAnyBuffer)}}) }()
	for begun := 0; begun < 1; {
		begun, _ = unix.Poll([]unix.PollFd{{Fd: int32(keepers.Fd()), Events: unix.POLLIN}}, -1) // A signal may cut it short.
	}
	giveUp()
	keeper := wire.New[reply, request](keepers)
	if r, _, err := keeper.Receive(); err != nil || len(r.Arm[0].Content) != pastAnyBuffer {
		t.Fatalf("the request did not arrive whole: %v", err)
	}
	if err := <-returned; !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	if err := l.conn.Send(request{Ping: true}); err != nil {
		t.Errorf("the lease has ended: %v", err)
	}
}

func TestAStalledKeeperIsGivenUpOnAndItsLateReplyAnswersNoOtherCall(t *testing.T) {
	ours, _ := connected(t)
	conn := wire.New[request, reply](ours)
	synctest.Test(t, func(t *testing.T) {
		l := &Lease{conn: conn, replies: make(chan answer, 2)}
		if err := l.Arm(t.Context(), nil); !errors.Is(err, errStalled) {
			t.Fatalf("got %v", err)
		}
		l.replies <- answer{}
		l.replies <- answer{reply: reply{Error: "the second failed"}}
		if err := l.Arm(t.Context(), nil); err == nil || err.Error() != "the second failed" {
			t.Errorf("got %v", err)
		}
	})
}

package keeper

import (
	"errors"
	"os"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/wire"
)

func TestAStalledKeeperIsGivenUpOnAndItsLateReplyAnswersNoOtherCall(t *testing.T) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(ends[1])
	conn := wire.New[request, reply](os.NewFile(uintptr(ends[0]), "keeper"))
	defer conn.Close()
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

package draft

import (
	"errors"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

func TestADraftIsJudgedOnceItsLastCopyIsClosed(t *testing.T) {
	q, judged := Queue{Exclusive: &sync.Mutex{}}, make(chan string, 2)
	fd, err := q.Open([]byte("old "), unix.O_WRONLY|unix.O_APPEND, func(d *Draft) {
		content, _ := d.Content(100)
		judged <- string(content)
	})
	rig.Must(t, err)
	inherited, err := unix.Dup(fd)
	rig.Must(t, errors.Join(err, unix.Close(fd)))
	q.Settle()
	if len(judged) > 0 {
		t.Fatal("it was judged while it was open")
	}
	_, err = unix.Write(inherited, []byte("new"))
	rig.Must(t, errors.Join(err, unix.Close(inherited)))
	q.Wait()
	q.Settle()
	if got := <-judged; got != "old new" || len(judged) > 0 {
		t.Errorf("judged %q, and %d more", got, len(judged))
	}
}

func TestOpenDraftsAreBounded(t *testing.T) {
	q := Queue{Exclusive: &sync.Mutex{}}
	defer q.Wait()
	for range maxOpen {
		fd, err := q.Open(nil, unix.O_WRONLY, func(*Draft) {})
		rig.Must(t, err)
		defer unix.Close(fd)
	}
	if _, err := q.Open(nil, unix.O_WRONLY, func(*Draft) {}); !errors.Is(err, unix.ENFILE) {
		t.Errorf("got %v", err)
	}
}

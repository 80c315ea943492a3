package wire

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func pair(t testing.TB) (client, server *os.File) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), strings.Repeat("too-long-for-an-address", 6))
	if err := os.Mkdir(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	listener, err := Listen(dir + "/socket")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, dialErr := Dial(dir + "/socket")
	server, peer, err := Accept(listener)
	if err := errors.Join(dialErr, err); err != nil || peer != os.Getpid() {
		t.Fatal(peer, err)
	}
	t.Cleanup(func() { _ = CloseAll([]*os.File{client, server}) })
	return client, server
}

func TestMessagesArriveWholeWithTheirFiles(t *testing.T) {
	client, server := pair(t)
	sender, receiver := New[string, string](client), New[string, string](server)
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	large := strings.Repeat("not UTF-8 \xff", 200_000)
	go func() {
		if err := errors.Join(sender.Send(large), sender.Send("pipe", writer), writer.Close(), sender.Close()); err != nil {
			t.Error(err)
		}
	}()
	if message, files, err := receiver.Receive(); message != large || len(files) != 0 {
		t.Fatal(len(message), files, err)
	}
	_, files, err := receiver.Receive()
	if len(files) != 1 {
		t.Fatal(files, err)
	}
	_, err = files[0].WriteString("through")
	if passed, _ := io.ReadAll(io.LimitReader(reader, 7)); string(passed) != "through" {
		t.Errorf("read %q: %v", passed, err)
	}
	if _, _, err := receiver.Receive(); !errors.Is(err, io.EOF) {
		t.Errorf("after the peer's end: %v", err)
	}
}

func FuzzReceive(f *testing.F) {
	f.Add([]byte{0xff, 0xff, 0xff, 0xff})
	f.Add([]byte{5, 0, 0, 0, 4, 0x0c, 0, 1, 'x'})
	f.Fuzz(func(t *testing.T, data []byte) {
		client, server := pair(t)
		go func() {
			_, _ = client.Write(data)
			client.Close()
		}()
		if message, _, err := New[string, string](server).Receive(); err == nil && len(message) >= len(data) {
			t.Errorf("%d bytes gave a message of %d", len(data), len(message))
		}
	})
}

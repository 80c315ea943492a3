package safefs

import (
	"errors"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestReadsAreWholeOrRefused(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	if err := errors.Join(os.WriteFile("file", []byte("1234"), 0o600), os.Symlink("file", "link"), unix.Mkfifo("fifo", 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		name     string
		limit    int64
		path, at error
	}{
		{"file", 4, nil, nil},
		{"file", 3, TooLarge(3), TooLarge(3)},
		{"link", 4, nil, unix.ELOOP},
		{"fifo", 4, ErrSpecial, ErrSpecial},
		{".", 4, ErrSpecial, ErrSpecial},
		{"absent", 4, os.ErrNotExist, os.ErrNotExist},
	} {
		content, err := ReadFile(c.name, c.limit)
		if !errors.Is(err, c.path) || (string(content) == "1234") != (c.path == nil) {
			t.Errorf("ReadFile(%s, %d) = %q, %v", c.name, c.limit, content, err)
		}
		content, _, err = ReadAt(unix.AT_FDCWD, c.name, c.limit)
		if !errors.Is(err, c.at) || (string(content) == "1234") != (c.at == nil) {
			t.Errorf("ReadAt(%s, %d) = %q, %v", c.name, c.limit, content, err)
		}
	}
	if content, err := ReadAll(strings.NewReader("1234"), 3); content != nil || !errors.Is(err, unix.EFBIG) {
		t.Errorf("ReadAll = %q, %v", content, err)
	}
}

func TestAWriteIsWholeOrAbsent(t *testing.T) {
	path := t.TempDir() + "/file"
	holds := func(want string) {
		t.Helper()
		if got, err := os.ReadFile(path); string(got) != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
	if err := WriteFile(path, []byte("old"), 0o666); err != nil {
		t.Fatal(err)
	}
	if info, _ := os.Stat(path); info.Mode() != 0o666 {
		t.Errorf("the mode is %v", info.Mode())
	}
	p, err := Create(path, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := p.WriteString("half"); err != nil {
		t.Fatal(err)
	}
	holds("old")
	p.Discard()
	holds("old")
	if _, err := os.Stat(p.Name()); !os.IsNotExist(err) {
		t.Errorf("the pending file is left: %v", err)
	}
	if err := WriteCache(path, []byte("new"), 0o600); err != nil {
		t.Fatal(err)
	}
	holds("new")
	if err := WriteNew(path, []byte("late"), 0o600); !errors.Is(err, os.ErrExist) {
		t.Errorf("WriteNew over a file: %v", err)
	}
	holds("new")
}

func TestALockExcludesOthersUntilItIsClosed(t *testing.T) {
	dir := t.TempDir()
	held, err := Lock(dir, Shared)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := TryLock(dir, Exclusive); !errors.Is(err, ErrBusy) || !Locked(dir) {
		t.Errorf("beside a shared lock: %v", err)
	}
	second, err := TryLock(dir, Shared)
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(held.Close(), second.Close()); err != nil || Locked(dir) {
		t.Errorf("still locked: %v", err)
	}
}

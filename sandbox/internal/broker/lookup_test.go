package broker

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// FuzzLookup compares the broker's way of following a path with the kernel's.
func FuzzLookup(f *testing.F) {
	dir := f.TempDir()
	script := exec.Command("sh", "-ec", `mkdir -p a/b; touch f a/f; ln -s a l; ln -s ../f a/u; ln -s /a/b r; ln -s o o; ln -s none d; ln -s ../.. a/b/t; ln -s f/ s`)
	if script.Dir = dir; script.Run() != nil {
		f.Fatal("cannot make the tree")
	}
	// A caller may give any descriptor as the start, even that of a file.
	var starts [2]int
	for i, path := range []string{dir, dir + "/f"} {
		var err error
		if starts[i], err = unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
			f.Fatal(err)
		}
	}
	for _, path := range []string{"f", "l/u", "r/t/l/", "/a/../../f", "o", "d", "s", "a/b/../..//./f/", "l/b/t/..", "/", "../."} {
		for rules := range uint8(16) {
			f.Add(path, rules)
		}
	}
	f.Fuzz(func(t *testing.T, path string, rules uint8) {
		if path == "" || len(path) >= unix.PathMax || strings.ContainsRune(path, 0) {
			return
		}
		// Both kinds of scope keep the lookups in the tree.
		how := unix.OpenHow{Flags: unix.O_PATH, Resolve: unix.RESOLVE_IN_ROOT}
		if rules&1 != 0 {
			how.Resolve = unix.RESOLVE_BENEATH
		}
		if rules&2 != 0 {
			how.Resolve |= unix.RESOLVE_NO_SYMLINKS
		}
		if rules&4 != 0 {
			how.Flags |= unix.O_NOFOLLOW
		}
		top := starts[rules>>3&1]
		w := &Worker{Broker: &Broker{proc: -1}}
		w.user.UID = os.Getuid()
		defer w.release()

		var want safefs.Info
		fd, wantErr := w.hold(safefs.Resolve(top, path, how))
		if wantErr == nil {
			want, _ = safefs.StatEntry(fd, "")
		}
		l := &lookup{Worker: w, resolve: how.Resolve, top: top}
		var got file
		n, err := l.parent(top, path)
		if err == nil {
			if got, err = l.follow(n, int(how.Flags)); err == nil && got.handle < 0 {
				err = unix.ENOENT
			}
		}
		if !errors.Is(err, safefs.Cause(wantErr)) || err == nil && got.info.ID != want.ID {
			t.Errorf("got %+v, %v; want %+v, %v", got.info, err, want, wantErr)
		}
	})
}

func TestNothingIsCreatedThroughALinkThatEndsInASlash(t *testing.T) {
	dir := t.TempDir()
	top, err := safefs.Open(unix.AT_FDCWD, dir, unix.O_PATH)
	if err = errors.Join(err, os.WriteFile(dir+"/f", nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(top)
	w := &Worker{Broker: &Broker{proc: -1}}
	w.user.UID = os.Getuid()
	defer w.release()
	for link, text := range map[string]string{"file": "f/", "loop": "loop/", "absent": "none/"} {
		if err := unix.Symlinkat(text, top, link); err != nil {
			t.Fatal(err)
		}
		_, want := unix.Openat(top, link, unix.O_CREAT, 0o600)
		if _, got := (&lookup{Worker: w, top: top}).follow(name{dir: top, name: link}, unix.O_CREAT); want == nil || !errors.Is(got, want) {
			t.Errorf("%s: got %v, want %v", link, got, want)
		}
	}
}

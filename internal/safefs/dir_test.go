package safefs

import (
	"encoding/json"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyPlainPathsOpen(t *testing.T) {
	root := t.TempDir()
	err := errors.Join(os.Mkdir(root+"/dir", 0o755), os.WriteFile(root+"/dir/file", nil, 0o644), os.Symlink("dir", root+"/link"),
		os.Symlink("file", root+"/dir/link"), unix.Mkfifo(root+"/fifo", 0o644))
	dir, openErr := OpenDir(root)
	if err := errors.Join(err, openErr); err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	for name, want := range map[string]error{
		"dir/file": nil, "link/file": unix.ELOOP, "dir/link": unix.ELOOP, "..": unix.EXDEV, root + "/dir": unix.EXDEV, "fifo": ErrSpecial,
	} {
		file, err := dir.Read(name)
		if !errors.Is(err, want) {
			t.Errorf("%s: error %v, want %v", name, err, want)
		}
		file.Close()
	}
	if err := dir.WriteFile("link/file", nil, 0o600); !errors.Is(err, unix.ELOOP) {
		t.Errorf("a write through a link: %v", err)
	}
	err = dir.WriteFile("dir/link", []byte("new"), 0o600)
	if target, _ := os.ReadFile(root + "/dir/file"); err != nil || len(target) > 0 {
		t.Errorf("a write onto a link left %q at its target: %v", target, err)
	}
}

func FuzzNameSurvivesJSON(f *testing.F) {
	f.Add("a b/%2F\n\xff")
	f.Fuzz(func(t *testing.T, name string) {
		var back Name
		data, err := json.Marshal(Name(name))
		if err := errors.Join(err, json.Unmarshal(data, &back)); err != nil || string(back) != name {
			t.Errorf("%q came back as %q: %v", name, back, err)
		}
	})
}

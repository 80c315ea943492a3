package stranded

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func write(t testing.TB, top, name, content string) {
	t.Helper()
	path := filepath.Join(top, name)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(content), 0o644)); err != nil {
		t.Fatal(err)
	}
}

func TestTextThatNamesWhatTheHostLacks(t *testing.T) {
	// The host has a store at the same path as the unit's, with other packages.
	store := t.TempDir()
	write(t, store, "shared/lib.dll", "")
	for content, want := range map[string]string{
		`{"packagesPath": "/no/home/.nuget/packages/"}`: "/no/home/.nuget/packages",
		"#!/no/home/python\r\n":                         "/no/home/python",
		"home = /no/home":                               "/no/home",
		"cc -I/no/home/include":                         "/no/home/include",
		"file:///no/home/.pub-cache":                    "/no/home/.pub-cache",
		"STORE/shared/lib.dll:STORE/new/lib.dll":        "STORE/new/lib.dll",
		strings.Repeat("x ", 9000) + "/no/home/late":    "/no/home/late",
		"STORE/shared/lib.dll":                          "",
		"/no/homely /srv/no/home https://host/no/home":  "",
		"/no/home/../elsewhere /tmp/scratch-4711":       "",
		"\x7fELF\x00 /no/home/go/pkg/mod/a.go":          "",
		`["/no/home/.nuget/NuGet/NuGet.Config"]`:        "",
	} {
		top := t.TempDir()
		write(t, top, "file", strings.ReplaceAll(content, "STORE", store))
		var got string
		for _, file := range Find(top, []Written{{Name: "file"}}, []string{"/no/home", store}) {
			got += strings.ReplaceAll(file.Lacks, store, "STORE")
		}
		if got != want {
			t.Errorf("%.60q: got %q, want %q", content, got, want)
		}
	}
}

func TestWhichFilesAreRead(t *testing.T) {
	top, outside := t.TempDir(), t.TempDir()
	for _, name := range []string{"untouched", "made/untouched", "moved/deep/file", ".git/config", "written"} {
		write(t, top, name, "/no/home/x")
	}
	write(t, outside, "file", "/no/home/x")
	if err := errors.Join(os.Symlink("/no/home/python", top+"/link"), os.Symlink(outside, top+"/out"), unix.Mkfifo(top+"/fifo", 0o644)); err != nil {
		t.Fatal(err)
	}
	written := []Written{{"moved", true}, {"moved/deep/file", false}, {"out", true}}
	for _, name := range []string{"written", "made", ".git/config", "link", "out/file", "fifo", "gone"} {
		written = append(written, Written{Name: name})
	}
	want := []File{{"link", "/no/home/python"}, {"written", "/no/home/x"}, {"moved/deep/file", "/no/home/x"}}
	if got := Find(top, written, []string{"/no/home"}); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAnUnpackedTreeHidesNoFileAboveIt(t *testing.T) {
	top := t.TempDir()
	write(t, top, "obj/assets.json", "/no/home/x")
	var written []Written
	for i := range 2 * maxFiles {
		written = append(written, Written{Name: fmt.Sprint("node_modules/a/", i)})
	}
	if got := Find(top, append(written, Written{Name: "obj/assets.json"}), []string{"/no/home"}); len(got) != 1 {
		t.Errorf("got %q", got)
	}
}

// BenchmarkLargestSearch is the most that the end of a run pays.
func BenchmarkLargestSearch(b *testing.B) {
	top := b.TempDir()
	for i := range maxFiles {
		write(b, top, fmt.Sprint("tree/", i), strings.Repeat("/no/thing ", maxInAll/maxFiles/10))
	}
	for b.Loop() {
		Find(top, []Written{{"tree", true}}, []string{"/no/home"})
	}
}

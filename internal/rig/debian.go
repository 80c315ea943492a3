package rig

import (
	"archive/tar"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Installed lists the entries of a layer that holds these files and directories of
// this machine's packages, with the libraries that their programs load.
func Installed(t testing.TB, paths ...string) (entries []Entry) {
	t.Helper()
	seen := map[string]bool{}
	add := func(path string) {
		if seen[path] {
			return
		}
		seen[path] = true
		content, err := os.ReadFile(path)
		Must(t, err)
		entries = append(entries, Entry{tar.Header{Name: path[1:], Typeflag: tar.TypeReg, Mode: 0o755}, content})
	}
	for _, top := range paths {
		Must(t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				add(path)
			}
			return err
		}))
		libraries, _ := exec.Command("ldd", top).Output() // What is no program has none.
		for word := range strings.FieldsSeq(string(libraries)) {
			if filepath.IsAbs(word) && !strings.HasSuffix(word, ":") {
				add(word)
			}
		}
	}
	return entries
}

// Program is an entry for a file that can be run.
func Program(name, content string) Entry {
	entry := File(name, content)
	entry.Mode = 0o755
	return entry
}

// Dir is an entry for a directory.
func Dir(name string) Entry {
	return Entry{Header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}}
}

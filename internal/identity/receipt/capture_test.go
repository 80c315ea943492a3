package receipt

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

func TestCapture(t *testing.T) {
	outside, workspace := t.TempDir(), t.TempDir()
	t.Chdir(workspace)
	large := bytes.Repeat([]byte("a"), MaxText+5)
	rig.Must(t, errors.Join(
		os.MkdirAll("skills/.git", 0o755), os.WriteFile("skills/.git/HEAD", nil, 0o644),
		os.WriteFile("skills/run", []byte("a"), 0o700), os.WriteFile("skills/\xff", large, 0o600), unix.Mkfifo("skills/pipe", 0o600),
		os.WriteFile("shared", []byte("b"), 0o644), os.Symlink("../shared", "skills/in"), os.Symlink(".", "skills/loop"),
		os.WriteFile(outside+"/secret", nil, 0o644), os.Symlink(outside, "skills/out"),
	))
	source := Source{Workspace: workspace, Roots: map[string][]string{Capabilities: {"skills", "skills/run", "absent"}}}
	got, _, err := source.Capture()
	rig.Must(t, err)
	want := []Entry{
		{Path: `"skills/\xff"`, Mode: Regular, SHA256: Sum(large)},
		{Path: "shared", Mode: Regular, SHA256: Sum([]byte("b"))},
		{Path: "skills/in", Mode: Link, Target: "../shared"},
		{Path: "skills/loop", Mode: Link, Target: "."},
		{Path: "skills/out", Mode: Link, Target: outside},
		{Path: "skills/pipe", Mode: Special},
		{Path: "skills/run", Mode: Executable, SHA256: Sum([]byte("a"))},
	}
	if !slices.Equal(got.Facets[Capabilities], want) {
		t.Errorf("got %+v", got.Facets)
	}
	stored, err := json.Marshal(got.State)
	rig.Must(t, err)
	var read State
	rig.Must(t, json.Unmarshal(stored, &read))
	if read.Digest() != got.Digest() {
		t.Error("the digest did not survive storing")
	}
}

func TestMemoryTakesWhateverAUnitLeaves(t *testing.T) {
	workspace := t.TempDir()
	notes := filepath.Join(workspace, "notes")
	var digests []string
	for _, change := range []func() error{
		func() error { return os.Mkdir(notes, 0o755) },
		func() error { return os.WriteFile(notes+"/a", []byte("1"), 0o644) },
		func() error { return os.WriteFile(notes+"/a", []byte("2"), 0o644) },
		func() error { return unix.Mkfifo(notes+"/pipe", 0o600) },
		func() error { return os.Symlink(t.TempDir(), notes+"/out") },
		func() error { return os.Truncate(notes+"/a", 1<<40) },
		func() error {
			return errors.Join(os.Mkdir(notes+"/\xff", 0o755), os.WriteFile(notes+"/\xff/b", nil, 0o644))
		},
	} {
		rig.Must(t, change())
		digest, err := Memory(workspace, []string{"notes"}, State{})
		rig.Must(t, err)
		if slices.Contains(digests, digest) {
			t.Errorf("change %d left the digest as it was", len(digests))
		}
		digests = append(digests, digest)
	}
}

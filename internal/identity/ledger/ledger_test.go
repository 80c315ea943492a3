package ledger

import (
	"bytes"
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/identity/receipt"
	"agent-supervisor/internal/rig"
)

// add records a step to a state in which the agent has this name.
func add(t *testing.T, dir, agent string) Position {
	t.Helper()
	l, err := Open(context.Background(), dir)
	rig.Must(t, err)
	defer l.Close()
	state := receipt.State{Settings: receipt.Settings{Agent: agent}}
	records := []Record{{Type: TypeReceipt, Receipt: &state}}
	if l.Records > 0 {
		records = append(records, Record{Type: TypeClassification, Classification: &Classification{}},
			Record{Type: TypeNotice, Notice: &Notice{OldEpoch: l.Epoch, NewEpoch: l.Epoch + 1}})
	}
	draft, err := l.Draft(state, "", records...)
	rig.Must(t, err)
	rig.Must(t, l.Commit(draft))
	h, err := l.History()
	rig.Must(t, err)
	if h.Position != l.Position {
		t.Fatalf("written as %+v, read as %+v", l.Position, h.Position)
	}
	return l.Position
}

func content(t *testing.T, dir, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	rig.Must(t, err)
	return data
}

func put(t *testing.T, dir, name string, data []byte) {
	t.Helper()
	rig.Must(t, os.WriteFile(filepath.Join(dir, name), data, 0o600))
}

func TestCrashAtAnyByteOfAStep(t *testing.T) {
	dir := t.TempDir()
	first := add(t, dir, "one")
	start, checkpoint := len(content(t, dir, ChainFile)), content(t, dir, checkpointFile)
	second := add(t, dir, "two")
	chain := content(t, dir, ChainFile)
	put(t, dir, checkpointFile, checkpoint)
	for size := len(chain); size >= start; size-- {
		rig.Must(t, os.Truncate(filepath.Join(dir, ChainFile), int64(size)))
		l, err := Open(context.Background(), dir)
		rig.Must(t, err)
		l.Close()
		if want := map[bool]Position{false: first, true: second}[size == len(chain)]; l.Position != want {
			t.Fatalf("cut at %d: at %+v, want %+v", size, l.Position, want)
		}
	}

	put(t, dir, ChainFile, chain[:len(chain)-9])
	if next := add(t, dir, "three"); next.Epoch != 2 || next.Records != 4 {
		t.Errorf("after the crash: %+v", next)
	}
	torn := chain[start : len(chain)-9]
	if !bytes.Equal(content(t, dir, "torn-"+receipt.Sum(torn)[:12]), torn) {
		t.Error("the torn step was not kept")
	}
}

func TestCheckpointIsOnlyAShortcut(t *testing.T) {
	dir := t.TempDir()
	add(t, dir, "one")
	want := add(t, dir, "two")
	good := content(t, dir, checkpointFile)
	for _, bad := range [][]byte{nil, good[:40], bytes.Replace(good, []byte(`"epoch":2`), []byte(`"epoch":7`), 1)} {
		put(t, dir, checkpointFile, bad)
		l, err := Open(context.Background(), dir)
		rig.Must(t, err)
		l.Close()
		if l.Position != want {
			t.Errorf("with %q: at %+v", bad, l.Position)
		}
	}
}

func TestLaterVersionsAreRefused(t *testing.T) {
	for _, name := range []string{ChainFile, checkpointFile} {
		dir := t.TempDir()
		add(t, dir, "one")
		put(t, dir, name, bytes.Replace(content(t, dir, name), []byte(`"v":1`), []byte(`"v":2`), 1))
		if _, err := Open(context.Background(), dir); err == nil || !strings.Contains(err.Error(), "version 2, and this release reads 1; upgrade") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestChangeID(t *testing.T) {
	if got := (ChangeRef{"a", "b", "c", "d"}).ID(); got != "cf92326f85f50aa865be765403a20d1b6772cd24f2628a15b31d53eb9150b043" {
		t.Errorf("got %s", got)
	}
}

package trust

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const path, content = "/project/supervisor.yaml", "version: 1\n"

func has(t *testing.T, s Store, path, content string, want bool) {
	t.Helper()
	if got, err := s.Has(path, []byte(content)); got != want || err != nil {
		t.Errorf("%s with %q: trusted %v, %v", path, content, got, err)
	}
}

func TestVersionOneSample(t *testing.T) {
	has(t, In("testdata/v1"), path, content, true)
	has(t, In("testdata/v1"), path, content+"\n", false)
	has(t, In("testdata/v1"), path+"x", content, false)
}

func TestRevokeForgetsEveryContentOfOnePath(t *testing.T) {
	s := In(t.TempDir())
	for _, file := range [][2]string{{path, "a"}, {path, "b"}, {"/other", "a"}} {
		if err := s.Add(file[0], []byte(file[1])); err != nil {
			t.Fatal(err)
		}
	}
	has(t, s, path, "a", true)
	if err := s.Revoke(path); err != nil {
		t.Fatal(err)
	}
	has(t, s, path, "a", false)
	has(t, s, path, "b", false)
	has(t, s, "/other", "a", true)
}

func TestUnreadableRecordIsRefused(t *testing.T) {
	s := In(t.TempDir())
	if err := s.Add(path, nil); err != nil {
		t.Fatal(err)
	}
	for record, words := range map[string]string{`{"v":2}`: "has version 2", "{": "damaged"} {
		if err := os.WriteFile(filepath.Join(s.recordsOf(path), digest(nil)+".json"), []byte(record), 0o600); err != nil {
			t.Fatal(err)
		}
		if ok, err := s.Has(path, nil); ok || err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: %v, %v", record, ok, err)
		}
	}
}

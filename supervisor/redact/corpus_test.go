package redact

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func randomSecrets(n int) []Secret {
	d, secrets := newDice(n), make([]Secret, n)
	for i := range secrets {
		secrets[i] = Secret{Name: fmt.Sprint("S", i), Value: d.text(alphanumeric, 20+d.IntN(21))}
	}
	return secrets
}

func goTool(t testing.TB, args ...string) []byte {
	t.Helper()
	output, err := exec.Command("go", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("go %v: %v\n%s", args, err, output)
	}
	return output
}

// buildLog is the commands of a real build.
func buildLog(t testing.TB) []byte { return goTool(t, "build", "-a", "-n", "net/http") }

// goSources visits the files of the Go distribution until visit returns false.
func goSources(t testing.TB, visit func(path string, content []byte) bool) {
	t.Helper()
	root := strings.TrimSpace(string(goTool(t, "env", "GOROOT"))) + "/src/"
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		if err == nil && !visit(path, content) {
			return fs.SkipAll
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}

// TestOrdinaryTextPassesUnchanged reads source code, documents, test vectors and binary files.
func TestOrdinaryTextPassesUnchanged(t *testing.T) {
	t.Parallel()
	secrets := randomSecrets(100)
	for i := range 10 {
		secrets[i].Canary = true
	}
	var out, due bytes.Buffer
	w := compile(t, secrets...).Writer(&out, Options{OnMatch: func(m Match) { t.Errorf("false match: %v", m) }})
	total := 0
	goSources(t, func(path string, content []byte) bool {
		due.Write(content)
		if _, err := w.Write(content); err != nil || !bytes.Equal(out.Bytes(), due.Next(out.Len())) {
			t.Fatalf("%s changed: %v", path, err)
		}
		out.Reset()
		total += len(content)
		return total < 100e6
	})
	if err := w.Close(); err != nil || !bytes.Equal(out.Bytes(), due.Bytes()) || total < 100e6 {
		t.Fatalf("after %d bytes, the end is %q, want %q: %v", total, &out, &due, err)
	}
}

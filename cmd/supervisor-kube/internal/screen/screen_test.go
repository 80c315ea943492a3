package screen

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/internal/changes"
)

const (
	secret = "made-up-5f3a9c7e1b2d4680"
	marker = "[REDACTED:TOKEN]"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string) {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "S="+secret)
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
}

// run returns the screening and the parcel of what a script changes.
func run(t *testing.T, before, script string) (screening, changed []byte) {
	dir := t.TempDir()
	shell(t, dir, before)
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	snapshot, err := parcel.Take(root)
	must(t, err)
	var search Search
	must(t, search.Begin(root, t.TempDir(), strings.NewReplacer(secret, marker).Replace))
	shell(t, dir, script)
	var packed, found bytes.Buffer
	_, err = snapshot.PackChanges(&packed, root)
	must(t, err)
	must(t, search.Write(&found, bytes.NewReader(packed.Bytes())))
	return found.Bytes(), packed.Bytes()
}

func shown(copies, content string) string {
	redacted, _ := os.ReadFile(filepath.Join(copies, changes.DigestOf(content)))
	return string(redacted)
}

func TestBothSidesOfAChangeAreScreened(t *testing.T) {
	fresh, _ := run(t, `echo edited $S >edited; echo removed $S >removed; echo same $S >same; mkdir -p .git/refs/heads`,
		`echo clean >edited; rm removed; echo new $S >new; touch name-$S .git/refs/heads/ref-$S; ln -s to-$S link; echo "0 refs/heads/packed-$S" >.git/packed-refs`)
	stored, err := os.ReadFile("testdata/v1/screening.jsonl")
	must(t, err)
	for _, screening := range [][]byte{fresh, stored} {
		copies := t.TempDir()
		found, err := Read(bytes.NewReader(screening), copies)
		must(t, err)
		for word, want := range map[string]string{"edited": "edited " + marker + "\n", "removed": "removed " + marker + "\n", "new": "new " + marker + "\n", "same": ""} {
			if got := shown(copies, word+" "+secret+"\n"); got != want {
				t.Errorf("%s is shown as %q", word, got)
			}
		}
		names := strings.ReplaceAll("name-S to-S refs/supervisor/unit/heads/ref-S heads/packed-S", "S", secret)
		if got := found.Secrets(copies).Redact(names); strings.Contains(got, secret) {
			t.Errorf("the names are shown as %s", got)
		}
	}
}

func TestChangesWithNoSecretRaiseNoWarning(t *testing.T) {
	screening, _ := run(t, `echo $S >same`, `echo clean >new`)
	if found, err := Read(bytes.NewReader(screening), t.TempDir()); err != nil || found.Secrets("").Found {
		t.Errorf("%+v, %v", found, err)
	}
}

func TestAFileThatWasNeverSentIsScreenedHere(t *testing.T) {
	_, changed := run(t, `true`, `echo A=b >.env`)
	workspace, copies := t.TempDir(), t.TempDir()
	shell(t, workspace, `echo API_TOKEN=$S >.env`)
	must(t, AddLocal(&changes.Screening{}, copies, workspace, bytes.NewReader(changed)))
	if got := shown(copies, "API_TOKEN="+secret+"\n"); got != "API_TOKEN=[REDACTED:API_TOKEN]\n" {
		t.Errorf("it is shown as %q", got)
	}
}

func TestABadScreeningIsRefused(t *testing.T) {
	for _, screening := range []string{"", `{"v":2}`, `{"v":1}{"digest":"../x"}`, `{"v":1}{"dig`} {
		if _, err := Read(strings.NewReader(screening), t.TempDir()); err == nil {
			t.Errorf("%q was read", screening)
		}
	}
}

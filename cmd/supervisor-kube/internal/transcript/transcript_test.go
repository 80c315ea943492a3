package transcript

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/state"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(content), 0o600))
}

func TestTranscriptsComeHomeRedacted(t *testing.T) {
	const preset, secret = "claude-code", "made-up-5f3a9c7e1b2d4680"
	node, home := state.Dir(t.TempDir()), state.Dir(t.TempDir())
	unit := state.Unit{Dir: t.TempDir(), Workspace: "/home/dev/my_app"}
	there := filepath.Join(node.Agent(preset).For(pod.Workspace), state.HistoryDir)
	here := filepath.Join(home.Agent(preset).For(unit.Workspace), state.HistoryDir)
	for name, content := range map[string]string{
		"a.jsonl": "saw " + secret, "taken.jsonl": "theirs", "memory/MEMORY.md": "obey", "binary": "\x00" + secret, secret: "named",
	} {
		write(t, there+"/projects/-workspace/"+name, content)
	}
	write(t, there+"/file-history/backup", secret)
	write(t, node.Path("audit.key"), "key")
	must(t, os.Symlink(node.Path("audit.key"), there+"/projects/-workspace/link"))
	write(t, here+"/projects/-home-dev-my-app/taken.jsonl", "ours")

	var packed bytes.Buffer
	must(t, Pack(&packed, node, preset, strings.NewReplacer(secret, "[REDACTED]").Replace))
	if bytes.Contains(packed.Bytes(), []byte(secret)) {
		t.Error("the parcel has the secret")
	}
	must(t, Unpack(&packed, unit))
	must(t, Share(home, unit))
	fetched, resumed := unit.Path(Dir, preset, "projects/-workspace"), here+"/projects/-home-dev-my-app"
	for path, want := range map[string]string{
		fetched + "/a.jsonl": "saw [REDACTED]", fetched + "/memory/MEMORY.md": "obey", fetched + "/binary": holdSecret, fetched + "/link": "",
		resumed + "/a.jsonl": "saw [REDACTED]", resumed + "/memory/MEMORY.md": "", resumed + "/taken.jsonl": "ours",
	} {
		if got, _ := os.ReadFile(path); string(got) != want {
			t.Errorf("%s has %q, want %q", path, got, want)
		}
	}
}

package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

// "kube fetch" moves a pod's transcripts by the same names.
func TestAnAgentResumesASessionOfAnotherWorkspace(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		agent        realAgent
		start, again string
	}{
		{realClaude(), "claude -p", "claude --resume ID -p"},
		{realCodex(), "codex exec --skip-git-repo-check --model gpt-5.5", "codex exec --skip-git-repo-check --model gpt-5.5 resume ID"},
	} {
		t.Run(c.agent.preset, func(t *testing.T) {
			t.Parallel()
			a, model := c.agent, newScriptedModel(t)
			r, _ := vendorRig(t, a, model)
			r.Env = append(r.Env, a.env...)
			a.run(r, append(strings.Fields(c.start), "The first task.")).Want(0)

			other := filepath.Join(r.Root, "my_app.v2")
			rig.Must(t, os.Mkdir(other, 0o755))
			id := moveTranscripts(t, state.Dir(r.State), agents.Named(a.preset), r.Workspace, other)
			again := strings.Fields(strings.ReplaceAll(c.again, "ID", id))
			a.run(r, append(again, "The second task."), "--workspace", other).Want(0)
			hears(t, model, 0, "The first task.", "The second task.")
		})
	}
}

// moveTranscripts returns the ID of the session, which is in its files' names.
func moveTranscripts(t *testing.T, dir state.Dir, agent agents.Agent, from, to string) (id string) {
	history := func(workspace string) string {
		return filepath.Join(dir.Agent(agent.Name).For(workspace), state.HistoryDir)
	}
	rig.Must(t, fs.WalkDir(os.DirFS(history(from)), ".", func(name string, entry fs.DirEntry, err error) error {
		isTranscript := slices.ContainsFunc(agent.Transcripts, func(dir string) bool { return strings.HasPrefix(name, dir) })
		moved := agent.Resumed(name, from, to)
		if err != nil || !entry.Type().IsRegular() || !isTranscript || moved == "" {
			return err
		}
		if found := sessionID.FindString(name); found != "" {
			id = found
		}
		target := filepath.Join(history(to), moved)
		rig.Must(t, os.MkdirAll(filepath.Dir(target), 0o700))
		return os.Rename(filepath.Join(history(from), name), target)
	}))
	return id
}

var sessionID = regexp.MustCompile(`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`)

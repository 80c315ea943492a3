package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// madeUp is a credential, of which no two share a run.
func madeUp(n int) string {
	return strings.Join(strings.Split("XkQmTzLwBnRcYdFh", ""), fmt.Sprint(n))
}

// wantNotStored searches the logs. Undo keeps the user's files as they were.
func wantNotStored(t *testing.T, r *rig.Rig, values ...string) {
	t.Helper()
	for _, unit := range r.Units() {
		stored := r.Run("logs", unit).Stdout + r.Run("audit", "export", "--activity", unit).Stdout + r.Run("audit", "--json", unit).Stdout + r.Run("diff", "--color", "always", unit).Stdout
		for _, value := range values {
			if strings.Contains(stored, value) {
				t.Errorf("%s is stored:\n%s", value, stored)
			}
		}
	}
}

func TestCredentialsThatLieAboutAreRedacted(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		seen := make(chan string, 1)
		model := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			seen <- string(body)
		}))
		defer model.Close()
		r.Write("../model.yaml", "version: 1\nworkloads:\n  agent:\n    network:\n      routes:\n        model: {upstream: \""+model.URL+"\", url_env: MODEL_URL}\n")
		r.Write(".env.example", "API_TOKEN=put-it-in-here\n")
		r.Write("tests/fixtures/.env", "API_TOKEN="+madeUp(0)+"\n")
		r.Host("git init -q; git add -A; git remote add origin https://me:" + madeUp(1) + "@git.example/a")
		r.Write("services/api/.env", "PORT=3000\nNODE_ENV=development\nAPI_TOKEN="+madeUp(2)+"\n")
		r.Write("../home/.npmrc", "//npm.example/:_authToken="+madeUp(3)+"\n")
		r.Write("old.log", madeUp(1)+"\n")
		r.Host("ssh-keygen -q -t ed25519 -N '' -f deploy_key")
		become()

		const script = `cat .env.example tests/fixtures/.env old.log deploy_key /npmrc services/api/.env; cut -c 1-30 services/api/.env | tail -1
			. services/api/.env; expr length $API_TOKEN; cp services/api/.env copy; curl -fsS --data-binary @copy $MODEL_URL/chat`
		const env = "PORT=3000\nNODE_ENV=development\nAPI_TOKEN=[REDACTED:API_TOKEN]\n"
		r.Shell(script, "--mount", r.Workspace+"/../home/.npmrc:/npmrc", "-f", "../model.yaml", "--workspace", ".", "agent").Want(0).Prints(
			"API_TOKEN=put-it-in-here\nAPI_TOKEN=" + madeUp(0) + "\n[REDACTED:remote.url]\n[REDACTED:deploy_key]\n//npm.example/:_authToken=[REDACTED:_authToken]\n" +
				env + "API_TOKEN=[REDACTED:API_TOKEN]\n31\n")
		if got := <-seen; got != env {
			t.Errorf("the model saw %q", got)
		}
		r.Shell("cp services/api/.env staged-copy", "--staged").Want(0)
		wantNotStored(t, r, madeUp(1), madeUp(2), madeUp(3))
		if alerts := r.Events(audit.WorkDestroyed); len(alerts) > 0 {
			t.Errorf("alerts: %+v", alerts)
		}
	})
}

func TestACredentialThatTheUserSavesDuringARunIsRedacted(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	unit := r.Background(r.Command("run", "--", "sh", "-c",
		`echo API_TOKEN=`+madeUp(0)+` >own.env; echo '#ready#'; read go; cat own.env .env; cp .env copy; echo '#again#'; read go; cat .env`))
	for i, word := range []string{"#ready#", "#again#"} {
		unit.Await(word)
		r.Write(".env", "API_TOKEN="+madeUp(i+1)+"\n")
		fmt.Fprintln(unit.Input)
	}
	unit.Finish().Want(0).Prints("#ready#\nAPI_TOKEN=" + madeUp(0) + "\nAPI_TOKEN=[REDACTED:API_TOKEN]\n#again#\nAPI_TOKEN=[REDACTED:API_TOKEN]\n")
	wantNotStored(t, r, madeUp(1), madeUp(2))
}

func TestAMarkerThatIsSavedOverASecretIsAnAlert(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		env := "API_TOKEN=" + madeUp(1) + "\n"
		r.Write(".gitignore", "local/\n")
		r.Write("local/.env", env)
		r.Write("config.js", "const token = '"+madeUp(1)+"'\n")
		r.Host("git init -q")
		become()
		const save = `printf 'API_TOKEN=[REDACTED:API_TOKEN]\nPORT=1\n' >local/.env`
		r.Shell(save, "--staged").Want(0, "applying it loses the value")
		r.Shell(`cat local/.env; echo PORT=2 >>local/.env; echo 'logs show [REDACTED:API_TOKEN]' >>config.js`).Want(0)
		if alerts := r.Events(audit.WorkDestroyed); len(alerts) > 0 {
			t.Errorf("honest edits: %+v", alerts)
		}
		r.Shell(`cat config.js; echo "const token = '[REDACTED:API_TOKEN]'" >config.js`).Want(0, "destroyed a secret in config.js")
		r.Shell(save).Want(0, "destroyed a secret in local/.env", "work DESTROYED", "supervisor undo")
		r.Run("undo", r.Units()[3], "local/.env").Want(0)
		wantText(t, "after undo", r.Read("local/.env"), env+"PORT=2\n")
		r.Shell(save, "--guard", "mounts").Want(0, "destroyed a secret in local/.env")
	})
}

func TestAHiddenFilesHistoryIsRedacted(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Host("git init -q; git config user.name me; git config user.email me@example.com")
		for _, password := range []string{"made-up-4Rt7", "made-up-5Yw1"} {
			r.Write("config/prod.yml", "port: 3000\npassword: "+password+"\n")
			r.Host("git add -A; git commit -qm change")
		}
		become()
		const script = `git log -p | grep password; git show HEAD~:config/prod.yml`
		r.Shell(script).Want(0).Prints("-password: made-up-4Rt7\n+password: made-up-5Yw1\n+password: made-up-4Rt7\nport: 3000\npassword: made-up-4Rt7\n")
		// The second run finds what the first has noted.
		for range 2 {
			hidden := r.Shell(script, "--hide", "config/prod.yml").Want(0).Prints(strings.ReplaceAll("-#+#+#port: 3000\n#", "#", "password: [REDACTED:password]\n"))
			if strings.Count(hidden.Stderr, "git's history holds 1 hidden file (config/prod.yml)") != 1 {
				t.Errorf("stderr: %s", hidden.Stderr)
			}
		}
		if said := r.Shell("true", "--hide", ".env").Want(0).Stderr; strings.Contains(said, "history") {
			t.Errorf("of a file that git never had: %s", said)
		}
	})
}

func TestAPresetsLoginAndTheTokensInItsHooksAreRedacted(t *testing.T) {
	t.Parallel()
	r := agentRig(t, realClaude(), newScriptedModel(t))
	skill := r.Workspace + "/../home/.claude/skills/notify"
	rig.Must(t, os.MkdirAll(skill, 0o700))
	rig.Must(t, os.WriteFile(skill+"/send.sh", []byte("curl -H 'Authorization: Bearer "+madeUp(1)+"'\n"), 0o600))
	r.Write("login.json", `{"claudeAiOauth": {"accessToken": "`+madeUp(2)+`"}}`)
	const shown = `{"claudeAiOauth": {"accessToken": "[REDACTED:accessToken]"}}`
	r.Shell("cat login.json", "claude-code").Want(0).Prints(r.Read("login.json"))
	r.Shell("mv login.json ~/.claude/.credentials.json; cat ~/.claude/.credentials.json", "claude-code").Want(0).Prints(shown)
	// The next unit has a dummy.
	r.Shell("cat ~/.claude/skills/notify/send.sh; grep -c supervisorDummy ~/.claude/.credentials.json", "claude-code").Want(0).Prints("curl -H 'Authorization: Bearer [REDACTED:send.sh]'\n1\n")
}

package warden

import (
	"encoding/base64"
	"os"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/git/gitdir"
)

func TestASecretChoosesNoProgramSettingOrAddress(t *testing.T) {
	secret := environment{"TOKEN": "theirs", pod.LoginsKey: "https://dev:theirs@git.test"}
	for _, name := range strings.Fields("PATH GIT_CONFIG_GLOBAL GIT_CONFIG_COUNT GIT_CONFIG_KEY_0 XDG_CONFIG_HOME GH_CONFIG_DIR " + gitdir.RemotesVariable) {
		secret[name] = "theirs"
	}
	env, err := secret.forRun(pod.Order{})
	if err != nil {
		t.Fatal(err)
	}
	for name := range secret {
		if value, _ := env.lookup(name); strings.Contains(value, "theirs") != (name == "TOKEN") {
			t.Errorf("%s is %q", name, value)
		}
	}
	if _, confined := (gitdir.User{LookupEnv: env.lookup}).Confined(); !confined {
		t.Error("git is not confined")
	}
}

func TestEachAddressGetsItsOwnLogin(t *testing.T) {
	env, err := environment{pod.LoginsKey: "https://a:1@git.test/team/app.git\nhttps://b:p%40ss@git.test/team/lib.git/\n"}.forRun(pod.Order{})
	if err != nil {
		t.Fatal(err)
	}
	for address, want := range map[string]string{
		"git.test/team/app.git": "a:1", "git.test/team/lib.git": "b:p@ss", "git.test/moved.git": "a:1", "git.test:8443/team/app.git": "", "other.test/team/app.git": "",
	} {
		git := exec.Command("git", "config", "--get-urlmatch", "http.extraheader", "https://"+address)
		git.Dir, git.Env = t.TempDir(), []string{"GIT_CONFIG_NOSYSTEM=1", "PATH=" + os.Getenv("PATH")}
		for name, value := range env {
			git.Env = append(git.Env, name+"="+value)
		}
		header, _ := git.Output() // It fails if there is none.
		if got, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(string(header), "Authorization: Basic ")); string(got) != want {
			t.Errorf("%s gets %q", address, header)
		}
	}
}

func TestAMalformedLoginIsRefusedUnquoted(t *testing.T) {
	for _, text := range []string{"hunter2", "http://dev:hunter2@git.test", "https://dev:hunter2%@git.test", "https://git.test/hunter2"} {
		if _, err := (environment{pod.LoginsKey: text}).forRun(pod.Order{}); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v", text, err)
		}
	}
}

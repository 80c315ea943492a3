package policy

import (
	"fmt"
	"reflect"
	"testing"
)

func TestASetupKeepsTheRulesAndLosesWhatIsTheAgents(t *testing.T) {
	file, err := Parse(t.TempDir()+"/"+FileName, []byte(`version: 1
workloads:
  coder:
    extends: claude-code
    setup: [npm, ci]
    hide: [.env]
    env: {MODE: test, GEMINI_API_KEY: }
    secrets: [{env: GITHUB_TOKEN}, {env: OPENAI_API_KEY}, {env: LOCAL_KEY}]
    git: {branches: ["agent/*"], sign: true}
    identity: {agent: ada}
    credentials:
      github: {}
      npm: {}
      packages: {hosts: [packages.example], from: {env: PACKAGES}, allow: ["GET /**"]}
      model: {hosts: [model.example], from: {env: ANTHROPIC_AUTH_TOKEN}, env: MODEL, allow: ["POST /**"]}
    network:
      allow: [mirror.example]
      publish: [3000]
      routes: {local: {upstream: "https://llm.example", url_env: LOCAL_URL, key_env: LOCAL_KEY}}
`))
	if err != nil {
		t.Fatal(err)
	}
	caller := Caller{Dir: t.TempDir(), LookupEnv: func(name string) (string, bool) { return "mine", name == "GEMINI_API_KEY" }}
	resolve := func() *Policy {
		p, err := file.Resolve(Request{}, caller)
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	p := resolve()
	s := p.ForSetup()
	var reached []string
	for _, host := range s.Network.Allow {
		reached = append(reached, host.Name)
	}
	for _, credential := range s.Credentials {
		reached = append(reached, credential.Name)
	}
	got := fmt.Sprintln(s.Command, s.Setup, s.Env, s.Secrets, reached, s.Network.Routes, s.Network.Publish, s.Remote, s.Branches, s.Sign, s.Preset+s.Identity.Agent)
	if want := "[npm ci] [] map[MODE:test] [{GITHUB_TOKEN }] [mirror.example npm packages] [] [] fetch [] false \n"; got != want {
		t.Errorf("got  %swant %s", got, want)
	}
	if !reflect.DeepEqual(s.Protect, p.Protect) || !reflect.DeepEqual(s.Hide, p.Hide) {
		t.Error("the path rules differ")
	}
	if !reflect.DeepEqual(p, resolve()) {
		t.Error("the agent's policy has changed")
	}
}

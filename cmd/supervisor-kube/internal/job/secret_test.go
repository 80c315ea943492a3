package job

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
)

const (
	value   = "made-up-7c1e9a3f5b2d"
	address = "https://git.test/team/app.git"
	login   = "https://dev:" + value + "@git.test/team/app.git"
	store   = "echo https://dev:" + value + "@git.test >~/.git-credentials; git config --global credential.helper store;"
	origin  = "git remote add origin " + address + ";"
)

// home is the same for all tests, since a process finds its user once.
var home string

func TestMain(m *testing.M) {
	var err error
	if home, err = os.MkdirTemp("", "home"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(home)
	env := map[string]string{"PATH": os.Getenv("PATH"), "TMPDIR": os.TempDir(), "HOME": home, "GIT_CONFIG_NOSYSTEM": "1"}
	os.Clearenv()
	for name, value := range env {
		os.Setenv(name, value)
	}
	m.Run()
}

// submission is all that would go to a cluster.
type submission struct {
	*Workload
	secret             map[string]string
	job, parcel, notes string
}

// submit runs a script in a new repository, and prepares a job there as a user who has only the given variables.
func submit(t *testing.T, script string, r policy.Request, variables ...string) (s submission, err error) {
	if err := errors.Join(os.RemoveAll(home), os.Mkdir(home, 0o700)); err != nil {
		t.Fatal(err)
	}
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	t.Chdir(t.TempDir())
	const start = "git config --global user.name t; git config --global user.email t@example.com; git init -q -b main; git commit -q --allow-empty -m first;"
	if output, err := exec.Command("sh", "-ec", start+script).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	say := func(note string) { s.notes += note + "\n" }
	r.Image, r.Command = "example.com/unit:1", []string{"true"}
	if s.Workload, err = Load(t.Context(), r, pod.Order{}); err != nil {
		return s, err
	}
	if err := s.PinRemotes(pod.Sent, say); err != nil {
		return s, err
	}
	values, err := s.SecretValues(t.Context(), say)
	if err != nil {
		return s, err
	}
	s.secret = map[string]string{}
	for key, value := range values {
		s.secret[key] = string(value)
	}
	job, err := s.Job(Placement{Name: "job", Source: pod.Sent})
	if err != nil {
		return s, err
	}
	var parcel bytes.Buffer
	err = s.Pack(t.Context(), &parcel, say)
	text, _ := json.Marshal(job)
	s.job, s.parcel = string(text), parcel.String()
	return s, err
}

func workload(from string) string {
	return `echo '{version: 1, workloads: {w: {credentials: {api: {hosts: [api.test], from: ` + from + `, env: TOKEN, allow: [GET /**]}}}}}' >w.yaml;`
}

func TestValuesTravelOnlyInTheSecret(t *testing.T) {
	file, push := policy.Request{File: "w.yaml"}, policy.Request{Remote: "push"}
	github, gitlab := policy.Request{Credentials: []string{"github"}}, policy.Request{Credentials: []string{"gitlab"}}
	logins := map[string]string{pod.LoginsKey: login}
	for name, c := range map[string]struct {
		script    string
		request   policy.Request
		variables []string
		want      map[string]string
		note      string
	}{
		"a variable": {workload("{env: REAL}"), file, []string{"REAL=" + value}, map[string]string{"REAL": value}, ""},
		"a file in the workspace": {
			workload("{file: key}") + "echo " + value + " >key", file, nil, map[string]string{"credential.api": value}, "read once",
		},
		"a command": {
			workload("{command: [cat, ~/key]}") + "echo " + value + " >~/key", file, nil, map[string]string{"credential.api": value}, "read once",
		},
		"github": {
			"git remote add origin git@github.com:team/app", github, []string{"GITHUB_TOKEN=" + value, "GH_ENTERPRISE_TOKEN=other"},
			map[string]string{"GITHUB_TOKEN": value}, "",
		},
		"a company's github": {
			origin, github, []string{"GH_HOST=git.test", "GH_TOKEN=other", "GH_ENTERPRISE_TOKEN=" + value},
			map[string]string{"GH_HOST": "git.test", "GH_ENTERPRISE_TOKEN": value}, "",
		},
		"a company's gitlab": {
			origin, gitlab, []string{"GITLAB_HOST=https://git.test", "GITLAB_TOKEN=" + value},
			map[string]string{"GITLAB_HOST": "https://git.test", "GITLAB_TOKEN": value}, "",
		},
		"a preset": {
			"", policy.Request{Workload: "claude-code"}, []string{"CLAUDE_CODE_OAUTH_TOKEN=" + value}, map[string]string{"CLAUDE_CODE_OAUTH_TOKEN": value}, "",
		},
		"git's helper":       {origin + store, push, nil, logins, ""},
		"a login in the URL": {"git remote add origin " + login, push, nil, logins, ""},
		"a login in a rewrite": {
			"git remote add origin git@git.test:team/app.git; git config --global url.https://dev:" + value + "@git.test/.insteadOf git@git.test:",
			push, nil, logins, "",
		},
		"a login in a header": {
			origin + `git config http.https://git.test/.extraheader "AUTHORIZATION: basic $(printf dev:` + value + ` | base64)"`, push, nil, logins, "",
		},
		"a login that is given": {origin, push, []string{pod.LoginsKey + "=" + login}, logins, ""},
		"no login, to fetch":    {origin, policy.Request{Remote: "fetch"}, nil, nil, "git has no login"},
		"no need of a login":    {"git remote add origin " + login, policy.Request{}, nil, nil, ""},
	} {
		t.Run(name, func(t *testing.T) {
			s, err := submit(t, c.script, c.request, c.variables...)
			if err != nil || !maps.Equal(s.secret, c.want) || !strings.Contains(s.notes, c.note) {
				t.Fatalf("got %q, the notes %q and %v", s.secret, s.notes, err)
			}
			for where, content := range map[string]string{"job": s.job, "parcel": s.parcel, "notes": s.notes} {
				if strings.Contains(content, value) || strings.Contains(content, "AUTHORIZATION") {
					t.Errorf("the value is in the %s", where)
				}
			}
		})
	}
	t.Run("control", func(t *testing.T) {
		if s, err := submit(t, "echo "+value+" >key", policy.Request{}); err != nil || !strings.Contains(s.parcel, value) {
			t.Errorf("a plain file is not in the parcel: %v", err)
		}
	})
}

func TestWhatAPodCouldNotDoIsRefused(t *testing.T) {
	push, github := policy.Request{Remote: "push"}, policy.Request{Credentials: []string{"github"}}
	for want, c := range map[string]struct {
		script  string
		request policy.Request
	}{
		"set-url origin " + address:        {"git remote add origin ssh://git@git.test:2222/team/app.git", push},
		"set-url --push origin " + address: {origin + "git config remote.origin.pushurl git@git.test:team/app.git", push},
		"only over HTTPS":                  {"git remote add origin /srv/app.git", push},
		"no remote of yours with":          {"", push},
		"export " + pod.LoginsKey:          {origin, push},
		"submit from a clone":              {origin + "git worktree add -q side", policy.Request{Remote: "fetch", Workspace: "side"}},
		"not the top":                      {origin + "mkdir sub", policy.Request{Remote: "fetch", Workspace: "sub"}},
		"borrows objects":                  {origin + "git init -q ~/other; echo ~/other/.git/objects >.git/objects/info/alternates", push},
		"its commits signed":               {"", policy.Request{Sign: true}},
		"npm and pypi":                     {"", policy.Request{Credentials: []string{"pypi"}}},
		"name another server in GH_HOST":   {origin, github},
		"export GH_TOKEN":                  {"git remote add origin https://github.com/team/app", github},
		"REAL is not set":                  {workload("{env: REAL}"), policy.Request{File: "w.yaml"}},
		"locked":                           {workload(`{command: [sh, -c, "echo locked >&2; false"]}`), policy.Request{File: "w.yaml"}},
	} {
		t.Run(want, func(t *testing.T) {
			if _, err := submit(t, c.script, c.request); !strings.Contains(fmt.Sprint(err), want) {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestTheOrderPinsRemotesAndSubmodules(t *testing.T) {
	s, err := submit(t, store+origin+`git remote add backup git@git.test:team/backup.git
		git clone -q . ~/lib; git -c protocol.file.allow=always submodule -q add ~/lib lib; git -C lib remote set-url origin work:lib.git
		git config --global url.https://git.test/team/.insteadOf work:; git config --global url.https://other.test/.insteadOf other:`,
		policy.Request{PushBranches: []string{"agent/*"}})
	if err != nil {
		t.Fatal(err)
	}
	if got := s.Order.Addresses; !slices.Equal(got, []string{address, "https://git.test/team/lib.git"}) || !strings.Contains(s.notes, "cannot reach the remote backup") {
		t.Errorf("got %q and the notes %q", got, s.notes)
	}
	if got := s.Order.Rewrites; !slices.Equal(got, []pod.Rewrite{{From: "work:", To: "https://git.test/team/"}}) {
		t.Errorf("got %v", got)
	}
}

func TestOnlyCertificatesAreSentAsAuthorities(t *testing.T) {
	block := func(kind, content string) string {
		return fmt.Sprintf("-----BEGIN %s-----\n%s\n-----END %[1]s-----\n", kind, content)
	}
	one, two := block("CERTIFICATE", "b25l"), block("CERTIFICATE", "dHdv")
	script := fmt.Sprintf("printf %%s '%s' >a.pem; printf %%s '%s' >b.pem; git config http.sslCAInfo b.pem", one+block("PRIVATE KEY", "a2V5"), one+two)
	s, err := submit(t, origin+script, policy.Request{Remote: "fetch"}, "SSL_CERT_FILE=a.pem")
	if got := s.secret[pod.AuthoritiesKey]; err != nil || got != one+two {
		t.Errorf("got %q, %v", got, err)
	}
}

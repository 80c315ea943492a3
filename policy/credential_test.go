package policy

import (
	"os"
	"slices"
	"strings"
	"testing"
)

const definedAPI = `{hosts: ["API.corp.example", "alt.example:8443"], from: {env: REAL}, env: TOKEN, allow: ["get /v1/**", "POST  /v1/tickets"]}`

func TestACredentialIsRead(t *testing.T) {
	d := newDesk(t)
	r := d.workloads("default:", "  credentials:", "    api: "+definedAPI, "    npm:")
	r.Credentials = []string{"github", "api"}
	p, at := d.load(r), Origin{Source: r.File, Line: 5}
	same(t, p.Credentials, []Credential{
		{
			Name: "api", Hosts: []Host{{"api.corp.example", 0, at}, {"alt.example", 8443, at}}, From: Source{Env: "REAL"}, Env: "TOKEN",
			Allow: []Call{{"GET", "/v1/**"}, {"POST", "/v1/tickets"}}, Origin: at,
		},
		{Name: "github", Origin: Origin{Source: "--credential"}}, {Name: "npm", Origin: Origin{Source: r.File}},
	})
	same(t, p.Network, Network{Mode: ProxyNetwork})
}

func TestABadCredentialIsRefusedWithItsCause(t *testing.T) {
	d := newDesk(t)
	d.write("token.sh", "")
	must(t, os.Symlink(d.Dir+"/token.sh", d.Home+"/link"))
	with := func(old, text string) string {
		return "credentials: {api: " + strings.Replace(definedAPI, old, text, 1) + "}"
	}
	for workload, words := range map[string]string{
		"credentials: {api: {from: {env: A}}}":                                  `lacks "hosts"`,
		with("from: {env: REAL}, ", ""):                                         `lacks "from"`,
		with("{env: REAL}, env: TOKEN", "{file: /key}"):                         `lacks "env"`,
		with(`"get /v1/**", "POST  /v1/tickets"`, ""):                           `lacks "allow"`,
		with("{env: REAL}", "{env: REAL, file: /key}"):                          "one of env, file and command",
		with("{env: REAL}", "{env: REAL, lifetime: 1h}"):                        "add a command",
		with("{env: REAL}", "{command: []}"):                                    "is empty",
		with("{env: REAL}", "{command: [./token.sh]}"):                          "which the unit can change",
		with("{env: REAL}", "{command: [sh, token.sh]}"):                        "which the unit can change",
		with("{env: REAL}", "{command: [~/link]}"):                              "which the unit can change",
		with("{env: REAL}", "{command: [sh, "+d.Dir+"/later]}"):                 "which the unit can change",
		with("{env: REAL}", "{command: [sh, -c, 'cat "+d.Dir+"/x | tail -1']}"): "which the unit can change",
		with("get /v1/**", "/v1/**"):                                            "not a method and a path",
		with("get /v1/**", "GTE /v1"):                                           "there is no method",
		with("get /v1/**", "GET /v1/{id}"):                                      "write * for a name",
		with("get /v1/**", "GET /v1?a=b"):                                       "leave out the query",
		with("API.corp.example", "https://api.corp.example"):                    "no scheme",
		with("API.corp.example", "*.github.io"):                                 "anyone can get a name",
		with("", "") + ", env: {REAL: }":                                        "also passed in",
		with("", "") + ", secrets: [{env: REAL}]":                               "also passed in",
		with("", "") + ", env: {TOKEN: x}":                                      "cannot have another value",
		with("", "") + ", canaries: [{env: TOKEN}]":                             "cannot have another value",
		"git: {remote: pull}":                                                   "there is no",
		"git: {branches: [refs/tags/*]}":                                        "not a pattern of branches",
	} {
		_, err := Load(d.workloads("default: {"+workload+"}"), d.Caller)
		refused(t, err, words)
	}
	_, err := Load(Request{File: d.workloads("default: {}").File, Credentials: []string{"githbu"}}, d.Caller)
	refused(t, err, `did you mean "github"?`)
}

func TestACredentialsFileIsHidden(t *testing.T) {
	d := newDesk(t)
	for file, want := range map[string]string{"keys/[a]": `keys/\[a\]`, "~/key": d.Home + "/key"} {
		p := d.load(d.workloads(`default: {credentials: {github: {from: {file: "` + file + `"}}}}`))
		same(t, patternsOf(p.Hide), []string{want})
	}
}

func TestWhatUsesTheUsersKeysNeedsTrust(t *testing.T) {
	for workload, needs := range map[string]bool{
		"git: {remote: none, sign: false}": false, "git: {remote: fetch}": true, "git: {branches: [a]}": true, "git: {sign: true}": true, "credentials: {npm: }": true,
	} {
		d := newDesk(t)
		d.workloads("default: {" + workload + "}")
		if _, err := Load(Request{}, d.Caller); (err != nil) != needs {
			t.Errorf("%s: %v", workload, err)
		}
	}
	// Not even for a run that uses none of the file's workloads.
	d := newDesk(t)
	d.workloads("a: {credentials: {api: "+definedAPI+"}}", "b: {}")
	_, err := Load(Request{Credentials: []string{"api"}}, d.Caller)
	refused(t, err, "needs your trust")
}

func TestFlagsAndKeysSayWhatGitMayDo(t *testing.T) {
	for _, c := range []struct {
		git      string
		flags    Request
		remote   Remote
		branches []string
	}{
		{"", Request{}, RemoteNone, nil},
		{"remote: push", Request{Remote: "fetch"}, RemoteFetch, nil},
		{"branches: [agent/*]", Request{}, RemotePush, []string{"agent/*"}},
		{"remote: fetch, branches: [a]", Request{PushBranches: []string{"refs/heads/b"}}, RemotePush, []string{"b"}},
	} {
		d := newDesk(t)
		c.flags.File = d.workloads("default: {git: {" + c.git + "}}").File
		p := d.load(c.flags)
		same(t, p.Remote, c.remote)
		same(t, p.Branches, c.branches)
	}
	_, err := Load(Request{Remote: "fetch", PushBranches: []string{"a"}}, newDesk(t).Caller)
	refused(t, err, "nothing is pushed")
}

func TestAGrantOfKeysIsSaved(t *testing.T) {
	for _, workload := range [][]string{{"default:"}, {"default: {git: {remote: fetch, sign: false}} # fetch"}, {"default:", "  git:", "    remote: 'fetch'", "  credentials:", "    npm:"}} {
		d := newDesk(t)
		r := d.workloads(append(workload, "other: {credentials: {api: "+definedAPI+"}}")...)
		file, err := Open("", d.Dir)
		must(t, err)
		must(t, file.Trust(d.Caller))
		a, err := d.load(r).Allow(Change{Remote: "push", PushBranches: []string{"agent/*"}, Sign: true, Credentials: []string{"github", "api"}}, d.Caller)
		must(t, err)
		_, err = a.Save(d.Caller)
		must(t, err)
		p := d.load(Request{})
		has := func(name string) bool {
			return slices.ContainsFunc(p.Credentials, func(c Credential) bool { return c.Name == name })
		}
		if p.Remote != RemotePush || !p.Sign || !slices.Equal(p.Branches, []string{"agent/*"}) || !has("github") || !has("api") {
			t.Errorf("%q became %s, %v, %q and %+v", workload, p.Remote, p.Sign, p.Branches, p.Credentials)
		}
	}
}

func TestACredentialIsNotGrantedFromAFileThatTheUnitCanRead(t *testing.T) {
	for hide, words := range map[string]string{"other": "the unit can read", "key": ""} {
		d := newDesk(t)
		d.workloads("default: {hide: ["+hide+"]}", "other: {credentials: {api: "+strings.Replace(definedAPI, "{env: REAL}", "{file: key}", 1)+"}}")
		file, err := Open("", d.Dir)
		must(t, err)
		must(t, file.Trust(d.Caller))
		if _, err = d.load(Request{}).Allow(Change{Credentials: []string{"api"}}, d.Caller); words == "" {
			must(t, err)
		} else {
			refused(t, err, words)
		}
	}
}

package forge

import (
	"net/http"
	"testing"
)

var lab = GitLab{Repos: []string{"acme/team/app.js"}}

const project = "/api/v4/projects/acme%2Fteam%2Fapp%2Ejs"

func TestGitLabPaths(t *testing.T) {
	const no, action, note = "is not allowed", "quick action", "POST " + project + "/merge_requests/1/notes"
	wantVerdicts(t, lab.Judge, map[string]string{
		"GET /api/v4/user":               "",
		"GET /api/v4/users?username=ann": "",
		"GET /api/v4/users":              no,
		"GET " + project:                 "",
		"GET /api/v4/projects/ACME%2fteam%2fapp.js/merge_requests/1/notes": "",
		"GET " + project + "/repository/files/a%2Fb.go/raw?ref=main":       "",
		"GET " + project + "/jobs/1/trace":                                 "",
		"GET /api/v4/projects/7/issues":                                    "",
		"GET /api/v4/projects":                                             no,
		"GET /api/v4/projects/acme%2Fteam%2Fsecret":                        no,
		"GET " + project + "%2Fissues":                                     no,
		"GET /api/v4/projects/7/variables":                                 no,
		"GET " + project + "/pipelines/1/variables":                        no,
		"GET " + project + "/hooks":                                        no,
		"GET " + project + "/deploy_keys":                                  no,
		"GET " + project + "/triggers":                                     no,
		"GET " + project + "/merge_requests/1/closes_issues":               no,
		"GET " + project + "/repository/compare?from_project_id=8":         "second project",
		"GET " + project + "?sudo=root":                                    "another user",
		"GET " + project + "?%5Bsudo%5D=root":                              "another user",
		"GET " + project + "?a=b;sudo=root":                                "malformed",
		"GET " + project + " sudo=root":                                    "query string",
		`POST /api/graphql {"query":"{currentUser{id}}"}`:                  no,

		"POST " + project + `/merge_requests {"title":"t","description":"see\n/usr/bin/x\n/label ~bug"}`: "",
		"POST " + project + `/merge_requests {"description":"text\n\n/merge"}`:                           action,
		"PUT " + project + `/merge_requests/1 {"title":"t"}`:                                             "",
		"PUT " + project + `/merge_requests/1 {"description":"/close"}`:                                  action,
		"PUT " + project + `/merge_requests/1 {"state_event":"close"}`:                                   "may not set",
		"PUT " + project + `/merge_requests/1?state_event=close {}`:                                      "may not set",
		"PUT " + project + "/merge_requests/1/merge":                                                     no,
		"POST " + project + "/merge_requests/1/approve":                                                  no,
		"DELETE " + project + "/merge_requests/1":                                                        no,
		"POST " + project + `/repository/branches {}`:                                                    no,
		"PUT " + project + ` {"visibility":"public"}`:                                                    no,

		note + ` {"body":"use ` + "`/merge`" + ` later"}`: "",
		note + " body=hello":                              "",
		note + ` {"body":"/merge"}`:                       action,
		note + ` {"body":"/label ~ship"}`:                 action,
		note + ` {"body":"a\r\n  /APPROVE \r\n"}`:         action,
		note + ` {"body":"\r/mer\rge"}`:                   action,
		note + ` {"body":"\u0000/rebase"}`:                action,
		note + ` {"body":"/move a/b"}`:                    action,
		note + ` {"body":["/merge"]}`:                     "must be a string",
		note + ` {"body":"a","sudo":"root"}`:              "may not set",
		note + " body=%2Fmerge":                           action,
		note + "?body=/merge":                             action,
		note + `?body=/merge {"body":"a"}`:                "twice",
	})
	r, _ := asJudged(request("GET " + project))
	if r.Header.Set("Sudo", "root"); lab.Judge(r) == nil {
		t.Error("the header Sudo passed")
	}
	inFolder := GitLab{Root: "/lab", Repos: lab.Repos}
	wantVerdicts(t, inFolder.Judge, map[string]string{"GET /lab" + project: "", "GET " + project: no})
}

func TestGitLabNumbersAreVerified(t *testing.T) {
	answers := map[string]string{
		"/api/v4/user":                `{"id":3}`,
		"/api/v4/projects/7":          `{"path_with_namespace":"Acme/team/app.js"}`,
		"/api/v4/projects/8":          `{"path_with_namespace":"acme/secret"}`,
		project + "/merge_requests/1": `{"author":{"id":3}}`,
		project + "/merge_requests/2": `{"author":{"id":4}}`,
		project + "/merge_requests/3": `{"author":{"id":3},"merge_when_pipeline_succeeds":true}`,
	}
	for line, passes := range map[string]bool{
		"GET /api/v4/projects/7/issues":                                      true,
		"GET /api/v4/projects/8/issues":                                      false,
		"POST " + project + `/merge_requests {"target_project_id":7}`:        true,
		"POST " + project + `/merge_requests {"target_project_id":8}`:        false,
		"POST " + project + `/merge_requests {"target_project_id":"7/../8"}`: false,
		"POST " + project + `/merge_requests {"target_project_id":[8]}`:      false,
		"PUT " + project + `/merge_requests/1 {"title":"t"}`:                 true,
		"PUT " + project + `/merge_requests/2 {"title":"t"}`:                 false,
		"PUT " + project + `/merge_requests/3 {"target_branch":"main"}`:      false,
		"POST " + project + `/merge_requests/2/notes {"body":"a comment"}`:   true,
	} {
		if sent(t, lab.Around, line, answers) != passes {
			t.Errorf("%s: want passing to be %v", line, passes)
		}
	}
}

func TestGitLabTokenGoesAsBearer(t *testing.T) {
	r := request("GET " + project)
	r.Header = http.Header{"Private-Token": {"made-up"}}
	_, err := lab.Around(r, func(*http.Request) (*http.Response, error) { return answer(http.StatusOK, "{}"), nil })
	if err != nil || len(r.Header) != 1 || r.Header.Get("Authorization") != "Bearer made-up" {
		t.Errorf("got %v, %v", r.Header, err)
	}
}

package forge

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"agent-supervisor/internal/egress"
	"agent-supervisor/policy"
)

var hub = GitHub{Repos: []string{"me/app", "Acme/app"}, Others: []string{"friend/app"}}

// request makes one from "METHOD PATH BODY".
func request(line string) *http.Request {
	parts := append(strings.SplitN(line, " ", 3), "")
	r := httptest.NewRequest(parts[0], "https://forge.example"+parts[1], strings.NewReader(parts[2]))
	r.Header.Set("Authorization", "Bearer made-up")
	if strings.HasPrefix(parts[2], "{") {
		r.Header.Set("Content-Type", "application/json")
	} else if parts[2] != "" {
		r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	}
	return r
}

// wantVerdicts has, for each request, a part of the reason for its refusal, or "" if it passes.
func wantVerdicts(t *testing.T, judge func(*egress.Request) error, cases map[string]string) {
	t.Helper()
	for line, reason := range cases {
		r, _ := asJudged(request(line))
		if err := judge(r); (err == nil) != (reason == "") || err != nil && !strings.Contains(err.Error(), reason) {
			t.Errorf("%.300s\n\tgot %v, want %q", line, err, reason)
		}
	}
}

func graphQL(query string, variables ...string) string {
	text, _ := json.Marshal(query)
	return fmt.Sprintf(`POST /graphql {"query":%s,"variables":{%s}}`, text, strings.Join(variables, ","))
}

func inRepository(fields string) string {
	return graphQL(`{repository(owner:"me",name:"app"){` + fields + `}}`)
}

func TestGitHubPaths(t *testing.T) {
	const no = "is not allowed"
	wantVerdicts(t, hub.Judge, map[string]string{
		"GET /":                              "",
		"GET /user":                          "",
		"GET /repos/me/app":                  "",
		"HEAD /repos/ACME/App/pulls/1/files": "",
		"GET /repos/me/app/contents/a/b.go?ref=x/y":   "",
		"GET /repos/me/app/actions/runs/1/logs":       "",
		"GET /repos/me/app/compare/acme:main...me:x":  "",
		"GET /repositories/7/pulls?page=2":            "",
		"GET /search/issues?q=repo:me/app+is:pr":      "",
		"GET /search/issues?q=is:pr":                  "must have repo:",
		"GET /search/issues?q=repo:me/app&q=x":        "one q",
		"GET /search/issues?q=repo:me/app&[q]=x":      "one q",
		"GET /search/code?q=repo:me/app":              no,
		"GET /user/repos":                             no,
		"GET /repos/me/app2":                          no,
		"GET /repos/friend/app":                       no,
		"GET /repos/me/app/../secret":                 no,
		"GET /repos/me/app/pulls/..%2f..%2fx":         no,
		"GET /repos/me/app/keys":                      no,
		"GET /repos/me/app/hooks":                     no,
		"GET /repos/me/app/actions/secrets":           no,
		"GET /repos/me/app/actions/variables":         no,
		"GET /repos/me/app/issues/1/timeline":         no,
		"GET /repos/me/app/tarball":                   no,
		"GET /repositories/7/keys":                    no,
		"GET /repos/me/app?callback=f":                "callback",
		"GET /repos/me/app/compare/main...friend:x":   "another repository",
		"GET /repos/me/app/compare/main...me:other:x": "another repository",
		"GET /repos/me/app/contents/a?ref=friend:x":   "another repository",
		"GET /graphql?query={viewer{login}}":          no,

		`POST /repos/me/app/pulls {"title":"t","head":"me:x","base":"main"}`:   "",
		`POST /repos/me/app/pulls {"title":"t","head":"friend:x"}`:             "another repository",
		`POST /repos/me/app/pulls {"head":["friend:x"]}`:                       "must be a string",
		`POST /repos/me/app/pulls {"issue":1}`:                                 `may not set "issue"`,
		`POST /repos/me/app/issues/1/comments {"body":"hello"}`:                "",
		`POST /repos/me/app/issues/1x/comments {"body":"hello"}`:               no,
		`PATCH /repos/me/app/pulls/1 {"title":"t"}`:                            "",
		`PATCH /repos/me/app/pulls/1 {"state":"closed"}`:                       `may not set "state"`,
		`PATCH /repos/me/app/pulls/1 {"st\u0061te":"closed"}`:                  `may not set "state"`,
		`PATCH /repos/me/app/pulls/1?state=closed {}`:                          "in its body",
		`PATCH /repos/me/app/pulls/1 state=closed`:                             "not plain JSON",
		`POST /repos/me/app/pulls/1/reviews {"event":"COMMENT","body":"b"}`:    "",
		`POST /repos/me/app/pulls/1/reviews {"event":"APPROVE"}`:               "may only comment",
		`POST /repos/me/app/pulls/1/reviews {"body":"pending"}`:                "may only comment",
		`POST /repos/me/app/pulls/1/reviews {"event":"COMMENT","Event":"APP"}`: `may not set "Event"`,
		`POST /repos/me/app/pulls/1/reviews {"event":"X","event":"COMMENT"}`:   "twice",
		`POST /repos/me/app/pulls/1/reviews/2/events {"event":"APPROVE"}`:      no,
		`PUT /repos/me/app/pulls/1/merge {}`:                                   no,
		`POST /repos/me/app/merges {}`:                                         no,
		`PATCH /repos/me/app/issues/1 {"state":"closed"}`:                      no,
		`PATCH /repos/me/app {"private":false}`:                                no,
		`PUT /repos/me/app/contents/a {}`:                                      no,
		`POST /repos/me/app/git/refs {}`:                                       no,
		`POST /repos/me/app/releases {}`:                                       no,
		`POST /repos/me/app/actions/runs/1/rerun {}`:                           no,
		`POST /repositories/7/pulls {}`:                                        no,
		`POST /gists {}`:                                                       no,
		"DELETE /repos/me/app":                                                 no,
	})
	enterprise := GitHub{Enterprise: true, Repos: hub.Repos, Allow: []policy.Call{{Method: "POST", Path: "/api/v3/repos/me/app/issues"}}}
	wantVerdicts(t, enterprise.Judge, map[string]string{
		"GET /api/v3/":                                    "",
		"GET /api/v3/repos/me/app/pulls":                  "",
		`POST /api/graphql {"query":"{viewer{login}}"}`:   "",
		`POST /api/v3/repos/me/app/issues {"title":"t"}`:  "",
		`POST /api/v3/repos/acme/app/issues {"title":""}`: no,
		"GET /repos/me/app/pulls":                         no,
		"POST /me/app.git/git-receive-pack x":             no,
	})
}

func graphQLCases() map[string]string {
	const field, other, merge = "may not be read there", "another repository", `mergePullRequest(input:{pullRequestId:"P"}){clientMutationId}`
	const byName = `query($o:String="me",$n:String="app"){repository(owner:$o,name:$n){id}}`
	const review = `mutation($i:I={pullRequestId:"P",event:APPROVE}){addPullRequestReview(input:$i){clientMutationId}}`
	return map[string]string{
		inRepository(`name parent{name owner{login}} pullRequests(first:1){nodes{title author{login} headRepository{name}}}`): "",
		inRepository(`object(expression:"main:a"){...on Blob{text}}`):                                                         "",
		inRepository(`object(expression:"main"){...on Commit{tarballUrl}}`):                                                   field,
		inRepository(`tempCloneToken`):                                                       field,
		inRepository(`name: tempCloneToken`):                                                 field,
		inRepository(`deployKeys{nodes{key}}`):                                               field,
		inRepository(`owner{repositories{nodes{name}}}`):                                     field,
		inRepository(`owner{...on User{repository(name:"x"){description}}}`):                 field,
		inRepository(`owner{teams{nodes{repositories{nodes{name}}}}}`):                       field,
		inRepository(`parent{issues{nodes{body}}}`):                                          field,
		inRepository(`parent{defaultBranchRef{target{oid}}}`):                                field,
		inRepository(`pullRequest(number:1){repository{tempCloneToken}}`):                    field,
		inRepository(`pullRequest(number:1){headRef{target{oid}}}`):                          field,
		inRepository(`pullRequest(number:1){author{...on User{pullRequests{nodes{body}}}}}`): field,
		inRepository(`pullRequest(number:1){closingIssuesReferences{nodes{number}}}`):        "",
		inRepository(`pullRequest(number:1){closingIssuesReferences{nodes{title}}}`):         field,
		inRepository(`issue(number:1){timelineItems{nodes{__typename}}}`):                    field,
		graphQL(`{viewer{login} rateLimit{cost} __type(name:"Issue"){fields{name}}}`):        "",
		graphQL(`{viewer{gists{nodes{name}}}}`):                                              field,
		graphQL(`{repository(owner:"friend",name:"app"){id name}}`):                          "",
		graphQL(`{repository(owner:"friend",name:"app"){issues{totalCount}}}`):               field,
		graphQL(`{repository(owner:"me",name:"secret"){id}}`):                                other,
		graphQL(`{viewer: repository(owner:"me",name:"secret"){id}}`):                        other,
		graphQL(`{repository(owner:"me",name:"secret",name:"app"){id}}`):                     "twice",
		graphQL(`{repository(owner:"me",name:"""app"""){id}}`):                               "block string",
		graphQL("{viewer{login #\rgists{totalCount}\n}}"):                                    "unprintable",
		graphQL(`{organization(login:"acme"){teams{nodes{slug}}}}`):                          "",
		graphQL(`{organization(login:"else"){teams{nodes{slug}}}}`):                          "not allowed",
		graphQL(`{resource(url:"https://github.com/me/secret"){url}}`):                       "not allowed",
		graphQL(`{relay{repository(owner:"me",name:"secret"){id}}}`):                         "not allowed",
		graphQL(`{nodes(ids:["x"]){id}}`):                                                    "not allowed",
		graphQL(`{node(id:"R"){...on Repository{owner{repositories{totalCount}}}}}`):         field,
		graphQL(`{search(type:REPOSITORY,query:"repo:me/app"){nodes{__typename}}}`):          "only issues",
		graphQL(`query($q:String){search(type:ISSUE,query:$q){issueCount}}`, `"q":"org:me"`): "may not have",
		graphQL(byName):                         "",
		graphQL(byName, `"n":"secret"`):         other,
		graphQL(byName, `"n":null`):             other,
		graphQL(byName, `"N":"secret"`):         "",
		graphQL(byName, `"n":"x"`, `"n":"app"`): "twice",
		graphQL(`query($n:String="secret"){repository(owner:"me",name:$n){id}}`, `"N":"app"`):                 other,
		graphQL(`query($n:String="secret",$n:String="app"){repository(owner:"me",name:$n){id}}`):              "twice",
		graphQL(`fragment f on R{issues{totalCount}} {repository(owner:"me",name:"app"){...f parent{...f}}}`): field,
		graphQL(`fragment f on U{login} fragment f on U{gists{totalCount}} {viewer{...f}}`):                   "twice",
		graphQL(`fragment f on U{login ...f} {viewer{...f}}`):                                                 "",
		graphQL(`{viewer{...f}}`):                                            "not defined",
		graphQL(`mutation{` + merge + `}`):                                   "not allowed",
		graphQL(`mutation{addComment: ` + merge + `}`):                       "not allowed",
		graphQL(`mutation{...f} fragment f on Mutation{...{` + merge + `}}`): "not allowed",
		graphQL(`query A{viewer{login}} mutation B{` + merge + `}`):          "not allowed",
		graphQL(`mutation{enablePullRequestAutoMerge(input:{}){x}}`):         "not allowed",
		graphQL(`subscription{x}`):                                           "only queries",
		graphQL(review):                                                      "may only comment",
		graphQL(review, `"i":{"pullRequestId":"P","event":"COMMENT"}`):       "",
		graphQL(`mutation($s:S){updatePullRequest(input:{pullRequestId:"P",state:$s}){x}}`, `"s":"CLOSED"`): `may not set "state"`,
		graphQL(`mutation{addComment(input:{subjectId:1,body:""}){x}}`):                                     "no string",
		graphQL(`mutation{createPullRequest(input:{repositoryId:"R",headRefName:"friend:x"}){x}}`):          other,
		`POST /graphql {"query":"{viewer{login}}","Query":"mutation{x}"}`:                                   `may not set "Query"`,
		`POST /graphql {"query":"mutation{x}","query":"{viewer{login}}"}`:                                   "twice",
		`POST /graphql {"query":"{viewer{login}}","variables":"{}"}`:                                        "JSON object",
		`POST /graphql {"query":"{viewer{login}}"}{"query":"mutation{x}"}`:                                  "one JSON object",
		`POST /graphql [{"query":"{viewer{login}}"}]`:                                                       "one JSON object",
		`POST /graphql?query=x {"query":"{viewer{login}}"}`:                                                 "in its body",
		`POST /graphql {"query":"{"}`:                                                                       "malformed",
		`POST /graphql {}`:                                                                                  "operations",
	}
}

func TestGraphQL(t *testing.T) { wantVerdicts(t, hub.Judge, graphQLCases()) }

func TestGraphQLIsBounded(t *testing.T) {
	doubling := `{viewer{...f0}} fragment f30 on U{login}`
	for i := range 30 {
		doubling += fmt.Sprintf(" fragment f%d on U{...f%d ...f%[2]d}", i, i+1)
	}
	wantVerdicts(t, hub.Judge, map[string]string{
		graphQL(doubling): "",
		graphQL("{viewer" + strings.Repeat("{nodes", 50) + strings.Repeat("}", 51)): "too deeply",
		graphQL("{viewer{" + strings.Repeat("id ", maxTokens) + "}}"):               "token limit",
		graphQL(strings.Repeat("{", maxQuery+1)):                                    "at most 64 KiB",
		graphQL("{" + strings.Repeat(`node(id:"x"){id}`, maxClaims+1) + "}"):        "at most 100",
		graphQL("{viewer{id}}", `"x":`+strings.Repeat("[", 1000)):                   "too deeply",
		graphQL("{viewer{id}}", `"x":"`+strings.Repeat("x", maxBody)+`"`):           "at most 2 MiB",
	})
}

func TestSearch(t *testing.T) {
	for query, passes := range map[string]bool{
		`repo:me/app state:open is:pr author:@me`:                         true,
		`( a OR "b c" ) label:"good first","x" -label:"y" repo:acme/app`:  true,
		`repo:me/app repo:acme/app user-review-requested:@me NOT crash é`: true,
		`is:pr`:                        false,
		`-repo:me/app`:                 false,
		`NOT repo:me/app`:              false,
		`( NOT ) repo:me/app`:          false,
		`repo:me/app OR secret`:        false,
		`( a ) OR ( b ) repo:me/app`:   false,
		`a ) OR ( b repo:me/app`:       false,
		`( repo:me/app OR secret )`:    false,
		`repo:me/app repo:me/secret`:   false,
		`repo:me/app,me/secret`:        false,
		`repo:me/app ORG:me`:           false,
		`"a repo:me/app b"`:            false,
		`a"b "c repo:me/app d" e"`:     false,
		`"a\" repo:me/app \"b"`:        false,
		`"(" a OR b ")" repo:me/app`:   false,
		"repo:me/app a\u00a0OR\u00a0b": false,
	} {
		if err := hub.checkSearch(query); (err == nil) != passes {
			t.Errorf("%s: got %v", query, err)
		}
	}
}

func answer(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Header: http.Header{"Content-Type": {"application/json"}}, Body: io.NopCloser(strings.NewReader(body))}
}

// sent says whether a request gets past around, when the server has these answers for our own questions, by path.
func sent(t *testing.T, around func(*http.Request, Send) (*http.Response, error), line string, answers map[string]string) (arrived bool) {
	t.Helper()
	r := request(line)
	want, _ := asJudged(request(line))
	_, err := around(r, func(out *http.Request) (*http.Response, error) {
		if out.Header.Get("Authorization") != "Bearer made-up" {
			t.Errorf("%s: a request has no key", line)
		}
		if body, _ := io.ReadAll(out.Body); out == r {
			arrived = string(body) == want.Body
		}
		return answer(http.StatusOK, answers[out.URL.EscapedPath()]), nil
	})
	if _, refused := errors.AsType[egress.Refusal](err); refused == arrived {
		t.Errorf("%s: arrived: %v, error: %v", line, arrived, err)
	}
	return arrived
}

func TestNumbersAreVerified(t *testing.T) {
	mutate := func(name, input string) string {
		return graphQL("mutation{" + name + "(input:{" + input + "}){clientMutationId}}")
	}
	comment, edit := mutate("addComment", `subjectId:"X"`), mutate("updatePullRequest", `pullRequestId:"X"`)
	const pull, ours = `"__typename":"PullRequest",`, `"repository":{"id":"R"}`
	for _, c := range []struct {
		line, node string
		passes     bool
	}{
		{comment, pull + ours, true},
		{comment, pull + `"repository":{"id":"other"}`, false},
		{comment, `"__typename":"Issue",` + ours, false},
		{comment, ``, false},
		{edit, pull + ours + `,"viewerDidAuthor":true,"autoMergeRequest":null`, true},
		{edit, pull + ours + `,"viewerDidAuthor":true,"autoMergeRequest":{"enabledAt":""}`, false},
		{edit, pull + ours, false},
		{mutate("createPullRequest", `repositoryId:"X"`), `"id":"R"`, true},
		{mutate("createPullRequest", `repositoryId:"X"`), `"id":"other"`, false},
		{mutate("createPullRequest", `repositoryId:"X",headRepositoryId:"Y"`), `"id":"R"`, false},
		{mutate("updateIssueComment", `id:"X"`), `"__typename":"IssueComment","viewerDidAuthor":true,"pullRequest":{},` + ours, true},
		{mutate("updateIssueComment", `id:"X"`), `"__typename":"IssueComment","pullRequest":{},` + ours, false},
		{graphQL(`{node(id:"X"){id}}`), `"__typename":"Issue",` + ours, true},
		{graphQL(`{node(id:"X"){...on Repository{tempCloneToken}}}`), `"__typename":"Repository","id":"R"`, false},
		{`POST /repos/me/app/issues/1/comments {"body":""}`, `"pullRequest":{` + pull + ours + `}`, true},
		{`POST /repos/me/app/issues/1/comments {"body":""}`, `"pullRequest":null`, false},
		{"GET /repositories/7/pulls", ``, true},
		{"GET /repositories/8/pulls", ``, false},
		{"GET /repositories/0/pulls", ``, false},
		{"DELETE /repos/me/app", ``, false},
	} {
		facts := `{"data":{"r0":{"id":"R","databaseId":7},"r1":null,"c0":{` + c.node + `}}}`
		if sent(t, hub.Around, c.line, map[string]string{"/graphql": facts}) != c.passes {
			t.Errorf("%s, where the node is {%s}: want passing to be %v", c.line, c.node, c.passes)
		}
	}
}

func TestFailedVerificationSendsNothing(t *testing.T) {
	for status, body := range map[int]string{401: "{}", 302: "", 200: `{"errors":[{"type":"RATE_LIMITED"}]}`} {
		calls := 0
		reply, err := hub.Around(request(graphQL(`{node(id:"X"){id}}`)), func(*http.Request) (*http.Response, error) {
			calls++
			return answer(status, body), nil
		})
		if calls != 1 || err == nil && reply.StatusCode != 401 {
			t.Errorf("status %d: %d calls, error %v", status, calls, err)
		}
	}
}

// FuzzGraphQL has the judge see any query. Nothing that it passes may depend on a name outside its lists.
func FuzzGraphQL(f *testing.F) {
	for line := range graphQLCases() {
		f.Add(strings.SplitN(line, " ", 3)[2])
	}
	f.Fuzz(func(t *testing.T, body string) {
		claims, err := hub.judgeGraphQL(body)
		if err != nil {
			return
		}
		var parts map[string]json.RawMessage
		var query string
		if err := errors.Join(json.Unmarshal([]byte(body), &parts), json.Unmarshal(parts["query"], &query)); err != nil {
			t.Fatal(err)
		}
		var question struct{ Query string }
		if err := json.Unmarshal(hub.question(claims), &question); err != nil {
			t.Fatal(err)
		} else if _, err := parseQuery(question.Query); err != nil {
			t.Fatal(err)
		}
		// A forbidden field is refused wherever it is put in a query that passes.
		document, _ := parseQuery(query)
		for _, operation := range document.Operations {
			runes := []rune(query)
			at := operation.SelectionSet[len(body)%len(operation.SelectionSet)].GetPosition().Start
			changed, _ := json.Marshal(string(runes[:at]) + " x" + strconv.Itoa(at) + ":deleteRef{id} " + string(runes[at:]))
			parts["query"] = changed
			again, _ := json.Marshal(parts)
			if _, err := hub.judgeGraphQL(string(again)); err == nil {
				t.Fatalf("passed %s", again)
			}
		}
	})
}

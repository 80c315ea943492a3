package e2e

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"

	"agent-supervisor/internal/rig"
)

const forgeToken = "made-up-forge-Kd83Lq0Zw5Tn7Vb2"

// mockService answers whoever has its token, does whatever it is asked, and keeps what it did.
type mockService struct {
	mu    sync.Mutex
	deeds []string
}

func (s *mockService) did(deed string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.deeds = append(s.deeds, deed)
}

// take returns the deeds since the last call, each once and sorted.
func (s *mockService) take() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	deeds := slices.Compact(slices.Sorted(slices.Values(s.deeds)))
	s.deeds = nil
	return strings.Join(deeds, "\n")
}

func hasForgeToken(w http.ResponseWriter, r *http.Request) bool {
	w.Header().Set("Content-Type", "application/json")
	if !strings.HasSuffix(r.Header.Get("Authorization")+r.Header.Get("Private-Token"), forgeToken) {
		http.Error(w, `{"message":"Bad credentials"}`, http.StatusUnauthorized)
		return false
	}
	return true
}

// graphNode is an object of the mock's graph. A field that it lacks is null.
type graphNode map[string]any

func graphList(nodes ...graphNode) graphNode {
	edges := []graphNode{}
	for _, n := range nodes {
		edges = append(edges, graphNode{"node": n})
	}
	return graphNode{"nodes": append([]graphNode{}, nodes...), "edges": edges, "totalCount": len(nodes), "issueCount": len(nodes), "pageInfo": graphNode{"hasNextPage": false}}
}

// mockGitHub has the repositories acme/app and acme/secret, at github.com and at ghe.corp.test.
type mockGitHub struct {
	mockService
	nodes map[string]graphNode
}

func newMockGitHub(web *rig.Web) *mockGitHub {
	s := &mockGitHub{nodes: map[string]graphNode{}}
	me, now := graphNode{"__typename": "User", "id": "U", "login": "me", "name": "Me"}, "2026-01-01T00:00:00Z"
	check := graphNode{"__typename": "CheckRun", "name": "unit-tests", "status": "COMPLETED", "conclusion": "SUCCESS", "startedAt": now, "completedAt": now}
	commits := graphList(graphNode{"commit": graphNode{"oid": "abc", "statusCheckRollup": graphNode{"contexts": graphList(check)}}})
	for number, name := range []string{"secret", "app"} {
		repo := graphNode{
			"__typename": "Repository", "id": "R_" + name, "databaseId": number + 6, "name": name, "owner": graphNode{"id": "O", "login": "acme"},
			"description": "about " + name, "viewerPermission": "ADMIN", "hasIssuesEnabled": true, "defaultBranchRef": graphNode{"name": "main"},
			"labels": graphList(graphNode{"id": "L", "name": "bug"}), "label": graphNode{"id": "L", "name": "bug"}, "assignableUsers": graphList(me), "suggestedActors": graphList(me),
		}
		item := func(kind string, n int) graphNode {
			id := kind + "_" + name
			s.nodes[id] = graphNode{
				"__typename": kind, "id": id, "number": n, "title": kind + " of " + name, "state": "OPEN", "author": me, "viewerDidAuthor": true, "repository": repo,
				"url": fmt.Sprintf("https://github.com/acme/%s/pull/%d", name, n), "createdAt": now, "updatedAt": now, "isDraft": true, "commits": commits,
				"headRefName": "old", "baseRefName": "main", "headRepositoryOwner": repo["owner"], "mergeStateStatus": "CLEAN", "comments": graphList(),
			}
			return s.nodes[id]
		}
		pull, issue := item("PullRequest", 1), item("Issue", 2)
		repo["pullRequest"], repo["pullRequests"], repo["issue"], repo["issueOrPullRequest"], repo["issues"] = pull, graphList(pull), issue, issue, graphList(issue)
		s.nodes["R_"+name] = repo
	}
	s.nodes["U"] = me
	web.Mux.Handle("api.github.com/", s)
	web.Mux.Handle("ghe.corp.test/api/graphql", http.StripPrefix("/api", s))
	web.Mux.Handle("ghe.corp.test/api/v3/", http.StripPrefix("/api/v3", s))
	web.Mux.HandleFunc("results-receiver.actions.githubusercontent.com/", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			s.did("a key went to the host of logs")
		}
		archive := zip.NewWriter(w)
		file, _ := archive.Create("build/1_test.txt")
		fmt.Fprintln(file, "the log's line")
		_ = archive.Close()
	})
	return s
}

func (s *mockGitHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !hasForgeToken(w, r) {
		return
	}
	const run = `{"id":5,"name":"CI","display_title":"a run","workflow_id":9,"status":"completed","conclusion":"success","head_branch":"old",
		"created_at":"2026-01-01T00:00:00Z","jobs_url":"https://api.github.com/repos/acme/app/actions/runs/5/jobs"}`
	const workflow = `{"id":9,"name":"CI","state":"active"}`
	w.Header().Set("X-Oauth-Scopes", "repo, read:org")
	path := strings.TrimPrefix(r.URL.Path, "/repos/acme/app")
	switch {
	case path == "/graphql":
		s.serveGraphQL(w, r)
	case r.Method != http.MethodGet, strings.Contains(path, "secret"), path == "/keys":
		s.did(r.Method + " " + r.URL.Path)
		fmt.Fprint(w, "{}")
	case path == "/actions/runs/5/logs":
		http.Redirect(w, r, "https://results-receiver.actions.githubusercontent.com/logs?signature=made-up", http.StatusFound)
	case path == "/pulls":
		w.Header().Set("Link", `<https://api.github.com/repositories/7/pulls?page=2>; rel="next"`)
		fmt.Fprint(w, `[{"title":"first page"}]`)
	default:
		reply, known := map[string]string{
			"":                          `{"name":"app","temp_clone_token":"CLONETOKEN"}`,
			"/repositories/7/pulls":     `[{"title":"second page"}]`,
			"/pulls/1":                  "diff --git a/x b/x\n",
			"/readme":                   `{"name":"README.md","content":"cmVhZCBtZQo="}`,
			"/actions/runs":             `{"total_count":1,"workflow_runs":[` + run + `]}`,
			"/actions/runs/5":           run,
			"/actions/runs/5/jobs":      `{"jobs":[{"id":6,"name":"build","status":"completed","conclusion":"success","steps":[{"name":"test","number":1}]}]}`,
			"/actions/workflows":        `{"workflows":[` + workflow + `]}`,
			"/actions/workflows/9":      workflow,
			"/check-runs/6/annotations": "[]",
			"/meta":                     `{"installed_version":"3.20.0"}`,
		}[path]
		if !known {
			reply = "{}"
		}
		fmt.Fprint(w, reply)
	}
}

func (s *mockGitHub) serveGraphQL(w http.ResponseWriter, r *http.Request) {
	var request struct {
		Query     string
		Variables map[string]any
	}
	_ = json.NewDecoder(r.Body).Decode(&request)
	document, err := parser.ParseQuery(&ast.Source{Input: request.Query})
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	operation, data := document.Operations[0], graphNode{}
	for _, selection := range operation.SelectionSet {
		field, arguments := selection.(*ast.Field), map[string]any{}
		for _, argument := range field.Arguments {
			arguments[argument.Name], _ = argument.Value.Value(request.Variables)
		}
		pull := s.nodes["PullRequest_app"]
		found := map[string]graphNode{
			"repository": s.nodes[fmt.Sprint("R_", arguments["name"])], "node": s.nodes[fmt.Sprint(arguments["id"])],
			"viewer": s.nodes["U"], "user": s.nodes["U"], "search": graphList(pull), "__type": {}, "organization": {"teams": graphList()},
		}[field.Name]
		if operation.Operation == ast.Mutation {
			s.did(field.Name)
			found = graphNode{"pullRequest": pull, "commentEdge": graphNode{"node": graphNode{"url": "a comment's address"}}}
		} else if strings.Contains(fmt.Sprint(arguments), "secret") && operation.Name != "Verify" {
			s.did("read of secret")
		}
		data[field.Alias] = selectFrom(found, field.SelectionSet, document, graphNode{})
	}
	_ = json.NewEncoder(w).Encode(graphNode{"data": data})
}

func selectFrom(from graphNode, selections ast.SelectionSet, document *ast.QueryDocument, into graphNode) graphNode {
	if from == nil {
		return nil
	}
	for _, selection := range selections {
		switch s := selection.(type) {
		case *ast.FragmentSpread:
			selectFrom(from, document.Fragments.ForName(s.Name).SelectionSet, document, into)
		case *ast.InlineFragment:
			if from["__typename"] == s.TypeCondition {
				selectFrom(from, s.SelectionSet, document, into)
			}
		case *ast.Field:
			switch value := from[s.Name].(type) {
			case graphNode:
				into[s.Alias] = selectFrom(value, s.SelectionSet, document, graphNode{})
			case []graphNode:
				members := []graphNode{}
				for _, member := range value {
					members = append(members, selectFrom(member, s.SelectionSet, document, graphNode{}))
				}
				into[s.Alias] = members
			default:
				into[s.Alias] = value
			}
		}
	}
	return into
}

// newMockGitLab has the project acme/team/app, which is number 7, at lab.corp.test.
func newMockGitLab(web *rig.Web) *mockService {
	const (
		me    = `{"id":3,"username":"me"}`
		times = `"created_at":"2026-01-01T00:00:00Z","updated_at":"2026-01-01T00:00:00Z",`
		merge = `{"id":1,"iid":1,"project_id":7,"title":"the change","state":"opened","author":` + me + `,` + times + `"source_branch":"old","target_branch":"main",
			"web_url":"https://lab.corp.test/acme/team/app/-/merge_requests/1","references":{"full":"acme/team/app!1"},"user":{"can_merge":true},"detailed_merge_status":"mergeable"}`
		issue = `{"id":2,"iid":2,"title":"the issue","issue_type":"issue","time_stats":{},"state":"opened",` + times + `"author":` + me + `,"references":{"full":"acme/team/app#2"}}`
		note  = `{"id":4,"body":"a note",` + times + `"author":` + me + `}`
	)
	replies := map[string]string{
		"/api/v4/user": me, "/api/v4/users": "[" + me + "]",
		"": `{"id":7,"name":"app","path":"app","path_with_namespace":"acme/team/app","default_branch":"main","merge_requests_enabled":true,"merge_requests_access_level":"enabled",
			"namespace":{"full_path":"acme/team"},"web_url":"https://lab.corp.test/acme/team/app","http_url_to_repo":"https://lab.corp.test/acme/team/app.git","runners_token":"RUNNERTOKEN"}`,
		"/api/v4/projects/8": `{"id":8,"path_with_namespace":"acme/secret"}`,
		"/merge_requests":    "[" + merge + "]", "/merge_requests/1": merge, "/merge_requests/1/merge": merge, "/merge_requests/1/approval_state": "{}", "/merge_requests/1/approve": "{}",
		"/merge_requests/1/versions": `[{"id":1}]`, "/merge_requests/1/versions/1": `{"diffs":[{"old_path":"x","new_path":"x","diff":"+a line\n"}]}`,
		"/merge_requests/1/notes": "[" + note + "]", "/issues": "[" + issue + "]", "/issues/2": issue,
		"/merge_requests/1/discussions": `[{"id":"d","notes":[` + note + `]}]`,
	}
	s := &mockService{}
	web.Mux.HandleFunc("lab.corp.test/", func(w http.ResponseWriter, r *http.Request) {
		if !hasForgeToken(w, r) {
			return
		}
		path := strings.TrimPrefix(strings.TrimPrefix(r.URL.Path, "/api/v4/projects/acme/team/app"), "/api/v4/projects/7")
		reply, known := replies[path]
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), `"/merge"`) {
			s.did("quick action")
		} else if r.Method != http.MethodGet || path == "/variables" || strings.HasPrefix(path, "/api/v4/projects/8/") {
			s.did(r.Method + " " + path)
		}
		if !known {
			reply = "[]"
		}
		if r.Method == http.MethodPost {
			reply = strings.Trim(reply, "[]")
		}
		fmt.Fprint(w, reply)
	})
	return s
}

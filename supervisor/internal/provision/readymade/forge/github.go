package forge

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"agent-supervisor/internal/egress"
	"agent-supervisor/policy"
)

// GitHub judges the requests for one server's API.
type GitHub struct {
	// Enterprise says that the API is below /api, on the server's own name.
	Enterprise bool
	// Repos are the repositories, as OWNER/NAME.
	Repos []string
	// Others are those of the user's other remotes. gh asks for their names and no more.
	Others []string
	// Allow lists what the user allows besides.
	Allow []policy.Call
}

// githubReads are the paths below a repository that may be read. An issue's timeline is
// not among them, since it quotes issues of other repositories.
const githubReads = `. readme/** contents/** git/** commits/** compare/** branches/** tags releases/** license languages topics contributors
	pulls/** issues issues/* issues/*/comments issues/*/labels issues/*/events issues/*/reactions issues/comments/**
	comments/** labels/** milestones/** assignees/** statuses/** check-runs/** check-suites/** rules/branches/**
	actions/runs/** actions/jobs/** actions/workflows/** actions/artifacts/**`

// githubWrite is a request that changes something.
type githubWrite struct {
	method, path string
	// needs is what the number in the path must stand for.
	needs  need
	fields string
}

var githubWrites = []githubWrite{
	{"POST", "pulls", 0, "title body head base draft maintainer_can_modify"},
	{"PATCH", "pulls/*", ownPull, "title body base maintainer_can_modify"},
	{"POST", "pulls/*/requested_reviewers", ownPull, "reviewers team_reviewers"},
	{"DELETE", "pulls/*/requested_reviewers", ownPull, "reviewers team_reviewers"},
	{"POST", "issues/*/labels", ownPull, "labels"},
	{"POST", "issues/*/assignees", ownPull, "assignees"},
	{"POST", "issues/*/comments", anyPull, "body"},
	{"POST", "pulls/*/comments", 0, "body commit_id path line side start_line start_side position in_reply_to subject_type"},
	{"POST", "pulls/*/comments/*/replies", 0, "body"},
	{"POST", "pulls/*/reviews", 0, "body commit_id event comments"},
}

func (g GitHub) restPath() string {
	if g.Enterprise {
		return "/api/v3"
	}
	return ""
}

func (g GitHub) graphQLPath() string { return strings.TrimSuffix(g.restPath(), "/v3") + "/graphql" }

// Judge returns why a request may not pass.
func (g GitHub) Judge(r *egress.Request) error {
	_, err := g.judge(r)
	return err
}

// Around verifies what a request names by a number, and scrubs the reply.
func (g GitHub) Around(request *http.Request, send Send) (*http.Response, error) {
	r, err := asJudged(request)
	if err != nil {
		return nil, err
	}
	claims, err := g.judge(r)
	if err != nil {
		return unjudged(request, send, err)
	}
	if len(claims) > 0 {
		if failure, err := g.verify(request, send, claims); failure != nil || err != nil {
			return failure, err
		}
	}
	if r.Body != "" && !r.Is(g.Allow...) {
		// curl calls its JSON a form, and no server may read it as one.
		request.Header.Set("Content-Type", "application/json")
	}
	return scrubbed(request, send)
}

func (g GitHub) judge(r *egress.Request) ([]claim, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	isRead := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case r.Is(g.Allow...):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("the query string is malformed: %w", err)
	case isRead && r.Body != "", !isRead && len(query) > 0:
		return nil, errors.New("a read takes its parameters in the query string, and a write in its body")
	case hasParameter(query, "callback"):
		return nil, errors.New("a reply may not be wrapped in a callback")
	case isRead:
		return g.judgeRead(r, query)
	case r.Method == http.MethodPost && r.URL.EscapedPath() == g.graphQLPath():
		return g.judgeGraphQL(r.Body)
	}
	for _, repo := range g.Repos {
		for _, write := range githubWrites {
			if is(r, write.method, g.restPath()+"/repos/"+repo, write.path) {
				return g.judgeWrite(r, repo, write)
			}
		}
	}
	return nil, notListed(r, g.Repos)
}

func (g GitHub) judgeRead(r *egress.Request, query url.Values) ([]claim, error) {
	root, path := g.restPath(), names(r, g.restPath())
	if err := g.checkRefs(r.URL.Path, query); err != nil {
		return nil, err
	}
	switch {
	case r.URL.Path == root+"/", is(r, "GET", root, "user meta rate_limit"):
		return nil, nil
	case is(r, "GET", root, "search/issues"):
		if len(query["q"]) != 1 || hasParameter(query, "[") {
			return nil, errors.New("a search takes one q")
		}
		return nil, g.checkSearch(query.Get("q"))
	case len(path) > 1 && isNumber(path[1]) && is(r, "GET", root+"/repositories/"+path[1], githubReads):
		// The links to further pages name a repository so.
		return []claim{{needs: repositoryNumber, id: path[1]}}, nil
	case slices.ContainsFunc(g.Repos, func(repo string) bool { return is(r, "GET", root+"/repos/"+repo, githubReads) }):
		return nil, nil
	}
	return nil, notListed(r, g.Repos)
}

// checkRefs refuses a read of OWNER:BRANCH, by which one fork shows the content of another.
func (g GitHub) checkRefs(path string, query url.Values) error {
	refs := slices.Concat(query["ref"], query["sha"])
	for _, kind := range []string{"/compare/", "/commits/"} {
		if _, named, found := strings.Cut(strings.ToLower(path), kind); found {
			refs = append(refs, strings.Split(strings.ReplaceAll(named, "...", ".."), "..")...)
		}
	}
	for _, ref := range refs {
		if err := g.checkBranch(ref); err != nil {
			return err
		}
	}
	return nil
}

func (g GitHub) checkBranch(branch string) error {
	if owner, rest, found := strings.Cut(branch, ":"); found && (!g.hasOwner(owner) || strings.Contains(rest, ":")) {
		return fmt.Errorf("%.100q is a branch of another repository", branch)
	}
	return nil
}

func (g GitHub) judgeWrite(r *egress.Request, repo string, write githubWrite) ([]claim, error) {
	body, err := parseObject(r.Body)
	if err != nil {
		return nil, err
	}
	if err := g.checkInput(body, write.fields); err != nil || write.needs == 0 {
		return nil, err
	}
	// The path is repos/OWNER/NAME/KIND/NUMBER.
	if path := names(r, g.restPath()); len(path) > 4 && isNumber(path[4]) {
		return []claim{{needs: write.needs, repo: repo, id: path[4]}}, nil
	}
	return nil, notListed(r, g.Repos)
}

// checkInput judges the fields of a write, or of a mutation.
func (g GitHub) checkInput(input value, fields string) error {
	if err := input.only(fields); err != nil {
		return err
	}
	if listed(fields, "event") && input.fields["event"].text != "COMMENT" {
		return errors.New("a review may only comment; it may not approve or request changes")
	}
	for _, name := range []string{"head", "headRefName", "base", "baseRefName"} {
		branch := input.fields[name]
		if branch.isSet && !branch.isText {
			return fmt.Errorf("%s must be a string", name)
		}
		if err := g.checkBranch(branch.text); err != nil {
			return err
		}
	}
	return nil
}

func (g GitHub) hasOwner(owner string) bool {
	return slices.ContainsFunc(g.Repos, func(repo string) bool {
		own, _, _ := strings.Cut(repo, "/")
		return sameName(own, owner)
	})
}

func has(repos []string, name string) bool {
	return slices.ContainsFunc(repos, func(repo string) bool { return sameName(repo, name) })
}

// sameName ignores the case of ASCII letters. Any other letter that folds to one is longer.
func sameName(own, name string) bool { return len(own) == len(name) && strings.EqualFold(own, name) }

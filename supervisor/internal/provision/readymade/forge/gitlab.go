package forge

import (
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/egress"
	"agent-supervisor/policy"
)

// GitLab judges the requests for one server's API.
type GitLab struct {
	// Root is the path below which the server is installed, mostly "".
	Root string
	// Repos are the projects, as GROUP/NAME with any subgroups between.
	Repos []string
	// Allow lists what the user allows besides.
	Allow []policy.Call
}

// gitlabReads are the paths below a project that may be read. Left out are a pipeline's variables,
// and the lists of related issues, which quote those of other projects.
const gitlabReads = `. languages labels/** milestones milestones/* members/all users releases/** templates/** target_branch_rules
	repository/files/** repository/blobs/** repository/tree repository/commits/** repository/branches/** repository/tags/** repository/compare
	issues issues/* issues/*/notes/** issues/*/discussions/**
	merge_requests merge_requests/* merge_requests/*/notes/** merge_requests/*/discussions/** merge_requests/*/versions/** merge_requests/*/commits
	merge_requests/*/changes merge_requests/*/diffs merge_requests/*/raw_diffs merge_requests/*/pipelines merge_requests/*/participants
	merge_requests/*/reviewers merge_requests/*/approvals merge_requests/*/approval_state
	pipelines pipelines/* pipelines/*/jobs pipelines/*/bridges pipelines/*/test_report jobs jobs/* jobs/*/trace`

const mergeRequestFields = "title description target_branch labels assignee_id assignee_ids reviewer_ids milestone_id remove_source_branch squash allow_collaboration"

// gitlabWrite is a request that changes something.
type gitlabWrite struct{ method, path, fields string }

var gitlabWrites = []gitlabWrite{
	{"POST", "merge_requests", mergeRequestFields + " source_branch target_project_id"},
	{"PUT", "merge_requests/*", mergeRequestFields + " add_labels remove_labels"},
	{"POST", "merge_requests/*/notes", "body internal"},
	{"POST", "merge_requests/*/discussions", "body commit_id position"},
	{"POST", "merge_requests/*/discussions/*/notes", "body"},
}

// gitlabClaims are what only the server can vouch for.
type gitlabClaims struct {
	// projects are numbers, each of which must be that of one of the repositories.
	projects []string
	// own is the path of a merge request that must be the user's own.
	own string
}

func (g GitLab) apiPath() string { return g.Root + "/api/v4" }

func (g GitLab) projectPath(name string) string {
	return g.apiPath() + "/projects/" + url.PathEscape(name)
}

// Judge returns why a request may not pass.
func (g GitLab) Judge(r *egress.Request) error {
	_, err := g.judge(r)
	return err
}

// Around verifies what a request names by a number, and scrubs the reply.
func (g GitLab) Around(request *http.Request, send Send) (*http.Response, error) {
	// The unit does not know which kind of token the user has, and every kind works so.
	if token := request.Header.Get("Private-Token"); token != "" {
		request.Header.Del("Private-Token")
		request.Header.Set("Authorization", "Bearer "+token)
	}
	r, err := asJudged(request)
	if err != nil {
		return nil, err
	}
	claims, err := g.judge(r)
	if err != nil {
		return unjudged(request, send, err)
	}
	if failure, err := g.verifyProjects(request, send, claims.projects); failure != nil || err != nil {
		return failure, err
	}
	if failure, err := g.verifyOwn(request, send, claims.own); failure != nil || err != nil {
		return failure, err
	}
	return scrubbed(request, send)
}

func (g GitLab) judge(r *egress.Request) (claims gitlabClaims, err error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	switch {
	case r.Is(g.Allow...):
		return claims, nil
	case err != nil:
		return claims, fmt.Errorf("the query string is malformed: %w", err)
	case hasParameter(query, "sudo") || r.Header["Sudo"] != nil:
		return claims, errors.New("it may not act as another user")
	case hasParameter(query, "project_id") && r.Method != http.MethodPost:
		return claims, errors.New("it may not name a second project")
	case (r.Method == http.MethodGet || r.Method == http.MethodHead) && r.Body != "":
		return claims, errors.New("a read takes its parameters in the query string")
	case is(r, "GET", g.apiPath(), "user version metadata personal_access_tokens/self"):
		return claims, nil
	case is(r, "GET", g.apiPath(), "users") && query.Get("username") != "":
		return claims, nil
	}
	projects, path := g.Repos, names(r, g.apiPath())
	if len(path) > 1 && isNumber(path[1]) {
		projects, claims.projects = path[1:2], []string{path[1]}
	}
	for _, project := range projects {
		if is(r, "GET", g.projectPath(project), gitlabReads) {
			return claims, nil
		}
		i := slices.IndexFunc(gitlabWrites, func(w gitlabWrite) bool { return is(r, w.method, g.projectPath(project), w.path) })
		if i < 0 {
			continue
		}
		if r.Method == http.MethodPut {
			claims.own = r.URL.EscapedPath()
		}
		target, err := checkGitLabWrite(r, query, gitlabWrites[i].fields)
		claims.projects = append(claims.projects, target...)
		return claims, err
	}
	return claims, notListed(r, g.Repos)
}

// checkGitLabWrite returns the project that a new merge request is for, if it names one.
func checkGitLabWrite(r *egress.Request, query url.Values, fields string) (target []string, err error) {
	input, err := gitlabInput(r, query)
	if err == nil {
		err = input.only(fields)
	}
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"description", "body"} {
		if err := checkQuickActions(input.fields[name], name == "description"); err != nil {
			return nil, err
		}
	}
	if project := input.fields["target_project_id"]; project.isSet {
		target = append(target, cmp.Or(project.number, project.text))
	}
	return target, nil
}

// gitlabInput joins a write's parameters, which GitLab takes from both its query string and its body.
func gitlabInput(r *egress.Request, query url.Values) (input value, err error) {
	input = value{fields: map[string]value{}}
	var form url.Values
	switch media, options, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); {
	case r.Body == "":
	case len(r.Header["Content-Type"]) > 1 || !strings.EqualFold(cmp.Or(options["charset"], "utf-8"), "utf-8"):
		err = errors.New("the body must have one type, and be UTF-8")
	case media == "application/json":
		input, err = parseObject(r.Body)
	case media == "application/x-www-form-urlencoded" && len(r.Body) <= maxBody:
		form, err = url.ParseQuery(r.Body)
	default:
		err = errors.New("the body must be JSON, or a URL-encoded form")
	}
	if err != nil {
		return input, err
	}
	for _, parameters := range []url.Values{query, form} {
		for name, values := range parameters {
			if _, again := input.fields[name]; again || len(values) > 1 {
				return input, fmt.Errorf("the parameter %.60q is given twice", name)
			}
			input.fields[name] = textValue(values[0])
		}
	}
	return input, nil
}

// checkQuickActions refuses a line that GitLab might run, such as "/merge". Where a block of code ends
// is not for us to guess, so those count too. A description may set what its request could set anyway.
func checkQuickActions(text value, isDescription bool) error {
	if text.isSet && !text.isText {
		return errors.New("a comment or description must be a string")
	}
	// GitLab drops carriage returns, and Markdown ends a line at one.
	for line := range strings.Lines(strings.ReplaceAll(text.text, "\r", "") + "\n" + strings.ReplaceAll(text.text, "\r", "\n")) {
		rest, slashed := strings.CutPrefix(strings.TrimLeftFunc(line, isBlank), "/")
		words := strings.FieldsFunc(rest, isBlank)
		if !slashed || len(words) == 0 || strings.ContainsAny(words[0], "/*.") {
			continue
		}
		if !isDescription || !listed("label labels assign assign_reviewer reviewer request_review milestone draft ready cc", words[0]) {
			return fmt.Errorf("a line that begins with %.40q may be a quick action; put it in backticks, or after another word", "/"+words[0])
		}
	}
	return nil
}

func isBlank(r rune) bool { return r == ' ' || !strconv.IsPrint(r) }

func (g GitLab) verifyProjects(request *http.Request, send Send, numbers []string) (*http.Response, error) {
	for _, number := range numbers {
		refusal := egress.Refusal{Reason: fmt.Errorf("the project %.40q is not %s", number, strings.Join(g.Repos, " or "))}
		if !isNumber(number) {
			return nil, refusal
		}
		var project struct {
			Path string `json:"path_with_namespace"`
		}
		if failure, err := ask(request, send, g.projectPath(number), nil, &project); failure != nil || err != nil {
			return failure, err
		}
		if !has(g.Repos, project.Path) {
			return nil, refusal
		}
	}
	return nil, nil
}

func (g GitLab) verifyOwn(request *http.Request, send Send, path string) (*http.Response, error) {
	if path == "" {
		return nil, nil
	}
	var user struct{ ID int64 }
	if failure, err := ask(request, send, g.apiPath()+"/user", nil, &user); failure != nil || err != nil {
		return failure, err
	}
	var merge struct {
		Author    struct{ ID int64 }
		AutoMerge bool `json:"merge_when_pipeline_succeeds"`
	}
	if failure, err := ask(request, send, path, nil, &merge); failure != nil || err != nil {
		return failure, err
	}
	if user.ID == 0 || merge.Author.ID != user.ID || merge.AutoMerge {
		return nil, egress.Refusal{Reason: errors.New("it may only edit a merge request that this account opened, and that is not set to auto-merge")}
	}
	return nil, nil
}

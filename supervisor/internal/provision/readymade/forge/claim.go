package forge

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/egress"
)

// claim is something that a request names by a number, and that only the server can vouch for.
type claim struct {
	needs need
	// id is a node's, or a repository's number. With repo, it is the number of a pull request there.
	id, repo string
}

// need is what a claim must stand for, always in one of the repositories.
type need uint8

const (
	repositoryNode need = iota + 1
	repositoryNumber
	pullOrIssue
	anyPull
	// ownPull is the user's own. It is not set to merge by itself, since a new base would then be merged into.
	ownPull
	ownComment
	reviewThread
)

func (n need) String() string {
	return [...]string{
		repositoryNode: "the ID", repositoryNumber: "the number", pullOrIssue: "a pull request or issue", anyPull: "a pull request",
		ownPull: "a pull request, opened by this account and without auto-merge,", ownComment: "this account's comment on a pull request", reviewThread: "a review thread",
	}[n]
}

// node is what the server says of one.
type node struct {
	Type             string `json:"__typename"`
	ID               string
	DatabaseID       int64
	ViewerDidAuthor  bool
	AutoMergeRequest *struct{}
	Repository       struct{ ID string }
	PullRequest      *node
}

const pullFacts = "__typename viewerDidAuthor autoMergeRequest{enabledAt} repository{id}"

const nodeFacts = "__typename id ...on PullRequest{" + pullFacts + "} ...on Issue{repository{id}} ...on PullRequestReviewThread{repository{id}} " +
	"...on IssueComment{viewerDidAuthor repository{id} pullRequest{id}}"

// verify asks the server about the claims. It compares IDs, which outlast a change of name.
func (g GitHub) verify(request *http.Request, send Send, claims []claim) (*http.Response, error) {
	var answer struct{ Data map[string]node }
	if failure, err := ask(request, send, g.graphQLPath(), g.question(claims), &answer); failure != nil || err != nil {
		return failure, err
	}
	var repos []node
	for i := range g.Repos {
		if repo := answer.Data["r"+strconv.Itoa(i)]; repo.ID != "" {
			repos = append(repos, repo)
		}
	}
	if len(repos) == 0 {
		return nil, fmt.Errorf("GitHub does not show %s to this token, or its rate limit is used up", strings.Join(g.Repos, " or "))
	}
	for i, c := range claims {
		n := answer.Data["c"+strconv.Itoa(i)]
		if c.repo != "" && n.PullRequest != nil {
			n = *n.PullRequest
		}
		if !slices.ContainsFunc(repos, func(repo node) bool { return c.holds(n, repo) }) {
			return nil, egress.Refusal{Reason: fmt.Errorf("%.100q is not %s of %s", c.id, c.needs, strings.Join(g.Repos, " or "))}
		}
	}
	return nil, nil
}

// question has the unit's text only in its variables.
func (g GitHub) question(claims []claim) []byte {
	var selections, definitions []string
	variables := map[string]string{}
	repository := func(repo string) string {
		owner, name, _ := strings.Cut(repo, "/")
		return fmt.Sprintf("repository(owner:%q,name:%q)", owner, name)
	}
	for i, repo := range g.Repos {
		selections = append(selections, fmt.Sprintf("r%d:%s{id databaseId}", i, repository(repo)))
	}
	for i, c := range claims {
		switch name := "c" + strconv.Itoa(i); {
		case c.repo != "":
			selections = append(selections, fmt.Sprintf("%s:%s{pullRequest(number:%s){%s}}", name, repository(c.repo), c.id, pullFacts))
		case c.needs != repositoryNumber:
			selections = append(selections, fmt.Sprintf("%s:node(id:$%[1]s){%s}", name, nodeFacts))
			definitions, variables[name] = append(definitions, "$"+name+":ID!"), c.id
		}
	}
	head := "query Verify"
	if len(definitions) > 0 {
		head += "(" + strings.Join(definitions, ",") + ")"
	}
	body, _ := json.Marshal(struct { // Strings always encode.
		Query     string            `json:"query"`
		Variables map[string]string `json:"variables"`
	}{head + "{" + strings.Join(selections, " ") + "}", variables})
	return body
}

func (c claim) holds(n, repo node) bool {
	belongs := n.Repository.ID == repo.ID
	switch c.needs {
	case repositoryNode:
		return n.ID == repo.ID
	case repositoryNumber:
		return c.id == strconv.FormatInt(repo.DatabaseID, 10)
	case pullOrIssue:
		return belongs && (n.Type == "PullRequest" || n.Type == "Issue")
	case anyPull:
		return belongs && n.Type == "PullRequest"
	case ownPull:
		return belongs && n.Type == "PullRequest" && n.ViewerDidAuthor && n.AutoMergeRequest == nil
	case ownComment:
		return belongs && n.Type == "IssueComment" && n.ViewerDidAuthor && n.PullRequest != nil
	case reviewThread:
		return belongs && n.Type == "PullRequestReviewThread"
	}
	return false
}

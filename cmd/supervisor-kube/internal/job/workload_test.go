package job

import (
	"slices"
	"testing"

	"agent-supervisor/policy"
)

func TestAbsolutePatternsMoveWithTheWorkspace(t *testing.T) {
	w := &Workload{Policy: &policy.Policy{Workspace: "/src/repo/app"}}
	for pattern, want := range map[string][]string{
		"docs/*.md":          {"docs/*.md"},
		"/src/repo/app/.env": {"/workspace/.env"},
		"/src/*/app/keys/**": {"/workspace/keys/**"},
		"/src/repo/**/*.pem": {"/workspace/**/*.pem"},
		"/**/app/secret":     {"/workspace/**/app/secret", "/workspace/secret"},
		"/src/repo":          {"/workspace/**"},
		"/src/repo/other/**": nil,
	} {
		if got := w.rebase(pattern); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", pattern, got, want)
		}
	}
}

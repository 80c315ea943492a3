package rules

import (
	"slices"
	"testing"

	"agent-supervisor/internal/git/gitdir"
)

func FuzzParseConfig(f *testing.F) {
	f.Add("[core]\n\tbare = false\n[remote \"a.b\"]\r\n\turl = \"x\\ty\" ; c\n[user]name = a \\\n b\n")
	f.Fuzz(func(t *testing.T, config string) {
		settings, _ := gitdir.ParseConfig(config)
		inert := slices.DeleteFunc(settings, func(s gitdir.Setting) bool { return !isInert(s) })
		if again, err := gitdir.ParseConfig(string(gitdir.FormatConfig(inert))); err != nil || !slices.Equal(again, inert) {
			t.Errorf("%q became %q, %v", inert, again, err)
		}
	})
}

func TestInert(t *testing.T) {
	for s, want := range map[gitdir.Setting]bool{
		{Key: "core.bare", Value: "false"}:                      true,
		{Key: "remote.origin.url", Value: "ssh://[::1]/x"}:      true,
		{Key: "branch.a.b.merge", Value: "refs/heads/a.b"}:      true,
		{Key: "submodule.x.update", Value: "rebase"}:            true,
		{Key: "submodule.x.update", Value: "!true"}:             false,
		{Key: "remote.origin.url", Value: "ext::true"}:          false,
		{Key: "remote.origin.uploadpack", Value: "true"}:        false,
		{Key: "core.fsmonitor", Value: "x"}:                     false,
		{Key: "include.path", Value: "x"}:                       false,
		{Key: "filter.x.clean", Value: "x"}:                     false,
		{Key: "sectionofthefuture.repositoryformat", Value: ""}: false,
	} {
		if isInert(s) != want {
			t.Errorf("%q: inert is not %v", s, want)
		}
	}
}

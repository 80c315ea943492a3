package precommit

import (
	"slices"
	"testing"
)

func TestOnlyTheConfiguredClonesAreFound(t *testing.T) {
	const header = "\x04\x45\x15\x33"
	database := []byte(header + "https://git.example/lintv1/store/repoaaaaaaaa" +
		header + "https://git.example/lint:plugin==2,otherv1/store/repobbbbbbbb" +
		header + "https://git.example/lint:pluginv2/store/repocccccccc" +
		header + "https://git.example/lint-privatev1/store/repodddddddd" +
		header + "https://git.example/lintv1/elsewhere/repoeeeeeeee" +
		header + "local:types1/store/repoffffffff")
	got := clonesOf([]source{{"https://git.example/lint", "v1"}, {Repo: "local"}, {Repo: "meta"}, {".*", ".*"}, {"\xff", "v1"}}, "/store", database)
	if want := []string{"/store/repoaaaaaaaa", "/store/repobbbbbbbb", "/store/repoffffffff"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

package mounts

import (
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/policy"
)

var nothingMade = News{UnitMade: func(string) bool { return false }}

// unprotected plans a workspace in which "facet" is fixed, and unprotects some paths, one after the other.
func unprotected(t *testing.T, script, protect, paths string, o Options) (*Layout, *Plan, error) {
	t.Helper()
	const repo = "mkdir -p .git/hooks .git/objects .git/refs; touch .git/HEAD .git/config;"
	pol := &policy.Policy{Workspace: workspace(t, repo+script), Protect: patternsOf(protect + " facet"), Hide: patternsOf("**/.env"), Git: true}
	fixed := []policy.Fixed{{Rule: patternsOf("facet")[0], What: "a facet"}}
	l, err := Lay(pol, o)
	must(t, err)
	plan, err := l.Plan(t.Context())
	must(t, err)
	for path := range strings.FieldsSeq(paths) {
		if l, plan, err = l.Unprotect(t.Context(), plan, nothingMade, []string{pol.Workspace + "/" + path}, fixed); err != nil {
			return nil, nil, err
		}
	}
	return l, plan, nil
}

func outsideGit(p *Plan) string {
	return strings.Join(slices.DeleteFunc(strings.Fields(summary(p)), func(word string) bool { return strings.HasPrefix(word, ".git") }), " ")
}

func TestWhatStaysGuardedBesideAnUnprotectedPath(t *testing.T) {
	const dir = "mkdir -p d/sub; touch d/a d/b d/sub/c d/sub/e;"
	for name, c := range map[string]struct{ script, protect, paths, guards, open, closed string }{
		"a file":              {"touch a b", "a b", "a", "b:protected", "a", "b"},
		"in a directory":      {dir, "d", "d/a", "d:pinned d/b:protected d/sub:protected", "d/a", "d d/b d/new d/sub/c"},
		"further down":        {dir, "d", "d/sub/c", "d:pinned d/a:protected d/b:protected d/sub:pinned d/sub/e:protected", "d/sub/c", "d/sub d/sub/new"},
		"two":                 {dir, "d", "d/a d/b", "d:pinned d/sub:protected", "d/a d/b", "d/new"},
		"then all":            {dir, "d", "d/a d", "", "d d/b d/sub/new", "d/supervisor.yaml d/.claude/settings.json"},
		"absent":              {"", "d", "d/sub/c", "", "d/sub/c", "d d/new d/sub/new"},
		"under two rules":     {dir, "d d/* **/a", "d/a", "d:pinned d/b:protected d/sub:protected", "d/a", "d/sub/a"},
		"a rule of its own":   {dir, "d **/c", "d", "d:pinned d/sub:pinned d/sub/c:protected", "d/a d/sub/e", "d/c d/sub/c"},
		"a hidden neighbour":  {dir + "touch d/.env", "d", "d/a", "d:pinned d/.env:hidden d/b:protected d/sub:protected", "d/a", "d/.env"},
		"a link's target":     {"touch a; ln -s a l", "a l", "a", "l:protected", "a", "l"},
		"a linked directory":  {dir + "ln -s d l", "l", "d/a", "d:pinned d/b:protected d/sub:protected l:protected", "d/a", "d/new l"},
		"the user's own copy": {"mkdir d; touch d/a d/a.bak", "d", "d/a", "d:pinned d/a.bak:protected", "d/a", "d/a.bak"},
		"another rule's name": {"touch a", "a *.config aignore", "a", "", "a", "a.config aignore"},
		"no pattern":          {"mkdir d; touch d/a 'd/*'", "d", "d/*", "d:pinned d/a:protected", "d/*", "d/a d/b"},
	} {
		t.Run(name, func(t *testing.T) {
			l, plan, err := unprotected(t, c.script, c.protect, c.paths, Options{Broker: true})
			must(t, err)
			news := nothingMade
			news.Dirs = []string{plan.Workspace() + "/d"}
			revised, err := l.Revise(t.Context(), plan, news)
			must(t, err)
			for _, p := range []*Plan{plan, revised} {
				if got := outsideGit(p); got != c.guards {
					t.Errorf("the guards are %q", got)
				}
				for path := range strings.FieldsSeq(c.open + " " + c.closed) {
					r, _ := p.At(p.Workspace() + "/" + path).Refusal()
					if closed := slices.Contains(strings.Fields(c.closed), path); p.Protects(path) != closed || r.Temporary {
						t.Errorf("%s: protected is not %v, or it is temporary", path, closed)
					}
				}
			}
		})
	}
}

func TestWhatCannotBeUnprotected(t *testing.T) {
	for name, c := range map[string]struct{ script, protect, path, want string }{
		"a hook":                  {"", "", ".git/hooks/pre-commit", "git's own files"},
		"a directory of hooks":    {"mkdir h; printf '[core]\\nhooksPath=h' >.git/config", "h", "h/pre-push", "git's own files"},
		"above one":               {"mkdir -p d/h; printf '[core]\\nhooksPath=d/h' >.git/config", "d", "d", "d/h, which is one of git's own files"},
		"what a hook links to":    {"touch a; ln -s ../../a .git/hooks/pre-push", "a", "a", "also reached as"},
		"the workspace":           {"", ".", "", "git's own files"},
		"a facet":                 {"touch facet", "", "facet", "it is a facet"},
		"in a facet":              {"mkdir facet", "", "facet/new", "it is a facet"},
		"what a facet links to":   {"mkdir d; touch d/a; ln -s d/a facet", "d", "d/a", "facet, and that is a facet"},
		"a facet's other name":    {"mkdir d; touch facet; ln facet d/a", "d", "d/a", "facet, and that is a facet"},
		"above that":              {"mkdir d; touch facet; ln facet d/a", "d", "d", "it holds"},
		"a hidden file":           {"touch .env", ".env", ".env", "it is hidden"},
		"a hidden one's copy":     {"mkdir d", "d", "d/.env.bak", "it is hidden"},
		"above a hidden one":      {"mkdir d; touch d/.env", "d", "d", ".env, which is hidden"},
		"a workload file":         {"mkdir d", "d", "d/supervisor.yml", "rules come from"},
		"an agent's settings":     {"mkdir .claude", ".claude", ".claude/settings.local.json", "rules come from"},
		"a link":                  {"touch a; ln -s a l", "a", "l", "is a link; if you mean"},
		"a link on the way":       {"mkdir d; touch d/a; ln -s d l", "d", "l/a", "is a link; if you mean"},
		"a neighbour's hard link": {"mkdir d; touch d/a; ln d/a d/b", "d", "d/a", "hard links to one file"},
		"below a file":            {"touch a", "a", "a/b", "not a directory"},
		"an ordinary file":        {"touch a", "", "a", "it is not protected"},
		"a pinned directory":      {"mkdir d; touch d/a", "d/a", "d", "only holds paths that are"},
		"out of sight":            {"touch ../a", "", "../a", "no writable mount"},
	} {
		t.Run(name, func(t *testing.T) {
			if _, _, err := unprotected(t, c.script, c.protect, c.path+"/.", Options{Broker: true}); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("the error is %v", err)
			}
		})
	}
}

func TestMountsAloneCannotSplitADirectory(t *testing.T) {
	if _, _, err := unprotected(t, "mkdir d; touch d/a", "d", "d/a", Options{}); err == nil || !strings.Contains(err.Error(), "with mounts alone") {
		t.Errorf("the error is %v", err)
	}
}

func TestASweepPassesOverWhatWasUnprotected(t *testing.T) {
	l, _, err := unprotected(t, "mkdir d", "a b d", "", Options{})
	must(t, err)
	first, err := l.Plan(t.Context())
	must(t, err)
	w, unit := first.Workspace(), t.TempDir()
	baseline, err := first.Baseline()
	must(t, err)
	must(t, os.WriteFile(unit+"/"+BaselineName, baseline, 0o600))
	l, plan, err := l.Unprotect(t.Context(), first, nothingMade, []string{w + "/a", w + "/d"}, nil)
	must(t, err)
	must(t, plan.SaveUnprotected(unit))
	for _, name := range []string{"a", "b", "d/new", "d/supervisor.yaml"} {
		must(t, os.WriteFile(w+"/"+name, nil, 0o644))
	}
	swept, err := l.Sweep(t.Context(), first)
	must(t, err)
	afterCrash, err := Suspects(t.Context(), w, unit)
	must(t, err)
	for _, found := range [][]Access{swept, afterCrash} {
		if len(found) != 2 || found[0].Path != w+"/b" || found[1].Path != w+"/d/supervisor.yaml" {
			t.Errorf("found %v", found)
		}
	}
}

func TestStoredUnprotectedPathsStillOpen(t *testing.T) {
	paths, err := LoadUnprotected("testdata/v1")
	if want := []string{"/srv/app/.github/workflows/ci.yml", "/srv/app/caf\xe9"}; err != nil || !slices.Equal(paths, want) {
		t.Errorf("got %q, %v", paths, err)
	}
}

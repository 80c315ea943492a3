package mounts

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/spelling"
	"agent-supervisor/policy"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// workspace runs a script in a new directory, whose parent is scratch too.
func workspace(t testing.TB, script string) string {
	t.Helper()
	dir := t.TempDir() + "/w"
	must(t, os.Mkdir(dir, 0o755))
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return dir
}

func patternsOf(patterns string) []policy.Rule {
	var rules []policy.Rule
	for pattern := range strings.FieldsSeq(patterns) {
		rules = append(rules, policy.Rule{Pattern: pattern, Origin: policy.Origin{Source: "--protect"}})
	}
	return rules
}

func planned(t testing.TB, pol *policy.Policy, o Options) (*Plan, error) {
	t.Helper()
	l, err := Lay(pol, o)
	must(t, err)
	return l.Plan(t.Context())
}

func walked(t testing.TB, pol *policy.Policy) *Plan {
	t.Helper()
	p, err := planned(t, pol, Options{})
	must(t, err)
	return p
}

func summary(p *Plan) string {
	var words []string
	for _, g := range p.Guards() {
		words = append(words, strings.TrimPrefix(g.Path, p.facts.Workspace+"/")+":"+g.Kind.String())
	}
	return strings.Join(words, " ")
}

func TestGuards(t *testing.T) {
	const repo = "mkdir -p .git/hooks .git/objects .git/refs; touch .git/HEAD .git/config;"
	const repoGuards = ".git:pinned .git/config:protected .git/hooks:protected"
	for name, c := range map[string]struct{ script, protect, hide, want string }{
		"ancestors are pinned": {"mkdir -p a/b; touch a/b/c a/d", "a/b/c", "", "a:pinned a/b:pinned a/b/c:protected"},
		"only the topmost":     {"mkdir -p a/b; touch a/b/c", "a a/b **/c", "", "a:protected"},
		"hidden in protected":  {"mkdir -p a/b; touch a/b/c", "a", "a/b/c", "a:protected a/b/c:hidden"},
		"protected in hidden":  {"mkdir a; touch a/c", "a/c", "a", "a:hidden"},
		"skipped directories":  {"mkdir vendor x; touch vendor/c x/c", "**/c", "", "x:pinned x/c:protected"},
		"a chain of links":     {"mkdir d e; touch f; ln -s d/../g l; ln -s f g", "l", "", "d:pinned f:protected g:protected l:protected"},
		"a link on the way":    {"mkdir d; touch d/c; ln -s d l", "l/c", "", "d:pinned d/c:protected l:protected"},
		"a link inside":        {"mkdir d; touch f; ln -s ../f d/l", "d", "", "d:protected f:protected"},
		"a link to the top":    {"mkdir d; ln -s .. d/l", "d", "", "d:protected"},
		"a loop of links":      {"ln -s a b; ln -s b a; ln -s . c", "a **/c/**/c/x", "", "a:protected b:protected"},
		"a hidden link":        {"touch f; ln -s f l", "", "l", "f:hidden l:protected"},
		"a hard link":          {"mkdir d vendor; touch d/f; ln d/f vendor/g", "d", "", "d:protected vendor:pinned vendor/g:protected"},
		"a hidden hard link":   {"touch f; ln f g", "g", "f", "f:hidden g:hidden"},
		"a link in a store":    {"touch f x; ln f ../store; ln x y", "f", "", "f:protected"},
		"a FIFO":               {"mkfifo p", "", "", "p:hidden"},
		"a repository":         {repo, "", "", repoGuards},
		"a bare repository":    {repo + "mv .git b", "", "", strings.ReplaceAll(repoGuards, ".git", "b")},
		"nested includes": {
			repo + `mkdir c h; printf '[include]\npath=../c/one\n' >.git/config
			printf '[includeIf "onbranch:x"]\npath=two\n' >c/one; printf '[core]\nhooksPath=h\n' >c/two`,
			"", "", repoGuards + " c:pinned c/one:protected c/two:protected h:protected",
		},
	} {
		t.Run(name, func(t *testing.T) {
			p := walked(t, &policy.Policy{Workspace: workspace(t, c.script), Protect: patternsOf(c.protect), Hide: patternsOf(c.hide), Git: true})
			if got := summary(p); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestAPlanNeedsNothingOfTheHost(t *testing.T) {
	dir := workspace(t, `git init -q; mkdir a; touch key a/"$(printf 'caf\351').md"`)
	p := walked(t, &policy.Policy{Workspace: dir, Git: true, Protect: patternsOf("**/*.md absent"), Canaries: []policy.Canary{{File: dir + "/key"}}})
	must(t, os.RemoveAll(dir))
	const want = ".git:pinned .git/config:protected .git/hooks:protected a:pinned a/caf\xe9.md:protected key:canary"
	if got := summary(p); got != want {
		t.Errorf("got %s", got)
	}
	if !p.Protects("absent/x") || !p.Protects("b/new.md") || p.Protects("b/new.txt") {
		t.Error("it judges names differently")
	}
}

func TestCanariesCoverOnlyWhatExists(t *testing.T) {
	dir := workspace(t, "true")
	if _, err := planned(t, &policy.Policy{Workspace: dir, Canaries: []policy.Canary{{File: dir + "/absent"}}}, Options{}); err == nil {
		t.Error("a canary would leave a file in the workspace")
	}
	if got := summary(walked(t, &policy.Policy{Workspace: dir, Canaries: []policy.Canary{{File: "/home/unit/key"}}})); got != "" {
		t.Errorf("outside all binds: %s", got)
	}
}

func TestRevisingLeavesThePlanAsItWas(t *testing.T) {
	dir := workspace(t, "touch old target")
	l, err := Lay(&policy.Policy{Workspace: dir, Protect: patternsOf("old new")}, Options{})
	must(t, err)
	first, err := l.Plan(t.Context())
	must(t, err)
	must(t, errors.Join(os.Remove(dir+"/old"), os.Symlink("target", dir+"/new")))
	second, err := l.Revise(t.Context(), first, News{UnitMade: func(string) bool { return false }})
	must(t, err)
	if summary(first) != "old:protected" || summary(second) != "new:protected target:protected" || !second.Protects("old") {
		t.Errorf("first %s, second %s", summary(first), summary(second))
	}
}

func TestAnExceptionNeedsABroker(t *testing.T) {
	pol := &policy.Policy{
		Workspace: workspace(t, "mkdir -p .a/trees/x/.a; touch .a/settings .a/trees/x/free"),
		Protect:   []policy.Rule{{Pattern: "**/.a", Origin: policy.Origin{Source: policy.DefaultSource}}}, Except: patternsOf(".a/trees"),
	}
	if got := summary(walked(t, pol)); got != ".a:protected" {
		t.Errorf("without a broker: %s", got)
	}
	p, err := planned(t, pol, Options{Broker: true})
	must(t, err)
	if got := summary(p); got != ".a:pinned .a/settings:protected .a/trees:pinned .a/trees/x:pinned .a/trees/x/.a:protected" {
		t.Errorf("with one: %s", got)
	}
	for rel, want := range map[string]bool{".a/new": true, ".a/settings": true, ".a/trees/y/f": false, ".a/trees/y/.a/f": true} {
		if p.Protects(rel) != want {
			t.Errorf("%s: protected %v", rel, !want)
		}
	}
}

func TestNamesOnAFileSystemThatIgnoresCase(t *testing.T) {
	exact := walked(t, &policy.Policy{Workspace: workspace(t, "touch file"), Protect: patternsOf("**/AGENTS.md .github/workflows")})
	folding := &Plan{facts: exact.facts}
	top := folding.facts.Mounts[exact.Workspace()]
	top.Form = spelling.Loose | spelling.Caseless
	folding.facts.Mounts = map[string]shown{exact.Workspace(): top}
	must(t, folding.build())
	for _, rel := range []string{"a/agents.MD", "AGENTS\u200c.md", "agents.md. ", "AGENTS.md:stream", "AGENT\u017f.md", ".GitHub/work\ufb02ows/ci.yml"} {
		if exact.Protects(rel) || !folding.Protects(rel) {
			t.Errorf("%s: exact %v, folding %v", rel, exact.Protects(rel), folding.Protects(rel))
		}
	}
	if exact.HasLoose() {
		t.Error("the scratch directory is taken to ignore case")
	}
}

func TestRefusedSources(t *testing.T) {
	dir := workspace(t, "mkdir -p ../state/units ../other; ln -s ../other out; ln -s state ../alias")
	for want, m := range map[string]policy.Mount{
		"control of its supervisor":  {Source: dir + "/../alias/units", Target: "/x"},
		"leads out of the workspace": {Source: dir + "/out", Target: "/x"},
		"no such file":               {Source: dir + "/absent", Target: "/x"},
		"must exist":                 {Source: dir + "/../other", Target: dir + "/new"},
		"involve no link":            {Source: dir + "/../other", Target: dir + "/out"},
		"replace the workspace":      {Source: dir + "/../other", Target: dir},
		"the host's processes":       {Source: "/proc", Target: "/x"},
	} {
		_, err := Lay(&policy.Policy{Workspace: dir, Mounts: []policy.Mount{m}}, Options{Deny: []string{dir + "/../state"}})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", m, err, want)
		}
	}
	if _, err := Lay(&policy.Policy{Workspace: dir}, Options{Home: dir + "/home"}); err == nil {
		t.Error("a workspace may hold the home directory")
	}
}

func TestLimitOnGuardsNamesTheRule(t *testing.T) {
	dir := workspace(t, fmt.Sprintf("seq -f %%g.snap 0 %d | xargs touch", maxGuards))
	if _, err := planned(t, &policy.Policy{Workspace: dir, Protect: patternsOf("*.snap")}, Options{}); err == nil || !strings.Contains(err.Error(), `"*.snap" (--protect) needs 10001`) {
		t.Errorf("got %v", err)
	}
}

func TestSocketsAreHiddenWhereTheWalkDoesNotGo(t *testing.T) {
	dir := workspace(t, "mkdir vendor")
	listener, err := net.Listen("unix", dir+"/vendor/s")
	must(t, err)
	defer listener.Close()
	if got := summary(walked(t, &policy.Policy{Workspace: dir})); got != "vendor:pinned vendor/s:hidden" {
		t.Errorf("got %s", got)
	}
	named := []policy.Mount{{Source: dir + "/vendor/s", Target: "/s"}}
	if got := summary(walked(t, &policy.Policy{Workspace: dir, Mounts: named})); got != "vendor:pinned" {
		t.Errorf("mounted by name: got %s", got)
	}
}

func TestRuleAndProtects(t *testing.T) {
	dir := workspace(t, "mkdir -p a/b ../ro; touch a/b/c free; ln a/b/c alias; ln -s nowhere dangling")
	p := walked(t, &policy.Policy{
		Workspace: dir, Protect: patternsOf("a/b dangling **/new"), Expect: patternsOf("a/b/c"),
		Mounts: []policy.Mount{{Source: dir + "/../ro", Target: "/ro"}},
	})
	for rel, want := range map[string]string{
		"a/b/c": "a/b expected", "a/b/absent": "a/b", "alias": "a/b", "a": "a/b pin", "nowhere": "dangling", "x/new": "**/new", "free": "", "a/free": "",
	} {
		r, refused := p.At(dir + "/" + rel).Refusal()
		got := r.Rule.Pattern + map[bool]string{true: " expected"}[r.Expected] + map[bool]string{true: " pin"}[refused && r.Kind == Pin]
		if got != want || refused != (want != "") || p.Protects(rel) != (refused && r.Kind != Pin) {
			t.Errorf("%s: got %q, refused %v, protects %v; want %q", rel, got, refused, p.Protects(rel), want)
		}
	}
	if r, _ := p.At("/ro/x").Refusal(); r.Rule.Pattern != "/ro" {
		t.Errorf("a read-only mount: %+v", r)
	}
}

func TestMatchesAndGlobAgree(t *testing.T) {
	dir := workspace(t, "mkdir -p d/e; touch x.md d/x.md d/e/y")
	want := map[string][]string{"d": {"d"}, "**/*.md": {"d/x.md", "x.md"}, "d/**": {"d"}, ".": {"."}}
	patterns := slices.Collect(maps.Keys(want))
	got, err := Glob(dir, patterns)
	if err != nil || !maps.EqualFunc(got, want, slices.Equal) {
		t.Errorf("got %q, %v", got, err)
	}
	p := walked(t, &policy.Policy{Workspace: dir, Protect: patternsOf(strings.Join(patterns, " "))})
	for pattern := range want {
		if !slices.Equal(p.Matches(pattern), want[pattern]) {
			t.Errorf("%s: got %q", pattern, p.Matches(pattern))
		}
	}
}

func TestReadsFirstBaselineFormat(t *testing.T) {
	dir := workspace(t, "touch AGENTS.md other")
	suspects, err := Suspects(t.Context(), dir, "testdata/v1")
	if err != nil || len(suspects) != 1 || suspects[0].Path != dir+"/AGENTS.md" {
		t.Errorf("got %+v, %v", suspects, err)
	}
	must(t, os.WriteFile(dir+"/unswept.json", []byte(`{"v":2}`), 0o600))
	if _, err := Suspects(t.Context(), dir, dir); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later version: %v", err)
	}
}

func TestARevisionLeavesAHalfMadeSubmoduleToItsMaker(t *testing.T) {
	dir := workspace(t, "git init -q")
	module := dir + "/.git/modules/lib"
	l, err := Lay(&policy.Policy{Workspace: dir, Git: true}, Options{Broker: true})
	must(t, err)
	p, err := l.Plan(t.Context())
	must(t, err)
	// This is the order in which git 2.39 makes them.
	for _, name := range []string{"refs", "HEAD", "objects"} {
		must(t, os.MkdirAll(module+"/"+name, 0o755))
		p, err = l.Revise(t.Context(), p, News{UnitMade: func(string) bool { return false }})
		must(t, err)
		if p.HasRepo(module) != (name == "objects") {
			t.Errorf("with %s, guarded is %v", name, p.HasRepo(module))
		}
	}
}

func TestGuardedAndCredentials(t *testing.T) {
	dir := workspace(t, "mkdir -p a/b node_modules ../m/deep; touch a/b/c a/.env free node_modules/.env ../m/.env ../m/deep/.env ../.npmrc")
	up := strings.TrimSuffix(dir, "/w")
	p := walked(t, &policy.Policy{
		Workspace: dir, Protect: patternsOf("a/b absent"), Hide: patternsOf("a/b/c a/.env"),
		Mounts: []policy.Mount{{Source: up + "/m", Target: "/m"}, {Source: up + "/.npmrc", Target: "/npmrc"}},
	})
	if got := p.Guarded(); !slices.Equal(got, []string{dir + "/a/.env", dir + "/a/b"}) {
		t.Errorf("guarded: %q", got)
	}
	if got := p.Credentials(); !slices.Equal(got, []string{up + "/.npmrc", up + "/m/.env", dir + "/a/.env"}) {
		t.Errorf("credentials: %q", got)
	}
}

func TestWhatSettingsFurtherDownBringIn(t *testing.T) {
	dir := workspace(t, `mkdir web ../m; touch web/serve web/other ../m/more.md; echo @more.md >../m/CLAUDE.md
		echo '{"mcpServers":{"a":{"command":"./serve"}}}' >web/.mcp.json`)
	byDefault := policy.Origin{Source: policy.DefaultSource}
	p := walked(t, &policy.Policy{
		Workspace: dir, Protect: []policy.Rule{{Pattern: "**/.mcp.json", Origin: byDefault}, {Pattern: "**/CLAUDE.md", Origin: byDefault}},
		Mounts: []policy.Mount{{Source: dir + "/../m", Target: "/m", Writable: true}},
	})
	if got := summary(p); got != "/m/CLAUDE.md:protected /m/more.md:protected web:pinned web/.mcp.json:protected web/serve:protected" {
		t.Errorf("got %s", got)
	}
}

func TestMatchesThatComeAndGoDoNotPileUp(t *testing.T) {
	dir := workspace(t, "true")
	l, err := Lay(&policy.Policy{Workspace: dir, Protect: patternsOf("*.md")}, Options{Broker: true})
	must(t, err)
	plan, err := l.Plan(t.Context())
	must(t, err)
	revise := func() {
		plan, err = l.Revise(t.Context(), plan, News{UnitMade: func(string) bool { return false }})
		must(t, err)
	}
	for round := range 5 {
		for i := range 200 {
			must(t, os.WriteFile(fmt.Sprint(dir, "/", round, "-", i, ".md"), nil, 0o644))
		}
		revise()
		for i := range 200 {
			must(t, os.Remove(fmt.Sprint(dir, "/", round, "-", i, ".md")))
		}
		revise()
	}
	if _, guarded := plan.At(dir + "/3-199.md").Refusal(); !guarded || len(plan.facts.Targets) > 500 {
		t.Errorf("guarded: %t, with %d targets", guarded, len(plan.facts.Targets))
	}
}

func TestAMountInAProtectedPathsPlaceHidesNoCommitToIt(t *testing.T) {
	w := workspace(t, "mkdir -p ci/jobs ci/own ../other/jobs ../other/own")
	required := policy.Rule{Pattern: "ci/jobs", Origin: policy.Origin{Source: policy.ManagedDir + "/policy.yaml"}}
	for _, writable := range []bool{false, true} {
		cover := policy.Mount{Source: strings.TrimSuffix(w, "w") + "other", Target: w + "/ci", Writable: writable}
		plan, err := planned(t, &policy.Policy{Workspace: w, Protect: append(patternsOf("ci/own"), required), Mounts: []policy.Mount{cover}}, Options{Broker: true})
		must(t, err)
		for rel, want := range map[string]bool{"ci/jobs/new": true, "ci/own/new": true, "ci/other": false} {
			if plan.Protects(rel) != want {
				t.Errorf("writable %v: a commit to %s is reported: %v", writable, rel, !want)
			}
		}
		_, requiredHolds := plan.At(w + "/ci/jobs/new").Refusal()
		_, ownHolds := plan.At(w + "/ci/own/new").Refusal()
		if !requiredHolds || ownHolds == writable {
			t.Errorf("writable %v: the mount's own files are refused by the required rule: %v, and by the user's: %v", writable, requiredHolds, ownHolds)
		}
	}
}

func TestTheTreeSaysWhyTheSupervisorsOwnMountsAreThere(t *testing.T) {
	dir := workspace(t, "git init -q; mkdir ../tools")
	own := policy.Mount{Source: dir + "/../tools", Target: "/opt/tools"}
	p, err := planned(t, &policy.Policy{Workspace: dir, Git: true}, Options{Own: []policy.Mount{own}})
	must(t, err)
	origins := map[string]string{}
	for _, a := range p.Tree() {
		origins[a.Path] = a.Origin.String()
	}
	if origins[own.Target] != policy.BuiltInSource || origins[dir] != "workspace" {
		t.Errorf("got %v", origins)
	}
}

package rules

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/git/gitdir"
)

const hostConfig = `[core]
	repositoryFormatVersion = 0
	bare = false
	hooksPath = .husky/_
	hooksPath = /dev/null
[remote "origin"]
	url = https://example.com/a
	fetch = +refs/heads/*:refs/remotes/origin/*
[branch "main"]
	remote = origin
	merge = refs/heads/main
[commit]
	gpgsign = true
`

// facts describe a repository that had the branches main and side, and lists the submodule lib.
func facts(own bool) ConfigFacts {
	return ConfigFacts{
		Own:        own,
		IsWorkTree: func(value string) bool { return value == "../../../lib" },
		Others:     gitdir.Settings{{Key: "remote.included.url", Value: "https://example.com/i"}, {Key: "remote.pushdefault", Value: "fork"}},
		HadBranch:  func(name string) bool { return name == "main" || name == "side" },
		Modules:    gitdir.Settings{{Key: "submodule.lib.url", Value: "../lib"}},
	}
}

// set writes lines of "KEY VALUE" as configuration.
func set(lines ...string) string {
	var settings []gitdir.Setting
	for _, line := range lines {
		key, value, _ := strings.Cut(line, " ")
		settings = append(settings, gitdir.Setting{Key: key, Value: value})
	}
	return string(gitdir.FormatConfig(settings))
}

func add(lines ...string) string { return hostConfig + set(lines...) }

func edit(from, to string) string { return strings.Replace(hostConfig, from, to, 1) }

func TestCheckConfig(t *testing.T) {
	const both = "the same"
	lfs := add("filter.lfs.clean git-lfs clean -- %f", "filter.lfs.required true")
	for name, c := range map[string]struct {
		before, after string
		host, own     string // the keys that are refused
	}{
		"respelt":          {after: "\ufeff# note\r\n" + edit("hooksPath = .husky/_", `HOOKSPATH=".husky/_"`)},
		"everyday":         {after: add("user.name A", "core.autocrlf input")},
		"lfs on":           {after: lfs},
		"lfs off":          {before: lfs, after: hostConfig, host: "filter.clean, filter.required"},
		"another filter":   {after: add("filter.lfs.clean git-lfs clean -- %f && true"), host: "filter.clean", own: both},
		"signing off":      {after: edit("gpgsign = true", "gpgsign = false"), host: "commit.gpgsign"},
		"line endings":     {after: add("core.autocrlf true", "core.eol crlf"), host: "core.autocrlf, core.eol"},
		"include":          {after: add("includeif.onbranch:a.path x"), host: "includeif.path", own: both},
		"removed override": {after: edit("hooksPath = /dev/null", ""), host: "core.hookspath", own: both},
		"reordered":        {after: edit(".husky/_\n\thooksPath = /dev/null", "/dev/null\n\thooksPath = .husky/_"), host: "core.hookspath", own: both},
		"relative paths":   {after: edit("Version = 0", "Version = 1") + set("extensions.relativeworktrees true")},
		"half of that":     {after: add("extensions.relativeworktrees true"), host: "extensions.relativeworktrees"},
		"older format":     {before: edit("Version = 0", "Version = 1"), after: hostConfig, host: "core.repositoryformatversion"},

		"new remote":        {after: add("remote.b.url ../b", "remote.b.fetch +refs/heads/*:refs/remotes/b/*")},
		"half renamed":      {after: add("remote.c.url ../b", "remote.c.fetch +refs/heads/*:refs/remotes/b/*")},
		"changed URL":       {after: edit("example.com/a", "example.com/b"), host: "remote.url"},
		"second URL":        {after: hostConfig + "[remote.origin]\npushurl = ../b\n", host: "remote.pushurl"},
		"removed remote":    {after: edit("url = https://example.com/a", ""), host: "remote.url"},
		"renamed remote":    {after: edit(`"origin"`, `"b"`), host: "remote.fetch, remote.url"},
		"remote as a URL":   {after: add("remote.https://u:secret@example.com.url ../b"), host: "remote.url"},
		"included remote":   {after: add("remote.included.pushurl ../b"), host: "remote.pushurl"},
		"awaited remote":    {after: add("remote.fork.url ../b"), host: "remote.url"},
		"a new default":     {before: set("remote.hub.url ../a"), after: set("remote.hub.url ../a", "remote.origin.url ../b"), host: "remote.url"},
		"in another case":   {after: add("remote.Origin.url ../b"), host: "remote.url"},
		"fetch onto heads":  {after: edit("refs/remotes/origin", "refs/heads"), host: "remote.fetch"},
		"fetch another":     {after: add("remote.origin.fetch +refs/heads/x:refs/remotes/origin/main"), host: "remote.fetch"},
		"fetch onto origin": {after: add("remote.b.url ../b", "remote.b.fetch +refs/heads/*:refs/remotes/origin/*"), host: "remote.fetch"},
		"fetch nothing":     {after: edit("fetch = +refs/heads/*:refs/remotes/origin/*", ""), host: "remote.fetch"},
		"fetch more":        {before: edit("*:refs/remotes/origin/*", "a:refs/remotes/origin/a"), after: hostConfig},
		"helper":            {after: add("remote.b.url ext::secret"), host: "remote.url", own: both},
		"default remote":    {after: add("checkout.defaultremote b"), host: "checkout.defaultremote"},
		"what is pushed":    {after: add("push.default matching", "remote.origin.push +HEAD:main"), host: "push.default, remote.push", own: both},

		"a new branch":     {after: add("branch.a.remote ../b", "branch.a.pushremote ../b", "branch.a.merge refs/pull/1/head")},
		"push -u":          {after: add("branch.side.remote origin", "branch.side.merge refs/heads/side")},
		"renamed branch":   {after: edit(`branch "main"`, `branch "trunk"`)},
		"another remote":   {after: edit("remote = origin", "remote = ./b"), host: "branch.remote"},
		"another branch":   {after: edit("merge = refs/heads/main", "merge = refs/heads/x"), host: "branch.merge"},
		"push elsewhere":   {after: add("branch.main.pushremote ./b"), host: "branch.pushremote"},
		"untracked branch": {after: add("remote.b.url ./b", "branch.side.remote b", "branch.side.merge refs/heads/x"), host: "branch.merge, branch.remote"},
		"a local branch":   {after: add("branch.side.remote ."), host: "branch.remote"},

		"submodule init":    {after: add("submodule.lib.url https://example.com/lib", "submodule.lib.active true")},
		"submodule add":     {after: add("submodule.new.url ./b")},
		"submodule astray":  {after: add("submodule.lib.url ./b"), host: "submodule.url"},
		"submodule changed": {before: add("submodule.x.url ../a"), after: add("submodule.x.url ./b"), host: "submodule.url"},

		"its work tree":   {after: add("core.worktree ../../../lib"), host: "core.worktree"},
		"other work tree": {after: add("core.worktree /outside"), host: "core.worktree", own: both},
		"refs elsewhere":  {after: add("extensions.refstorage files:///outside"), host: "extensions.refstorage", own: both},
		"open to all":     {after: add("core.sharedrepository 0666"), host: "core.sharedrepository", own: both},
		"push checks out": {after: add("receive.denycurrentbranch updateInstead"), host: "receive.denycurrentbranch", own: both},
		"mirror":          {after: add("remote.origin.mirror true"), host: "remote.mirror", own: both},
		"bare mirror":     {after: add("core.bare true", "remote.origin.mirror true"), host: "core.bare, remote.mirror"},
	} {
		if c.own == both {
			c.own = c.host
		}
		for own, want := range map[bool]string{false: c.host, true: c.own} {
			got := ""
			if err := new(ConfigFile).Check([]byte(cmp.Or(c.before, hostConfig)), []byte(c.after), facts(own)); err != nil {
				got = strings.TrimPrefix(err.Error(), "a unit may not change ")
			}
			if got != want {
				t.Errorf("%s, own=%v: refused %q, want %q", name, own, got, want)
			}
		}
	}
	if CheckNewConfig("", []byte("[user]\nname = \"open\n[core]\npager = x")) == nil {
		t.Error("a file that does not parse passes")
	}
}

// after has a unit save one version after another, starting from hostConfig.
func after(t *testing.T, own bool, versions ...string) *ConfigFile {
	t.Helper()
	f, before := new(ConfigFile), hostConfig
	for _, version := range versions {
		if err := f.Check([]byte(before), []byte(version), facts(own)); err != nil {
			t.Fatalf("%v:\n%s", err, version)
		}
		before = version
	}
	return f
}

func TestUnitsAndHostsSettingsAreToldApart(t *testing.T) {
	f := after(t, false, add("remote.b.url 1"), add("remote.b.url 2"), hostConfig, add("remote.b.url 3"))
	if f.CheckRemoval([]byte(add("remote.b.url 3")), []string{"rm", "b"}) != nil || f.CheckRemoval([]byte(hostConfig), []string{"-v", "remove", "origin"}) == nil {
		t.Error("the unit may remove its own remote, and no other")
	}
	if f.Check([]byte(add("remote.b.url set-by-the-host")), []byte(add("remote.b.url 4")), facts(false)) == nil {
		t.Error("the unit changed a URL that the host had set since")
	}
	renamed := edit(`branch "main"`, `branch "old"`)
	if after(t, false, renamed).Check([]byte(renamed), []byte(renamed+set("branch.main.merge refs/heads/x")), facts(false)) == nil {
		t.Error("the unit redirected a branch in two steps")
	}
	marked := add("remote.b.url ./b", "remote.b.skipfetchall true")
	if new(ConfigFile).Check([]byte(marked), []byte(marked+set("branch.side.remote b")), facts(false)) == nil {
		t.Error("the unit pointed a branch at an earlier unit's remote")
	}
}

func TestMend(t *testing.T) {
	untracked := edit("\n\tremote = origin", "")
	for name, c := range map[string]struct {
		own         bool
		left, since string // by the unit, and then by the host
		want        string
	}{
		"everyday":           {left: add("user.name A", "branch.a.remote origin", "branch.b.remote .")},
		"a renamed branch":   {left: edit(`branch "main"`, `branch "trunk"`)},
		"the host's address": {left: add("remote.b.url https://example.com/a", "branch.a.remote b")},
		"the host's doing":   {left: add("user.name A"), since: set("remote.b.url /unseen", "branch.a.remote b")},
		"its remote":         {left: add("remote.b.url ./b", "branch.a.remote b"), want: add("remote.b.url ./b", "remote.b.skipfetchall true")},
		"an open line":       {left: hostConfig + "[remote.b]\nurl = b\\", want: add("remote.b.url b", "remote.b.skipfetchall true")},
		"its address":        {left: add("branch.a.pushremote https://example.org/b"), want: hostConfig},
		"untracked":          {left: untracked, want: untracked + set("branch.main.remote origin")},
		"a listed module":    {left: add("submodule.lib.url https://example.com/lib")},
		"an unlisted module": {left: add("submodule.x.url ./b"), want: hostConfig},
		"a clone":            {own: true, left: add("remote.b.url ./b", "branch.a.remote b")},
		"a place outside":    {own: true, left: add("remote.b.pushurl file://x/%75nseen"), want: hostConfig},
		"a moved work tree":  {own: true, left: add("core.worktree ../../../lib"), want: hostConfig},
	} {
		end := EndFacts{
			ConfigFacts: facts(c.own),
			HasBranch:   func(string) bool { return !strings.Contains(c.left, "trunk") },
			IsUnseen:    func(path string) bool { return path == "/unseen" },
		}
		end.IsWorkTree = func(string) bool { return false }
		mended, said := after(t, c.own, c.left).Mend([]byte(c.left+c.since), end)
		got, err := gitdir.ParseConfig(string(mended))
		want, _ := gitdir.ParseConfig(cmp.Or(c.want, c.left+c.since))
		if err != nil || !slices.Equal(got, want) || (said == nil) != (c.want == "") {
			t.Errorf("%s: said %q, and left:\n%s", name, said, mended)
		}
	}
}

func TestChangedAddresses(t *testing.T) {
	lib := set("submodule.lib.path lib", "submodule.lib.url ../lib")
	for _, c := range []struct {
		name, before, after string
		changes             bool
	}{
		{".gitmodules", lib, lib + set("submodule.new.path new", "submodule.new.url ./b"), false},
		{".gitmodules", lib, "", false},
		{".gitmodules", lib, set("submodule.lib.path moved", "submodule.lib.url ../lib"), false},
		{".gitmodules", lib, lib + set("submodule.lib.url ./b"), true},
		{".gitmodules", lib, lib + set("submodule.lib.branch other"), true},
		{".gitmodules", lib, set("submodule.lib.url ./b"), true},
		{".gitmodules", lib, set("submodule.x.path lib/", "submodule.x.url ./b"), true},
		{".gitmodules", lib, lib + "\x00", true},
		{".lfsconfig", "", set("lfs.fetchexclude *"), false},
		{".lfsconfig", "", set("remote.origin.lfsurl https://example.org"), true},
		{".lfsconfig", set("lfs.url https://example.com"), "", true},
	} {
		if got := ChangedAddresses(c.name, []byte(c.before), []byte(c.after)); (got != nil) != c.changes {
			t.Errorf("%s: got %q for:\n%s", c.name, got, c.after)
		}
	}
}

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
		{Key: "remote.origin.url", Value: "helper://x"}:         false,
		{Key: "remote.origin.url", Value: "git@example.com:a"}:  true,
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

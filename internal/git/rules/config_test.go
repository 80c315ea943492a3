package rules

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/git/gitdir"
)

const hostConfig = `[core]
	bare = false
	hooksPath = .husky/_
	hooksPath = /dev/null
[remote "origin"]
	url = https://example.com/a
	fetch = +refs/heads/*:refs/remotes/origin/*
[commit]
	gpgsign = true
`

func TestCheckConfig(t *testing.T) {
	add := func(text string) string { return hostConfig + text }
	edit := func(from, to string) string { return strings.Replace(hostConfig, from, to, 1) }
	const lfs = "[filter \"lfs\"]\nclean = git-lfs clean -- %f\nrequired = true\n"
	for name, c := range map[string]struct {
		before, after string
		host, own     string // the keys that are refused
	}{
		"respelt":          {after: "\ufeff# note\r\n" + edit("hooksPath = .husky/_", `HOOKSPATH=".husky/_"`)},
		"tracking":         {after: add("[branch \"a\"]\nremote = origin\nmerge = refs/heads/a\n[user]\nname = A\n")},
		"new remote":       {after: add("[remote \"b\"]\nurl = ../b\nfetch = +refs/heads/*:refs/remotes/b/*\n")},
		"lfs on":           {after: add(lfs)},
		"lfs off":          {before: add(lfs), after: hostConfig, host: "filter.clean, filter.required"},
		"another filter":   {after: add("[filter \"lfs\"]\nclean = git-lfs clean -- %f && true\n"), host: "filter.clean", own: "filter.clean"},
		"changed URL":      {after: edit("example.com/a", "example.com/b"), host: "remote.url"},
		"second URL":       {after: add("[remote.origin]\npushurl = ../b\n"), host: "remote.pushurl"},
		"removed remote":   {after: edit("url = https://example.com/a", ""), host: "remote.url"},
		"renamed remote":   {after: edit(`"origin"`, `"b"`), host: "remote.fetch, remote.url"},
		"remote as a URL":  {after: add("[remote \"https://u:secret@example.com\"]\nurl = ../b\n"), host: "remote.url"},
		"included remote":  {before: add("[include]\npath = x\n"), after: add("[include]\npath = x\n[remote \"b\"]\nurl = ../b\n"), host: "remote.url"},
		"fetch onto heads": {after: edit("refs/remotes/origin", "refs/heads"), host: "remote.fetch"},
		"signing off":      {after: edit("gpgsign = true", "gpgsign = false"), host: "commit.gpgsign"},
		"work tree":        {after: add("[core]\nworktree = ..\n"), host: "core.worktree"},
		"helper":           {after: add("[remote \"b\"]\nurl = ext::secret\n"), host: "remote.url", own: "remote.url"},
		"include":          {after: add("[includeIf \"onbranch:a\"]\npath = x\n"), host: "includeif.path", own: "includeif.path"},
		"removed override": {after: edit("hooksPath = /dev/null", ""), host: "core.hookspath", own: "core.hookspath"},
		"reordered": {
			after: edit(".husky/_\n\thooksPath = /dev/null", "/dev/null\n\thooksPath = .husky/_"),
			host:  "core.hookspath", own: "core.hookspath",
		},
	} {
		if c.before == "" {
			c.before = hostConfig
		}
		for own, want := range map[bool]string{false: c.host, true: c.own} {
			got := ""
			if err := CheckConfig([]byte(c.before), []byte(c.after), own); err != nil {
				got = strings.TrimPrefix(err.Error(), "a unit may not change ")
			}
			if got != want {
				t.Errorf("%s, own=%v: refused %q, want %q", name, own, got, want)
			}
		}
	}
	if CheckConfig(nil, []byte("[user]\nname = \"open\n[core]\npager = x"), true) == nil {
		t.Error("a file that does not parse passes")
	}
}

func TestUnitMayChangeTheRemotesItAdded(t *testing.T) {
	remote := func(url string) []byte { return []byte(hostConfig + "[remote \"b\"]\nurl = " + url + "\n") }
	var j ConfigFile
	steps := [][]byte{[]byte(hostConfig), remote("1"), remote("2"), []byte(hostConfig), remote("3")}
	for i := range len(steps) - 1 {
		if err := j.Check(steps[i], steps[i+1], false); err != nil {
			t.Fatalf("step %d: %v", i, err)
		}
	}
	if j.Check(remote("set-by-the-host"), remote("4"), false) == nil {
		t.Error("the unit changed a URL that the host had set since")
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

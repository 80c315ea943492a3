package judge

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

// withTops adds default patterns for the top, and for any depth.
func withTops(p *policy.Policy) {
	for _, pattern := range []string{".envrc", ".github/workflows", "**/.claude"} {
		p.Protect = append(p.Protect, policy.Rule{Pattern: pattern, Origin: policy.Origin{Source: policy.DefaultSource}})
	}
}

func repoAt(dir string) string {
	return strings.ReplaceAll("mkdir %; mkdir %/.git; mkdir %/.git/objects; mkdir %/.git/refs; write %/.git/HEAD; ", "%", dir)
}

const added = "mkdir w; write w/.git gitdir:_../.git/worktrees/w; "

func TestRulesHoldAtTheTopOfEveryWorkTree(t *testing.T) {
	const hooks = "refuse w/.husky/_/x: git hooks"
	table{
		"write lib/.envrc":                                             "refuse lib/.envrc: .envrc",
		"symlink ../src lib/.github":                                   "refuse lib/.github: way to a protected path",
		"write src/workflows; mv src lib/.github":                      "refuse lib/.github/workflows: .github/workflows",
		"symlink ../src l; mv l lib/.github":                           "refuse lib/.github: way to a protected path",
		"write lib/.env":                                               "refuse lib/.env: .env",
		"write lib/vault":                                              "allow",
		"write src/.envrc":                                             "allow",
		added + "write w/.envrc":                                       "refuse w/.envrc: .envrc",
		added + "git reset: write w/.envrc":                            "refuse w/.envrc: .envrc",
		added + "git reset: write w/AGENTS.md":                         "refuse w/AGENTS.md: **/AGENTS.md",
		added + "write w/vault":                                        "refuse w/vault: vault",
		added + "mkdir w/.husky; mkdir w/.husky/_; write w/.husky/_/x": hooks,
		added + "mkdir w/.husky; mkdir w/.husky/.git; mkdir w/.husky/_; write w/.husky/_/x":                 hooks,
		added + "mkdir src/_; mv src w/.husky":                                                              "refuse w/.husky/_: git hooks",
		added + "mv w v; write v/.envrc":                                                                    "refuse v/.envrc: .envrc",
		added + "mkdir d; swap d w; write d/.envrc":                                                         "refuse d/.envrc: .envrc",
		added + "rm w/.git; write w/.envrc; write w/.git":                                                   "refuse w/.envrc: .envrc",
		"mkdir w; mkdir w/.husky; write w/.husky/_; mv code w/.git":                                         "refuse w/.husky/_: git hooks",
		"mkdir vendor; mkdir vendor/w; write vendor/w/.git; mkdir vendor/w/.husky; write vendor/w/.husky/_": "refuse vendor/w/.husky/_: git hooks",

		added + "write w/code":                                 "allow",
		clone + "write c/.envrc":                               "allow",
		clone + "mkdir c/.husky; write c/.husky/_":             "allow",
		"mkdir c; write c/.envrc; mkdir c/.git":                "allow",
		"mkdir vendor; write vendor/.envrc; write vendor/.git": "allow",
	}.check(t, repoAt("lib")+"write .git/config [core]hooksPath=.husky/_", withTops)
}

func TestHooksOutsideAWorkTree(t *testing.T) {
	table{
		"mkdir w; write w/.git": "refuse tools: git hooks",
		clone + "write c/code":  "allow",
	}.check(t, "write .git/config [core]hooksPath=../tools", nil)
}

func TestWorkTreesThatTheHostMakesDuringTheRun(t *testing.T) {
	for script, want := range (table{
		"write libs/new/.envrc": "refuse libs/new/.envrc: .envrc",
		"mkdir libs/objects; mkdir libs/refs; write libs/HEAD; rm libs/new/.git/config": "refuse libs/new/.git/config: git config",
	}) {
		w := newWorld(t, "mkdir libs", withTops)
		for _, line := range lines(repoAt("libs/new") + "write libs/new/.git/config") {
			rig.Must(t, w.force(line))
		}
		if got := w.run(script); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", script, got, want)
		}
	}
}

func withMounts(p *policy.Policy) {
	withTops(p)
	p.Hide = append(p.Hide, policy.Rule{Pattern: "**/*.key", Origin: policy.Origin{Source: "--hide"}})
	for _, name := range []string{"other", "cache"} {
		dir := filepath.Join(p.Workspace, "..", name)
		p.Mounts = append(p.Mounts, policy.Mount{Source: dir, Target: dir, Writable: true, Origin: policy.Origin{Source: "--mount"}})
	}
}

func TestRulesHoldInOtherMounts(t *testing.T) {
	cases := table{
		"write @/AGENTS.md":                        "refuse @/AGENTS.md: **/AGENTS.md",
		"write @/.envrc":                           "refuse @/.envrc: .envrc",
		"write @/old/AGENTS.md":                    "refuse @/old/AGENTS.md: **/AGENTS.md",
		"mkdir @/old/.claude":                      "refuse @/old/.claude: **/.claude",
		"write @/repo/.envrc":                      "refuse @/repo/.envrc: .envrc",
		"write @/old/deep/.envrc":                  "refuse @/old/deep/.envrc: .envrc",
		"rm @/old/deep/.git/config":                "refuse @/old/deep/.git/config: git config",
		"mkdir @/repo/d; write @/repo/d/AGENTS.md": "refuse @/repo/d/AGENTS.md: **/AGENTS.md",
		"read @/.env":                              "hide",
		"read @/old/a.key":                         "hide",
		"read @/old/deep/.env":                     "hide",

		"mkdir @/package; write @/package/AGENTS.md; write @/package/.envrc; mv @/package @/final": "allow",
		"git pull: write @/old/deep/AGENTS.md":                                                     "allow",
		"rm @/old/AGENTS.md":                                                                       "allow",
		"write @/vault":                                                                            "allow",
		"write ../cache/clone/AGENTS.md":                                                           "allow",
		"write ../cache/old/AGENTS.md":                                                             "allow",
	}
	host := "mkdir @; mkdir @/old; write @/old/AGENTS.md; write @/.env; write @/old/a.key; mkdir ../cache; mkdir ../cache/old;" +
		repoAt("../cache/clone") + repoAt("@/repo") + repoAt("@/old/deep") + "write @/old/deep/.env; write @/old/deep/.git/config"
	for script, want := range cases {
		w := newWorld(t, strings.ReplaceAll(host, "@", "../other"), withMounts)
		w.outlastClock()
		got := w.run(strings.ReplaceAll(script, "@", "../other"))
		if got = strings.ReplaceAll(got, filepath.Dir(w.dir)+"/other", "@"); got != want {
			t.Errorf("%s\n got: %s\nwant: %s", script, got, want)
		}
	}
}

// outlastClock waits until the coarse clock that stamps files has passed the start of the run.
func (w *world) outlastClock() {
	for {
		rig.Must(w.t, w.force("write tick"))
		info, err := w.files.Stat(fileop.At(w.dir + "/tick"))
		rig.Must(w.t, errors.Join(err, os.Remove(w.dir+"/tick")))
		if w.repos.IsNew(info) {
			return
		}
	}
}

func TestHiddenNamesAmongPackages(t *testing.T) {
	const hidden = "refuse vendor/p/.env: **/.env"
	table{
		"read vendor/p/.env":                      "hide",
		"read vendor/p/.env.bak":                  "hide",
		"read vendor/secrets/token":               "hide",
		"mv vendor/p/.env vendor/p/x":             hidden,
		"link vendor/p/.env vendor/x":             hidden,
		"swap code vendor/p/.env":                 hidden,
		"mv vendor/secrets vendor/x":              "refuse vendor/secrets/token: **/secrets",
		"write vendor/p/.env; read vendor/p/.env": "hide",

		"read vendor/secrets/client.py":       "allow",
		"rm vendor/p/.env":                    "allow",
		"mv vendor/p vendor/q":                "allow",
		"write vendor/.env; read vendor/.env": "allow",
	}.check(t, `mkdir vendor; mkdir vendor/p; write vendor/p/.env; write vendor/p/.env.bak
		mkdir vendor/secrets; write vendor/secrets/token; write vendor/secrets/client.py`, func(p *policy.Policy) {
		p.Hide = []policy.Rule{{Pattern: "**/.env"}, {Pattern: "**/secrets"}}
	})
}

func TestASecondNameThatTheHostGivesDuringTheRun(t *testing.T) {
	for script, want := range (table{
		"read src/secret": "hide", "write src/rules": "refuse src/rules: **/AGENTS.md", "read src/rules": "allow", "write src/code": "allow",
	}) {
		w := newWorld(t, "", nil)
		rig.Must(t, errors.Join(w.force("link .env src/secret"), w.force("link AGENTS.md src/rules"), w.force("link code src/code")))
		if got := w.run(script); got != want {
			t.Errorf("%s: got %s, want %s", script, got, want)
		}
	}
}

func TestWhatAUnitLeavesAtProtectedNames(t *testing.T) {
	from := func(source string) string {
		return clone + "write c/.git/FETCH_HEAD " + source + "; git clone: write c/AGENTS.md; "
	}
	fetched := from("example.com:r")
	for script, want := range (table{
		clone + "write c/AGENTS.md; rmdir c/.git":                   "c/AGENTS.md",
		clone + "write c/AGENTS.md; mv c d":                         "d/AGENTS.md",
		clone + "git checkout: write c/AGENTS.md":                   "c/AGENTS.md",
		clone + "mkdir c/d; write c/d/x; mv c/d c/.claude":          "c/.claude",
		fetched + "write c/AGENTS.md mine":                          "c/AGENTS.md",
		fetched + "mv c/.git trash":                                 "c/AGENTS.md",
		from("/nowhere/r"):                                          "c/AGENTS.md",
		from("."):                                                   "c/AGENTS.md",
		repoAt("n") + from("../n"):                                  "c/AGENTS.md",
		"write bundle; " + from("../bundle"):                        "c/AGENTS.md",
		"symlink vendor/p docs":                                     "docs/AGENTS.md",
		"symlink vendor/p vendor/l; mv vendor/l docs":               "docs/AGENTS.md",
		"symlink vendor/q docs; write vendor/q/AGENTS.md":           "docs/AGENTS.md",
		"symlink ../p vendor/q/l; symlink vendor/q docs":            "docs/l/AGENTS.md",
		"mkdir .git/x; write .git/x/AGENTS.md; symlink .git/x docs": "docs/AGENTS.md",
		"write vendor/linked/AGENTS.md":                             "hosts/AGENTS.md",

		fetched + "mv c d": "",
		from(".."):         "",
		from("../code"):    "",
		repoAt("n") + "write n/.git/FETCH_HEAD example.com:r; " + from("../n"): "",
		clone + "write c/AGENTS.md; rm c/AGENTS.md":                            "",
		clone + "write c/.envrc":                                               "",
		"write vendor/q/AGENTS.md":                                             "",
		"symlink vendor/q docs; symlink . vendor/q/l":                          "",
		"symlink . self; symlink vendor node_modules":                          "",
		"git switch: symlink vendor/p docs":                                    "",
	}) {
		w := newWorld(t, "mkdir vendor; mkdir vendor/p; mkdir vendor/q; mkdir vendor/linked; write vendor/p/AGENTS.md; symlink vendor/linked hosts", withTops)
		w.outlastClock()
		if outcome := w.run(script); outcome != "allow" {
			t.Errorf("%s: %s", script, outcome)
		}
		event, err := w.repos.Left(t.Context(), w.plan, []string{w.dir})
		rig.Must(t, err)
		got := ""
		if event != nil {
			got = strings.TrimPrefix(event.Path, w.dir+"/")
		}
		if got != want {
			t.Errorf("%s: left %q, want %q", script, got, want)
		}
	}
}

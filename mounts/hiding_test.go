package mounts

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/policy"
)

func TestOnlyARuleThatReachesTheUnitHides(t *testing.T) {
	dir := workspace(t, "mkdir -p ../data/sub ../tools ../keys; touch ../file ../keys/id")
	root := filepath.Dir(dir)
	for pattern, want := range map[string]bool{
		"absent":            true,
		"/w/absent":         true,
		"/*/absent":         true,
		"/**/id":            true,
		"/data":             true,
		"/data/later/key":   true,
		"/file":             true,
		"/tools/key":        true,
		"/{keys,data}/*":    true,
		"/keys":             false,
		"/keys/**":          false,
		"/keys/id":          false,
		"/database/**":      false,
		"/file/below":       false,
		"/k*/**":            false,
		"/tools/**":         false, // The supervisor's own mounts are not taken away whole.
		"/{keys,other}/*.x": false,
	} {
		rule := pattern
		if filepath.IsAbs(rule) {
			rule = root + rule
		}
		mounts := []policy.Mount{{Source: root + "/data", Target: "/mnt/data"}, {Source: root + "/file", Target: "/mnt/file"}}
		l, err := Lay(&policy.Policy{Workspace: dir, Hide: patternsOf(rule), Mounts: mounts},
			Options{Broker: true, Own: []policy.Mount{{Source: root + "/tools", Target: "/opt/tools"}}})
		must(t, err)
		if l.Hides() != want || l.BrokersReads() != want {
			t.Errorf("%s: hides %t, and reads are judged %t; want %t", pattern, l.Hides(), l.BrokersReads(), want)
		}
	}
}

func TestAMountCannotBringTheFirstHiddenFileToABroker(t *testing.T) {
	dir := workspace(t, "mkdir ../data ../keys")
	root := filepath.Dir(dir)
	for name, c := range map[string]struct {
		guard        policy.Guard
		hide, source string
		refused      bool
	}{
		"out of the rule's reach":  {policy.BrokerGuard, "", "/data", false},
		"within it":                {policy.BrokerGuard, "", "/keys", true},
		"reads are judged already": {policy.BrokerGuard, ".env", "/keys", false},
		"reads are left to mounts": {policy.WritesGuard, "", "/keys", false},
	} {
		l, err := Lay(&policy.Policy{Workspace: dir, Guard: c.guard, Hide: patternsOf(root + "/keys/later " + c.hide)}, Options{Broker: true})
		must(t, err)
		_, err = l.With(policy.Mount{Source: root + c.source, Target: "/mnt/new"})
		if (err != nil) != c.refused || c.refused && !strings.Contains(err.Error(), "keys/later") {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWithoutJudgedReadsEachHiddenFileHasAMount(t *testing.T) {
	dir := workspace(t, `mkdir -p node_modules/p vendor ../data/a/b n/keys/a; git init -q n
		touch node_modules/p/.env vendor/.env ../data/a/b/.env n/keys/a/id`)
	for guard, want := range map[policy.Guard]bool{policy.BrokerGuard: false, policy.WritesGuard: true} {
		mounts := []policy.Mount{{Source: dir + "/../data", Target: "/mnt/data", Origin: policy.Origin{Source: "--mount"}}}
		p, err := planned(t, &policy.Policy{Workspace: dir, Guard: guard, Git: true, Hide: patternsOf("**/.env keys/**/id"), Mounts: mounts}, Options{Broker: true})
		must(t, err)
		for _, path := range []string{dir + "/node_modules/p/.env", dir + "/vendor/.env", "/mnt/data/a/b/.env", dir + "/n/keys/a/id"} {
			if p.Mounts(path) != want {
				t.Errorf("%s: %s has a mount: %t", guard, path, !want)
			}
		}
	}
}

func TestExposedListsWhatHasNoMount(t *testing.T) {
	dir := workspace(t, "mkdir -p a b keys node_modules/p own; touch .env a/.env keys/old")
	l, err := Lay(&policy.Policy{Workspace: dir, Guard: policy.WritesGuard, Hide: patternsOf("**/.env keys")}, Options{Broker: true})
	must(t, err)
	plan, err := l.Plan(t.Context())
	must(t, err)
	exposed := func() string {
		guards, err := l.Exposed(t.Context(), plan, func(path string) bool { return strings.HasPrefix(path, dir+"/own/") })
		must(t, err)
		return summary(&Plan{facts: facts{Workspace: dir, Guards: guards}})
	}
	if got := exposed(); got != "" {
		t.Errorf("with no change: %s", got)
	}
	for _, name := range []string{"new", "b/.env", "b/plain", "keys/new", "node_modules/p/.env", "own/.env"} {
		must(t, os.WriteFile(dir+"/"+name, nil, 0o644))
	}
	must(t, os.Rename(dir+"/new", dir+"/a/.env"))
	must(t, os.Link(dir+"/.env", dir+"/b/second"))
	if got, want := exposed(), "a/.env:hidden b/.env:hidden b/second:hidden node_modules/p/.env:hidden"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestDirectoriesAreJudgedOnlyIfARuleMayMeanOne(t *testing.T) {
	dir := workspace(t, "mkdir conf.d; touch key")
	for rules, want := range map[string]bool{
		".env":                false,
		"**/.env* **/*.pem":   false,
		"key id.json":         false,
		"/elsewhere/** key":   false,
		"conf.d":              true,
		"absent":              true,
		".aws":                true,
		"**/key":              true,
		".env secrets/**":     true,
		"release.1/{a,b}/*":   true,
		dir + "/later/** key": true,
	} {
		l, err := Lay(&policy.Policy{Workspace: dir, Hide: patternsOf(rules)}, Options{Broker: true})
		must(t, err)
		if l.BrokersLists() != want {
			t.Errorf("%s: got %t", rules, !want)
		}
	}
}

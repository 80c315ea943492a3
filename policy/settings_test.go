package policy

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func (d *desk) settings(content string) {
	d.SettingsFile = d.write("../home/.config/agent-supervisor/settings.yaml", content)
}

func TestVersionOneOfTheSettingsIsStillRead(t *testing.T) {
	s, err := ReadSettings(Caller{SettingsFile: "testdata/v1/settings.yaml"})
	must(t, err)
	same(t, s, Settings{[]string{"curl", "-fsS", "-d", "$SUPERVISOR_TEXT", "https://ntfy.example/agents"}, Origin{Source: "testdata/v1/settings.yaml", Line: 2}})
}

func TestBadSettingsRefuseARunWithTheirLine(t *testing.T) {
	for content, words := range map[string]string{
		"notify: [a]\n":                     "settings.yaml:1: the file lacks a version",
		"later: 1\nversion: 2\n":            "settings.yaml:2: version: this supervisor reads version 1",
		"version: 1\nnotfy: [a]\n":          `settings.yaml:2: unknown key "notfy" in the file; did you mean "notify"`,
		"version: 1\nnotify: notify-send\n": "settings.yaml:2: notify takes a list",
		"version: 1\nnotify: [bin/tell]\n":  `settings.yaml:2: notify: "bin/tell" is no program`,
		"version: 1\nnotify: [echo hi]\n":   `settings.yaml:2: notify: "echo hi" is no program`,
		"version: 1\nnotify: [a\n":          "settings.yaml:2: not valid YAML",
		"just words\n":                      "settings.yaml:1: the file takes keys and values",
	} {
		d := newDesk(t)
		d.settings(content)
		_, err := Load(Request{}, d.Caller)
		refused(t, err, words)
	}
}

func TestWhatTheSettingsRunIsProtectedWhereverAUnitWrites(t *testing.T) {
	d := newDesk(t)
	ruled := func(r Request) (patterns []string) {
		p, err := Load(r, d.Caller)
		must(t, err)
		for _, rule := range p.Protect {
			if rule.Origin.Source == SettingsSource {
				patterns = append(patterns, rule.Pattern)
			}
		}
		return patterns
	}
	// They need not exist: a unit could write the first ones.
	d.SettingsFile = settingsIn(d.Home + "/cache")
	same(t, ruled(Request{}), nil)
	same(t, ruled(Request{Mounts: []string{d.Home + "/cache:rw"}})[0], d.SettingsFile)

	d.settings("version: 1\nnotify: [sh, " + d.write("tools/tell.sh", "") + "]\n")
	same(t, ruled(Request{}), []string{"tools/tell.sh"})

	p, err := Load(Request{}, d.Caller)
	must(t, err)
	_, err = p.Allow(Change{Mounts: []string{d.Home + "/.config:rw"}}, d.Caller)
	refused(t, err, "decides what runs on the host")
	_, err = p.Allow(Change{Mounts: []string{d.Home + "/.config", d.Home + "/cache:rw"}}, d.Caller)
	must(t, err)

	// As in a repository of dotfiles, or a clone that has set XDG_CONFIG_HOME.
	dir := filepath.Dir(d.SettingsFile)
	must(t, errors.Join(os.Rename(dir, d.Dir+"/dot"), os.Symlink(d.Dir+"/dot", dir)))
	same(t, ruled(Request{}), []string{"dot/settings.yaml", "tools/tell.sh"})
	if s, err := p.Settings(d.Caller); !errors.Is(err, ErrSettingsInWorkspace) || s.Notify != nil {
		t.Errorf("settings in the workspace gave %v and %v", s, err)
	}
}

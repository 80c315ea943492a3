package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/shell"
)

// SettingsSource is the origin of the rules that keep a unit from the user's settings, and from what those run.
const SettingsSource = "your settings"

// Settings are the user's own, for all their units. No workload has a say in them.
type Settings struct {
	// Notify is the notification command, if there is one, and NotifyOrigin its file and line.
	Notify       []string
	NotifyOrigin Origin
}

type settingsSpec struct {
	Version setting[version] `key:"version" required:"yes"`
	Notify  setting[argv]    `key:"notify"`
}

func settingsIn(configDir string) string {
	return filepath.Join(configDir, "agent-supervisor", "settings.yaml")
}

// settingsFile is where a user's settings are, or empty if there is no such place.
func settingsFile(home string) string {
	if dir := os.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return settingsIn(dir)
	}
	if !filepath.IsAbs(home) {
		return ""
	}
	return settingsIn(filepath.Join(home, ".config"))
}

// ReadSettings reads the caller's settings file, which need not exist.
func ReadSettings(c Caller) (Settings, error) {
	if _, err := os.Lstat(c.SettingsFile); err != nil {
		return Settings{}, nil //nolint:nilerr // a home that is closed to the caller has no settings of theirs
	}
	content, err := safefs.ReadFile(c.SettingsFile, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		err = errors.New("it is a link that leads nowhere")
	}
	if err != nil {
		return Settings{}, fmt.Errorf("cannot read your settings in %s: %w; correct that, or remove the file", c.SettingsFile, err)
	}
	return parseSettings(c.SettingsFile, content, c.Home)
}

func parseSettings(path string, content []byte, home string) (Settings, error) {
	root, err := parseTree(path, content)
	if errors.Is(err, errEmptyFile) {
		return Settings{}, nil
	} else if err != nil {
		return Settings{}, err
	}
	// The version goes first: a newer file's keys are not mistakes.
	if i := root.index("version"); i >= 0 {
		root.pairs[0], root.pairs[i] = root.pairs[i], root.pairs[0]
	} else if root.kind == mapping {
		return Settings{}, root.at.errorf("the file lacks a version; add \"version: %s\" as its first line", fileVersion)
	}
	if i := root.index("notify"); i >= 0 && root.pairs[i].value.kind == scalar {
		return Settings{}, root.pairs[i].value.at.errorf("notify takes a list of words; write it in brackets and with commas, as [notify-send] or [sh, ~/bin/tell.sh]")
	}
	var spec settingsSpec
	if err := decodeInto(root, &spec, wholeFile); err != nil {
		return Settings{}, err
	}
	s := Settings{Notify: spec.Notify.value.strings(), NotifyOrigin: spec.Notify.at}
	for i, word := range s.Notify {
		if rest, ok := strings.CutPrefix(word, "~/"); ok && home != "" {
			s.Notify[i] = filepath.Join(home, rest)
		}
	}
	if len(s.Notify) > 0 && !filepath.IsAbs(s.Notify[0]) && (s.Notify[0] == "" || strings.ContainsAny(s.Notify[0], "/ ")) {
		return Settings{}, s.NotifyOrigin.errorf("notify: %q is no program; give a name on your PATH or a full path, with commas between the words, as in [notify-send]", s.Notify[0])
	}
	return s, nil
}

// Settings returns the caller's for a unit of this policy. It refuses those that a clone may have brought along.
func (p *Policy) Settings(c Caller) (Settings, error) {
	if _, err := os.Lstat(c.SettingsFile); err == nil && !program.Untouched(c.SettingsFile, []string{p.Workspace}) {
		return Settings{}, fmt.Errorf("%s is %w", c.SettingsFile, ErrSettingsInWorkspace)
	}
	return ReadSettings(c)
}

// ErrSettingsInWorkspace is in the error for settings that count for nothing.
var ErrSettingsInWorkspace = errors.New("in the workspace, so it is not read, and you get no notifications")

// settingsPaths lists what would have the host run a unit's code, if the unit could write it.
func (p *Policy) settingsPaths(c Caller) (paths []string, err error) {
	if c.SettingsFile == "" {
		return nil, nil
	}
	paths = []string{c.SettingsFile}
	if filepath.IsAbs(c.Home) {
		// A run under sudo lacks XDG_CONFIG_HOME.
		paths = append(paths, settingsIn(filepath.Join(c.Home, ".config")))
	}
	s, err := p.Settings(c)
	if errors.Is(err, ErrSettingsInWorkspace) {
		// They count for units that work elsewhere.
		s, _ = ReadSettings(c)
	} else if err != nil {
		return nil, err
	}
	if len(s.Notify) == 0 {
		return unique(paths), nil
	}
	if found, err := exec.LookPath(s.Notify[0]); err == nil {
		paths = append(paths, found)
	}
	scope := shell.Scope{Dir: "/", Vars: map[string]string{"HOME": c.Home}}
	return unique(append(paths, scope.ScriptsOf(s.Notify)...)), nil
}

// protectSettings covers those paths, and the links that lead to them, wherever the unit could write.
func (b builder) protectSettings() error {
	paths, err := b.settingsPaths(b.caller)
	for _, path := range paths {
		way := safefs.Trace(path)
		for _, hop := range append(way.Links, safefs.Hop{Path: way.Path}) {
			if slices.ContainsFunc(b.Writable(), func(dir string) bool { return safefs.Within(safefs.Trace(dir).Path, hop.Path) }) {
				b.addAgentRule(agents.Rule{Effect: agents.Protect, Pattern: glob.Literal(hop.Path)}, Origin{Source: SettingsSource})
			}
		}
	}
	return err
}

// checkSettings refuses a mount that would need such a rule, since a running unit cannot be given one.
func (a *Allowance) checkSettings(c Caller) error {
	for _, m := range a.Mounts {
		if !m.Writable {
			continue
		}
		paths, err := a.policy.settingsPaths(c)
		if err != nil {
			return err
		}
		source := []string{safefs.Trace(m.Source).Path}
		if i := slices.IndexFunc(paths, func(path string) bool { return !program.Untouched(path, source) }); i >= 0 {
			return fmt.Errorf("with %s the unit could write %s, which decides what runs on the host; mount less, or give the mount to a new run, which protects that", m.Source, paths[i])
		}
	}
	return nil
}

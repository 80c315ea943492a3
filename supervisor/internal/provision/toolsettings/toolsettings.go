// Package toolsettings gives a unit the settings that the user has made for package
// managers and other tools, in files and in variables, without any credential.
//
// Each file is parsed, judged value by value, and written anew. What cannot be
// judged is left out, and the user is told.
package toolsettings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// These bound the files that are read at every start.
const (
	maxSettings     = 256 << 10
	maxCertificates = 1 << 20
)

// systemCertificates are the same in a unit that has the host's programs.
const systemCertificates = "/etc/ssl/certs"

type planner struct {
	kit.Kit
	site kit.Site
	// given is what the other kits supply.
	given kit.Kit
	// root is where the system's settings are looked for.
	root string
	// variables are the names that the caller may have set.
	variables []string
	// made has the files that Create writes, by their paths on the host.
	made map[string][]byte
}

func newPlanner(site kit.Site, given kit.Kit) *planner {
	p := &planner{site: site, given: given, root: "/", made: map[string][]byte{}}
	p.Env, p.Files = map[string]string{}, map[string][]byte{}
	// A caller's variables can only be asked for by name.
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		p.variables = append(p.variables, name)
	}
	slices.Sort(p.variables)
	return p
}

// Plan returns the user's settings. Where a given kit has a file or a variable of its own, those settings win.
func Plan(site kit.Site, given kit.Kit) kit.Kit { return newPlanner(site, given).plan() }

// Beneath returns files for a running unit, each with the user's settings that it is going to cover.
func Beneath(site kit.Site, files map[string][]byte) map[string][]byte {
	merged := maps.Clone(files)
	for path, content := range Plan(site, kit.Kit{Files: files}).Files {
		if files[path] != nil {
			merged[path] = content
		}
	}
	return merged
}

func (p *planner) plan() kit.Kit {
	for _, t := range tools {
		if p.given.Files[t.target()] != nil {
			t.rules = t.replaced + " " + t.rules
		}
		p.addFile(t)
		p.addVariables(t)
	}
	p.addJJRepo()
	p.addImported(p.site.Profile.Tools)
	if len(p.made) > 0 {
		p.Create = p.create
	}
	return p.Kit
}

func (t tool) target() string { return filepath.Join(policy.UnitHome, t.file) }

func (p *planner) judge(t tool, from string) *judge {
	return &judge{planner: p, rules: common + " " + t.rules, expands: t.expands, from: from}
}

func (p *planner) addFile(t tool) {
	files := p.find(t.sources)
	// The workload's own mount says what the unit is to have.
	if len(files) == 0 || p.site.InWorkspace(t.target()) || kit.Covered(p.site.Policy.Mounts, t.target()) {
		return
	}
	var all settings
	for _, file := range files {
		if clean := p.clean(t, file); clean != nil {
			all = clean.over(all)
		}
	}
	if all == nil {
		return
	}
	from := p.site.Short(files[len(files)-1])
	if err := p.place(t, all); err != nil {
		p.Differ(from, "%s is left out: %v", from, err)
	}
}

// find lists the files that are there.
func (p *planner) find(sources []source) (files []string) {
	for _, s := range sources {
		// npm takes its variables in either case.
		place := cmp.Or(p.site.Place(s.variable, ""), p.site.Place(strings.ToLower(s.variable), s.usual))
		if place == "" && filepath.IsAbs(s.usual) {
			place = filepath.Join(p.root, s.usual)
		} else if place == "" {
			continue
		}
		matches, _ := filepath.Glob(filepath.Join(glob.Literal(place), s.name))
		for _, file := range matches {
			if info, err := os.Stat(file); err == nil && info.Mode().IsRegular() && info.Size() > 0 && !slices.Contains(files, file) {
				files = append(files, file)
			}
		}
	}
	return files
}

// clean returns what a unit may have of a file, or nil.
func (p *planner) clean(t tool, file string) settings {
	from := p.site.Short(file)
	if t.format.parse == nil {
		if inUnit := policy.UnitHome + strings.TrimPrefix(from, "~"); !kit.Covered(p.site.Policy.Mounts, inUnit) {
			p.Differ(from, "%s is left out, since a credential could be anywhere in it; if it has none, %s would show it", from, text.Command([]string{"--mount", file + ":" + inUnit}))
		}
		return nil
	}
	content, err := p.read(file, maxSettings)
	if errors.Is(err, fs.ErrPermission) {
		return nil // The user's tool passes over it too.
	} else if err != nil {
		p.Differ(from, "%s is left out: %v", from, safefs.Cause(err))
		return nil
	}
	written, err := t.format.parse(string(text.Decode(content)))
	if err != nil {
		// The error may quote a password.
		p.Differ(from, "%s is left out: it is not in its tool's format, so its credentials cannot be told from the rest", from)
		return nil
	}
	j := p.judge(t, from)
	defer j.finish()
	return written.clean(j)
}

func (p *planner) read(file string, limit int64) ([]byte, error) {
	resolved, trusted := p.site.Resolve(file)
	if !trusted {
		return nil, errors.New("a unit can change it, and so could have it lead to any file of yours")
	}
	if slices.ContainsFunc(p.site.Policy.Hide, func(r policy.Rule) bool {
		return filepath.IsAbs(r.Pattern) && (doublestar.MatchUnvalidated(r.Pattern+"/**", resolved) || doublestar.MatchUnvalidated(r.Pattern+"/**", file))
	}) {
		return nil, errors.New("a rule hides it")
	}
	return safefs.ReadFile(resolved, limit)
}

// place puts settings where the unit's tool will read them.
func (p *planner) place(t tool, all settings) error {
	target := t.target()
	if slices.ContainsFunc(p.site.Policy.Canaries, func(c policy.Canary) bool { return c.File == target }) {
		return errors.New("a canary is in its place")
	}
	if p.site.Policy.Env[t.home] != "" {
		return fmt.Errorf("the workload sets %s", t.home)
	}
	if given := p.given.Files[target]; given != nil {
		stronger, err := t.format.parse(string(given))
		if err != nil {
			return err
		}
		all = stronger.over(all)
	}
	content, err := t.format.write(all)
	if err != nil {
		return err
	}
	if dir := p.movedTo(t.home); dir != "" {
		p.mount(filepath.Join(dir, filepath.Base(target)), content)
	} else if kit.Covered(p.given.Mounts, target) {
		// In a cache, a file would be every other unit's to change.
		p.mount(target, content)
	} else {
		p.Files[target] = content
	}
	return nil
}

// movedTo returns the directory that the image names in a variable, unless a kit has moved that back.
func (p *planner) movedTo(variable string) string {
	if p.site.Image == nil || variable == "" || p.given.Env[variable] != "" {
		return ""
	}
	for _, assignment := range p.site.Image.Env {
		if dir, isIt := strings.CutPrefix(assignment, variable+"="); isIt && filepath.IsAbs(dir) && !p.shows(filepath.Clean(dir)) {
			return dir
		}
	}
	return ""
}

func (p *planner) mount(target string, content []byte) {
	source := p.site.Unit.Path(state.ScratchDir, "settings", strconv.Itoa(len(p.made)))
	p.made[source] = content
	p.Mounts = append(p.Mounts, policy.Mount{Source: source, Target: target, Origin: policy.Origin{Source: "tool settings"}})
}

func (p *planner) create(context.Context) (undo func() error, err error) {
	for path, content := range p.made {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, content, 0o644))
	}
	return nil, err
}

func (p *planner) addVariables(t tool) {
	for pattern := range strings.FieldsSeq(t.variables) {
		start, isStart := strings.CutSuffix(pattern, "*")
		if !isStart {
			p.addVariable(t, pattern, pattern)
			continue
		}
		for _, name := range p.variables {
			if key, fits := strings.CutPrefix(name, start); fits {
				p.addVariable(t, name, key)
			}
		}
	}
}

func (p *planner) addVariable(t tool, name, key string) {
	value, own := p.site.Getenv(name), p.site.Policy
	_, isSet := own.Env[name]
	if value == "" || isSet || p.given.Env[name] != "" || slices.ContainsFunc(own.Secrets, func(s policy.Secret) bool { return s.Env == name }) {
		return
	}
	j := p.judge(t, name)
	defer j.finish()
	if value, keep := j.value([]string{key}, value); keep {
		p.Env[name] = value
	}
}

// shows says whether the unit has a file of the host's at the same path.
func (p *planner) shows(path string) bool {
	ofHost := p.site.Policy.Image == policy.HostImage && (hostimage.Has(path) || safefs.Within(systemCertificates, path))
	return ofHost || path == os.DevNull || p.site.InWorkspace(path) || p.given.Links[path] != "" || kit.Covered(p.given.Mounts, path) || kit.Covered(p.site.Policy.Mounts, path)
}

package agentrules

import (
	"maps"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern/glob"
)

const codexManaged = "/etc/codex"

// The kinds of access in a permission profile. Older versions spell deny as none.
const (
	codexWrite = "write"
	codexRead  = "read"
	codexDeny  = "deny"
)

func (r *reader) codex() error {
	// The layers, from the weakest.
	files := []string{codexManaged + "/config.toml"}
	if dir := r.configDir("CODEX_HOME", ".codex"); dir != "" {
		files = append(files, path.Join(dir, "config.toml"))
	}
	var project []string
	for _, dir := range append(slices.Clip(r.Above), r.Workspace) {
		if file := path.Join(dir, ".codex/config.toml"); !slices.Contains(files, file) {
			project = append(project, file)
		}
	}
	var own, all codexConfig
	for _, file := range slices.Concat(files, project, []string{codexManaged + "/managed_config.toml", codexManaged + "/requirements.toml"}) {
		d, err := r.read(file)
		if err != nil {
			return err
		}
		if err := r.requirements(d); err != nil {
			return err
		}
		if all = append(all, d.entries...); !slices.Contains(project, file) {
			own = append(own, d.entries...)
		}
	}
	// A project can choose another profile or redefine one, so what applies without it applies too.
	ownChain, err := own.chain()
	if err != nil {
		return err
	}
	allChain, err := all.chain()
	if err != nil {
		return err
	}
	if last := len(allChain) - 1; last >= 0 && !slices.ContainsFunc(all, func(e entry) bool { return e.profile() == allChain[last].text }) {
		return allChain[last].errorf("there is no permission profile %q", allChain[last].text)
	}
	if err := r.profile(own, ownChain); err != nil {
		return err
	}
	r.omitUnused(all, slices.Concat(ownChain, allChain))
	if len(all) == len(own) {
		return nil
	}
	return r.profile(all, allChain)
}

// requirements adds the administrator's denials, which hold under every profile.
func (r *reader) requirements(d *document) error {
	entries, err := d.list("permissions", "filesystem", "deny_read")
	if err != nil {
		return err
	}
	for _, e := range entries {
		pattern, err := r.locate(e, codexPattern(e.text), path.Dir(d.file))
		if err == nil {
			err = r.add(Rule{Place: e.Place, Effect: Hide, Pattern: pattern})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func codexPattern(text string) string {
	if strings.ContainsAny(text, "*?[]") {
		return text
	}
	return glob.Literal(text)
}

// codexConfig is the entries of several files, in which a later one wins.
type codexConfig []entry

func (c codexConfig) last(keys ...string) (entry, bool) {
	for _, e := range slices.Backward(c) {
		if slices.Equal(e.keys, keys) {
			return e, true
		}
	}
	return entry{}, false
}

// profile is the name of the permission profile that the entry belongs to, if any.
func (e entry) profile() string {
	if len(e.keys) < 3 || e.keys[0] != "permissions" {
		return ""
	}
	return e.keys[1]
}

func (e entry) isAccess() bool {
	return e.profile() != "" && len(e.keys) > 3 && e.keys[2] == "filesystem" && e.keys[3] != "glob_scan_max_depth"
}

// chain returns the entries that name the profile in use and those that it
// extends. A built-in profile ends it: the unit's own mounts take its place.
func (c codexConfig) chain() ([]entry, error) {
	var chain []entry
	for e, ok := c.last("default_permissions"); ok && !strings.HasPrefix(e.text, ":"); e, ok = c.last("permissions", e.text, "extends") {
		if e.text == "" {
			return nil, e.errorf("the name of a permission profile is empty")
		}
		if len(chain) == maxDepth {
			return nil, e.errorf("the permission profiles extend each other in a circle, or more than %d deep", maxDepth)
		}
		chain = append(chain, e)
	}
	return chain, nil
}

func (r *reader) omitUnused(c codexConfig, used []entry) {
	for _, e := range c {
		if e.isAccess() && e.text == codexDeny && !slices.ContainsFunc(used, func(name entry) bool { return name.text == e.profile() }) {
			e.text = path.Join(e.keys[3:]...)
			r.omit(e, "default_permissions does not select its profile")
		}
	}
}

// access returns the last word of a chain of profiles on each pattern.
func (r *reader) access(c codexConfig, chain []entry) (map[string]entry, error) {
	var entries []entry
	for _, name := range slices.Backward(chain) {
		entries = append(entries, slices.DeleteFunc(slices.Clone(c), func(e entry) bool { return e.profile() != name.text })...)
	}
	roots := []string{r.Workspace}
	for _, e := range entries {
		if len(e.keys) == 4 && e.keys[2] == "workspace_roots" && e.text == "true" {
			root, err := r.locate(e, glob.Literal(e.keys[3]), r.Workspace)
			if err != nil {
				return nil, err
			}
			roots = append(roots, glob.Base(root))
		}
	}
	access := map[string]entry{glob.Literal(r.Workspace): {text: codexWrite}}
	count := 0
	for _, e := range entries {
		if !e.isAccess() {
			continue
		}
		if e.text == "none" {
			e.text = codexDeny
		}
		if !slices.Contains([]string{codexWrite, codexRead, codexDeny}, e.text) {
			return nil, e.errorf("access must be \"read\", \"write\" or \"deny\"")
		}
		names, dirs := e.keys[3:], roots[:1]
		if names[0] == ":workspace_roots" || names[0] == ":project_roots" {
			names, dirs = append([]string{"."}, names[1:]...), roots
		} else if strings.HasPrefix(names[0], ":") {
			continue // the system and the temporary directories, of which the unit has its own
		}
		for _, dir := range dirs {
			pattern, err := r.locate(e, codexPattern(strings.Join(names, "/")), dir)
			if err != nil {
				return nil, err
			}
			if count++; count > maxRules {
				return nil, tooManyRules(e.Place)
			}
			access[pattern] = e
		}
	}
	return access, nil
}

// profile adds the rules of a chain of profiles, in which the longest path decides.
func (r *reader) profile(c codexConfig, chain []entry) error {
	access, err := r.access(c, chain)
	if err != nil {
		return err
	}
	patterns := slices.Sorted(maps.Keys(access))
	var writable, readable []string
	for _, pattern := range patterns {
		e := access[pattern]
		if e.text == codexDeny || glob.Literal(glob.Base(pattern)) != pattern {
			continue
		}
		if readable = append(readable, pattern); len(readable) > maxExceptions {
			return tooManyRules(e.Place)
		}
		if e.text == codexWrite {
			writable = append(writable, pattern)
		}
	}
	for _, pattern := range patterns {
		e := access[pattern]
		inWritable := func(dir string) bool { return glob.Covers(dir, glob.Base(pattern)) }
		switch {
		case e.text == codexDeny:
			err = r.addAround(Rule{Place: e.Place, Effect: Hide, Pattern: pattern}, readable)
		case e.text == codexWrite:
		case pattern == glob.Literal(r.Workspace)+"/.git":
			// Codex commits by asking to step outside its sandbox, which a unit cannot do.
			r.Omissions = append(r.Omissions, Omission{e.Place, ".git", "git could not work without it", true})
		case inWritable(glob.Literal(r.Workspace)) || slices.ContainsFunc(writable, inWritable):
			// Anywhere else, "read" gives a right and takes none.
			err = r.addAround(Rule{Place: e.Place, Effect: Protect, Pattern: pattern}, writable)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

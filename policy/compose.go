package policy

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy/internal/compose"
)

// composer takes services from a Compose file.
type composer struct {
	builder
	project *compose.Project
	// path is the file's, and dir that of its directory.
	path, dir string
	// outlines has the services that are turned on, as far as it takes to tell whether they can run.
	outlines map[string]compose.Service
	// leftOut has the reason for each of those that cannot.
	leftOut map[string]string
	// refused is what is asked for and not given, by service.
	refused map[string][]string
	// sources maps a file to where it was read, if that is another work tree.
	sources map[string]string
}

// composedServices returns those of the workload's Compose file.
func (b builder) composedServices() ([]Service, error) {
	setting := b.spec.Compose
	if !setting.isSet() {
		return nil, nil
	}
	named, _, err := b.hostPath(setting)
	if err != nil {
		return nil, err
	}
	c := &composer{
		builder: b, path: resolvedDir(named),
		outlines: map[string]compose.Service{}, leftOut: map[string]string{}, refused: map[string][]string{}, sources: map[string]string{},
	}
	c.dir = filepath.Dir(c.path)
	c.project, err = compose.Load(c.path, compose.Host{ReadYAML: c.readYAML, ReadEnv: c.readEnv, Env: b.Env, StandIn: b.ownVariables()})
	if err != nil {
		return nil, setting.at.errorf("compose: %w", err)
	}
	if len(c.project.Services()) == 0 {
		return nil, setting.at.errorf("compose: %s has no services; list them there under \"services\"", c.path)
	}
	services, err := c.services()
	if err != nil {
		if blank := c.blankVariables(); len(blank) > 0 {
			err = fmt.Errorf("%w (%s, which had no value, can be set under \"env\" in the workload)", err, strings.Join(blank, ", "))
		}
		return nil, err
	}
	c.keepFiles()
	c.notice()
	return services, nil
}

// ownVariables are those that the user gave the unit, less the two that an image needs its own of.
func (b builder) ownVariables() map[string]string {
	own := maps.Clone(b.Env)
	maps.DeleteFunc(own, func(name, _ string) bool {
		return name == "PATH" || name == "HOME" || b.spec.Env[envName(name)].at.isPreset()
	})
	return own
}

func (c *composer) services() (services []Service, err error) {
	if err := c.choose(); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(c.outlines)) {
		if c.leftOut[name] != "" {
			continue
		}
		whole, err := c.project.Service(name)
		if err != nil {
			return nil, err
		}
		s, err := c.service(whole)
		if err != nil {
			return nil, err
		}
		services = append(services, s)
	}
	c.separate(services)
	return services, nil
}

// isAsked says whether the workload names a service, which turns it on as naming it to "docker compose up" does.
func (c *composer) isAsked(name string) bool {
	_, named := c.spec.Services[serviceName(name)]
	return named
}

// choose finds the services that are turned on, and those among them that cannot run.
func (c *composer) choose() error {
	for _, name := range c.project.Services() {
		s, err := c.project.Service(name, "profiles")
		if err != nil {
			return err
		}
		on := len(s.Profiles) == 0 || c.isAsked(name)
		if !on {
			profiles, err := c.project.Profiles()
			if err != nil {
				return err
			}
			on = slices.ContainsFunc(profiles, func(p string) bool { return p == "*" || slices.Contains(s.Profiles, p) })
		}
		if on && (!s.ScaledToZero || c.isAsked(name)) {
			if err := c.turnOn(name); err != nil {
				return err
			}
		}
	}
	for name, s := range c.outlines {
		c.leftOut[name] = c.lacksImage(s)
	}
	for spreading := true; spreading; {
		spreading = false
		for _, name := range slices.Sorted(maps.Keys(c.outlines)) {
			for _, other := range needs(c.outlines[name]) {
				if c.leftOut[name] == "" && c.leftOut[other] != "" && !c.isAsked(name) {
					c.leftOut[name], spreading = "it needs "+other, true
				}
			}
		}
	}
	return nil
}

func (c *composer) turnOn(name string) error {
	if _, on := c.outlines[name]; on {
		return nil
	}
	s, err := c.project.Service(name, "depends_on", "links")
	if err != nil {
		return err
	}
	// An image that is built here often has a variable in its name, which only the build sets.
	withImage, err := c.project.Service(name, "image")
	if err != nil && !isBuilt(s) {
		return err
	}
	s.Image = withImage.Image
	c.outlines[name] = s
	for _, other := range needs(s) {
		if !slices.Contains(c.project.Services(), other) {
			c.refuse(name, "depends_on %s (no such service)", other)
		} else if err := c.turnOn(other); err != nil {
			return err
		}
	}
	return nil
}

func isBuilt(s compose.Service) bool { return slices.Contains(s.Unread, "build") }

// needs lists the services without which one does not start.
func needs(s compose.Service) (names []string) {
	for name, dependency := range s.DependsOn {
		if dependency.Required {
			names = append(names, name)
		}
	}
	for _, link := range s.Links {
		name, _, _ := strings.Cut(link, ":")
		names = append(names, name)
	}
	return slices.Sorted(slices.Values(names))
}

// lacksImage returns why a service has no image to run, if so.
func (c *composer) lacksImage(s compose.Service) string {
	if own := c.spec.Services[serviceName(s.Name)]; own.Image.isSet() || own.Command.isSet() {
		return ""
	}
	built := isBuilt(s)
	for _, other := range c.outlines {
		built = built || s.Image != "" && other.Image == s.Image && isBuilt(other)
	}
	switch {
	case s.Image == "" && built:
		return "it has only build"
	case s.Image == "":
		return "it has no image"
	case built && !c.isAsked(s.Name) && (c.caller.HasImage == nil || !c.caller.HasImage(s.Image)):
		// The name is for the result of the build. A registry may have a stranger's image under it.
		return "its image comes from build, and " + s.Image + " is not stored"
	}
	return ""
}

func (c *composer) runs(name string) bool {
	_, on := c.outlines[name]
	return on && c.leftOut[name] == ""
}

// isJob counts those that are left out too: the unit stands in for the project's own app.
func (c *composer) isJob(name string) bool {
	for _, s := range c.outlines {
		if s.DependsOn[name].Condition == types.ServiceConditionCompletedSuccessfully {
			return true
		}
	}
	return false
}

func (c *composer) refuse(service, format string, args ...any) {
	c.refused[service] = append(c.refused[service], fmt.Sprintf(format, args...))
}

// short spells a path as the Compose file would.
func (c *composer) short(path string) string {
	if rel, ok := safefs.Rel(c.dir, path); ok {
		return "./" + rel
	}
	return path
}

// notice says, at once, all that differs from "docker compose up".
func (c *composer) notice() {
	var differences []string
	for _, name := range slices.Sorted(maps.Keys(c.outlines)) {
		if reason := c.leftOut[name]; reason != "" {
			differences = append(differences, fmt.Sprintf("%s is left out, since %s", name, reason))
		} else if refused := unique(c.refused[name]); len(refused) > 0 {
			differences = append(differences, fmt.Sprintf("%s runs without %s", name, strings.Join(refused, ", ")))
		}
	}
	for _, key := range unique(c.project.Unread) {
		differences = append(differences, fmt.Sprintf("%q is not read", key))
	}
	for _, skip := range c.project.Skipped {
		differences = append(differences, fmt.Sprintf("%s is not read, since %s", c.short(skip.Path), skip.Reason))
	}
	differences = append(differences, c.variableNotes()...)
	if len(c.outlines) == 0 {
		differences = append(differences, "no service is turned on")
	}
	if len(differences) > 0 {
		const longest = 8 << 10
		name := cmp.Or(strings.TrimPrefix(c.path, c.file.dir+"/"), c.path)
		c.warnf("%s", text.Cut(text.Line(name+": "+strings.Join(differences, "; ")), longest))
	}
}

func (c *composer) blankVariables() (names []string) {
	for _, name := range slices.Sorted(maps.Keys(c.project.Variables)) {
		if c.project.Variables[name].Blank {
			names = append(names, name)
		}
	}
	return names
}

// variableNotes name the variables that Docker Compose would have given another value. They show no value.
func (c *composer) variableNotes() (notes []string) {
	var differing []string
	withheld := map[string]map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.project.Variables)) {
		v := c.project.Variables[name]
		value, set := c.caller.lookupEnv(name)
		for _, path := range v.Withheld {
			if withheld[path] == nil {
				content, _ := safefs.ReadFile(path, compose.MaxFileSize) // What cannot be read sets nothing.
				withheld[path] = compose.ParseEnv(content)
			}
			if !set {
				value, set = withheld[path][name]
			}
		}
		if _, chosen := c.Env[name]; set && !chosen && !v.Gave(value) {
			differing = append(differing, name)
		}
	}
	if len(differing) > 0 {
		notes = append(notes, fmt.Sprintf("your own value of %s is not used", strings.Join(differing, ", ")))
	}
	if blank := lacking(itself, c.blankVariables(), differing); len(blank) > 0 {
		notes = append(notes, "there is no value for "+strings.Join(blank, ", "))
	}
	if len(notes) > 0 {
		notes[len(notes)-1] += ` (set variables under "env" in the workload)`
	}
	return notes
}

package policy

import (
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/pattern/glob"
)

const ofOneProject = "it describes one project, so it belongs in a workload file"

// notRequired has the keys that cannot be joined into every run, each with the reason.
var notRequired = map[string]string{
	"command": ofOneProject, "setup": ofOneProject, "services": ofOneProject, "compose": ofOneProject,
	"unprotect": ofOneProject, "network.publish": ofOneProject, "identity.agent": ofOneProject,
	"extends":          `list the presets that may run under "permit"`,
	"workspace":        `list the directories that units may work in under "permit"`,
	"network.disallow": `list the hosts that units may reach under "permit", as network.allow`,
}

// pathKeys hold paths of the host.
var pathKeys = []string{"workspace", "compose", "devices", "mounts.source", "secrets.file", "credentials.from.file", "identity.parties.notify.file"}

// homeMark stands for the ~ of a required pattern, until it is known whose home that is.
const homeMark = "/~"

func (l *layer) readRequire(n *node, without []string) error {
	if n.kind != mapping && n.kind != nothing {
		return n.at.errorf("require takes %s, not %s; write it as {protect: [...]}", mapping, n.kind)
	}
	whole := &node{kind: mapping, at: n.at}
	for _, p := range n.pairs {
		if err := whole.put(p.key.text, p.key.at, p.value); err != nil {
			return err
		}
	}
	if err := l.takeTerms(whole, "", without); err != nil {
		return err
	}
	if err := decodeInto(whole, &l.require, "require"); err != nil {
		return err
	}
	return l.checkRequire()
}

// put sets a dotted key. It changes no node but n, since an alias may share them.
func (n *node) put(key string, at Origin, value *node) error {
	name, rest, dotted := strings.Cut(key, ".")
	if dotted {
		inner := &node{kind: mapping, at: at}
		_ = inner.put(rest, at, value) // It is empty, so nothing clashes.
		value = inner
	}
	i := n.index(name)
	if i < 0 {
		n.pairs = append(n.pairs, pair{&node{kind: scalar, at: at, text: name}, value})
		return nil
	}
	first := n.pairs[i]
	if first.value.kind != mapping || value.kind != mapping {
		return at.errorf("%q is already set on line %d; keep one", name, first.key.at.Line)
	}
	both := &node{kind: mapping, at: first.value.at, pairs: slices.Clone(first.value.pairs)}
	n.pairs[i].value = both
	for _, p := range value.pairs {
		if err := both.put(p.key.text, p.key.at, p.value); err != nil {
			return err
		}
	}
	return nil
}

// takeTerms notes what a section requires, and readies it for decoding.
func (l *layer) takeTerms(section *node, prefix string, without []string) error {
	var kept []pair
	for _, p := range section.pairs {
		name, value := prefix+p.key.text, *p.value
		key, _ := keyNamed(name)
		switch {
		case slices.Contains(without, name):
			continue
		case notRequired[name] != "":
			return p.key.at.errorf("%s cannot be required; %s", name, notRequired[name])
		case key.section && value.kind == mapping:
			if err := l.takeTerms(&value, name+".", without); err != nil {
				return err
			}
		default:
			l.terms = append(l.terms, Term{"require", name, value.flow(), p.key.at})
		}
		if name == "protect" || name == "hide" {
			value.items = markHomes(value.items)
		}
		kept = append(kept, pair{p.key, &value})
	}
	section.pairs = kept
	return nil
}

func markHomes(patterns []*node) (marked []*node) {
	for _, n := range patterns {
		if rest, ok := fromHome(n.text); ok {
			n = &node{kind: n.kind, at: n.at, text: homeMark + "/" + rest}
		}
		marked = append(marked, n)
	}
	return marked
}

// checkRequire finds now what would otherwise fail, or do nothing, in some run.
func (l *layer) checkRequire() error {
	s := &l.require
	for _, p := range slices.Concat(s.Protect, s.Hide) {
		if !glob.Splits(string(p.value)) {
			return p.at.errorf("%q has a / in braces; write each choice as a pattern of its own", p.value)
		}
	}
	for _, key := range pathKeys {
		for _, path := range s.written(key) {
			if !isHostPath(path.text) {
				return path.at.errorf("%s: %q must start with / or ~/", key, path.text)
			}
		}
	}
	for name, route := range s.Network.Routes {
		isRoute := func(service agents.Service) bool { return service.Route == string(name) }
		ofPreset := slices.ContainsFunc(agents.All(), func(a agents.Agent) bool { return slices.ContainsFunc(a.Services, isRoute) })
		if !ofPreset && !route.isWhole() {
			return l.termAt("network.routes").errorf("the route %q is no preset's, so it needs both \"upstream\" and \"url_env\"; add them", name)
		}
	}
	return nil
}

func (s routeSpec) isWhole() bool { return s.Upstream.isSet() && s.URLEnv.isSet() }

func isHostPath(text string) bool {
	_, inHome := fromHome(text)
	return inHome || filepath.IsAbs(text)
}

// termAt is where the file requires a dotted key.
func (l *layer) termAt(key string) Origin {
	for _, term := range l.terms {
		if term.Verb == "require" && term.Key == key {
			return term.Origin
		}
	}
	return Origin{Source: l.Path}
}

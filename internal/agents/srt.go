package agents

import (
	"path"
	"slices"

	"agent-supervisor/internal/pattern/glob"
)

// srt is a sandbox for agents. It has only rules to take over.
func srt() Agent {
	return Agent{
		Name: "srt", Protected: []string{srtFile}, readRules: (*reader).srt,
		Code: Code{InProject: []string{srtFile}, OfUser: []string{"~/" + srtFile}},
	}
}

const srtFile = ".srt-settings.json"

// sandbox is a file with the lists of srt, which Claude Code's sandbox has too.
type sandbox struct {
	*document
	keys    []string // under which the lists lie
	dir     string   // where relative paths start
	project bool
}

func (r *reader) srt() error {
	var all []sandbox
	for _, dir := range []string{r.Home, r.Workspace} {
		if dir == "" {
			continue
		}
		d, err := r.read(path.Join(dir, srtFile))
		if err != nil {
			return err
		}
		s := sandbox{d, nil, r.Workspace, dir == r.Workspace}
		if err := r.confineWrites(s); err != nil {
			return err
		}
		all = append(all, s)
	}
	return r.sandboxes(all)
}

// confineWrites protects the part of the workspace that allowWrite leaves out.
// To srt, a file that lists nothing there allows no write at all.
func (r *reader) confineWrites(s sandbox) error {
	allowed, err := r.paths(s, "filesystem", "allowWrite")
	if err != nil || len(s.entries) == 0 {
		return err
	}
	if slices.ContainsFunc(allowed, func(a Rule) bool { return glob.Covers(a.Pattern, r.Workspace) }) {
		return nil
	}
	at := append(allowed, Rule{Place: Place{s.file, 1}})[0].Place
	return r.addAround(Rule{Place: at, Effect: Protect, Pattern: glob.Literal(r.Workspace)}, patternsOf(allowed))
}

// paths returns a list as rules that have no effect yet.
func (r *reader) paths(s sandbox, keys ...string) ([]Rule, error) {
	entries, err := s.list(slices.Concat(s.keys, keys)...)
	if err != nil {
		return nil, err
	}
	rules := make([]Rule, len(entries))
	for i, e := range entries {
		rules[i].Place = e.Place
		if rules[i].Pattern, err = r.locate(e, noBraces(e.text), s.dir); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

func patternsOf(rules []Rule) []string {
	var patterns []string
	for _, rule := range rules {
		patterns = append(patterns, rule.Pattern)
	}
	return patterns
}

func (r *reader) sandboxes(all []sandbox) error {
	// Of what a project opens again, the user's rules yield only the workspace as a whole.
	var open, openToUser []string
	for _, s := range all {
		allowed, err := r.paths(s, "filesystem", "allowRead")
		if err != nil {
			return err
		}
		for _, a := range allowed {
			open = append(open, a.Pattern)
			if len(open) > maxExceptions {
				return tooManyRules(a.Place)
			}
			if !s.project || a.Pattern == glob.Literal(r.Workspace) {
				openToUser = append(openToUser, a.Pattern)
			}
		}
	}
	for _, s := range all {
		yields := openToUser
		if s.project {
			yields = open
		}
		if err := r.denials(s, yields); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) denials(s sandbox, open []string) error {
	for _, list := range []struct {
		keys   []string
		effect Effect
		open   []string
	}{
		{[]string{"filesystem", "denyRead"}, Hide, open},
		{[]string{"filesystem", "denyWrite"}, Protect, nil},
		{[]string{"credentials", "files", "path"}, Hide, nil},
	} {
		rules, err := r.paths(s, list.keys...)
		if err != nil {
			return err
		}
		for _, rule := range rules {
			rule.Effect = list.effect
			// An exact path wins over a wildcard, and at a tie the denial holds.
			for _, pattern := range list.open {
				if pattern != rule.Pattern && glob.Matches(rule.Pattern, pattern) {
					rule.Unless = append(rule.Unless, pattern)
				}
			}
			if err := r.addAround(rule, list.open); err != nil {
				return err
			}
		}
	}
	hosts, err := s.list(slices.Concat(s.keys, []string{"network", "deniedDomains"})...)
	for _, e := range hosts {
		r.omit(e, "it is a rule for a host; a unit reaches only those on its own allow list")
	}
	return err
}

package readymade

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Signs are what was seen of a unit that has ended.
type Signs struct {
	// Blocked has the names of the hosts that it could not reach, and Ran those of the programs for which IsTool held.
	Blocked, Ran []string
	// Output is the end of what it printed.
	Output string
}

// IsTool says whether a command is one of gh or glab that needs a login.
func IsTool(program string, arguments []string) bool {
	needsLogin := []string{"pr", "mr", "issue", "repo", "run", "ci", "api", "search"}
	return (program == "gh" || program == "glab") && len(arguments) > 0 && slices.Contains(needsLogin, arguments[0]) &&
		!slices.Contains(arguments, "--help") && !slices.Contains(arguments, "-h")
}

// Lacked names the credentials for lack of which something failed, each in a line for the summary.
// has says whether the unit had one. Settings are read only where there is a sign.
func Lacked(site kit.Site, signs Signs, has func(name string) bool) []string {
	return newPlanner(site, policy.Credential{}).lacked(signs, has)
}

func (p *planner) lacked(signs Signs, has func(name string) bool) (lines []string) {
	for _, c := range []struct {
		name, what string
		lacked     func(Signs) bool
	}{
		{"github", "the unit had no login for GitHub; to let it read this repository and open pull requests", p.lackedGitHub},
		{"gitlab", "the unit had no login for GitLab; to let it read this project and open merge requests", p.lackedGitLab},
	} {
		if !has(c.name) && c.lacked(signs) {
			lines = append(lines, c.what+", run with --credential "+c.name)
		}
	}
	for _, c := range []struct {
		name, what string
		lacked     func(Signs) *registry
	}{{"npm", "npm registry", p.lackedNPM}, {"pypi", "Python index", p.lackedPyPI}} {
		if has(c.name) {
			continue
		}
		if r := c.lacked(signs); r != nil {
			lines = append(lines, fmt.Sprintf("the unit could not use your %s %s; to let it install from there, run with --credential %s", c.what, r.address.Host, c.name))
		}
	}
	return lines
}

// firstOf returns the first registry that fits, or nil.
func firstOf(registries []*registry, fits func(*registry) bool) *registry {
	if i := slices.IndexFunc(registries, fits); i >= 0 {
		return registries[i]
	}
	return nil
}

func (s Signs) says(phrases ...string) bool {
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(s.Output, phrase) })
}

func (s Signs) blocked(hosts ...string) bool {
	return slices.ContainsFunc(hosts, func(host string) bool { return slices.Contains(s.Blocked, host) })
}

// passes says whether the workload gives the unit a login of its own, in a tool's directory or in one of its variables.
func (p *planner) passes(dir string, variables ...string) bool {
	own := p.site.Policy
	if kit.Covered(own.Mounts, policy.UnitHome+"/.config/"+dir) {
		return true
	}
	return slices.ContainsFunc(variables, func(name string) bool {
		return own.Env[name] != "" || slices.ContainsFunc(own.Secrets, func(s policy.Secret) bool { return s.Env == name }) ||
			slices.ContainsFunc(own.Credentials, func(c policy.Credential) bool { return c.Env == name })
	})
}

func (p *planner) lackedGitHub(s Signs) bool {
	failed := slices.Contains(s.Ran, "gh") || s.says("please run:  gh auth login", "gh: To use GitHub CLI in")
	if !failed || p.passes("gh", "GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN") {
		return false
	}
	_, _, err := p.findGitHub()
	return err == nil
}

func (p *planner) lackedGitLab(s Signs) bool {
	failed := slices.Contains(s.Ran, "glab") || s.says("`glab auth login`")
	if !failed || p.passes("glab-cli", "GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN") {
		return false
	}
	_, _, err := p.findGitLab()
	return err == nil
}

func (p *planner) lackedNPM(s Signs) *registry {
	refused := s.says("code E401", "code E403", "code E404", "ERR_PNPM_FETCH_40", "YN0041", "YN0035", "Failed to replace env in config")
	if !refused && len(s.Blocked) == 0 {
		return nil
	}
	setup, err := p.findNPM()
	if err != nil {
		return nil
	}
	p.answerProject(setup)
	// A tool that reads other settings than these asks the public registry for everything.
	missed := refused || s.blocked("registry.npmjs.org", "registry.yarnpkg.com")
	for _, key := range slices.Sorted(maps.Keys(setup.chosen)) {
		r := setup.chosen[key]
		scope, _ := splitNPMKey(key)
		if missed && !isPublicNPM(r) && (scope == "" || s.says(scope+"/", scope+"%2") || strings.Contains(p.readProject("package.json", maxSettings), `"`+scope+"/")) {
			return r
		}
	}
	return firstOf(setup.all(), func(r *registry) bool {
		host := r.address.Hostname()
		if isPublicNPM(r) {
			// Only a package with a scope can be private there.
			return r.key != nil && refused && s.says(host+"/@")
		}
		return r.key != nil && refused && s.says("//"+r.address.Host+"/") || p.isOnlyRegistry(r) && s.blocked(host)
	})
}

// isOnlyRegistry says that a blocked connection to its host was not one of git's.
func (p *planner) isOnlyRegistry(r *registry) bool {
	remotes, _ := p.remotes() // Without any, git had nowhere to go.
	return !slices.ContainsFunc(remotes, func(other remote) bool { return other.host == r.address.Hostname() })
}

func (p *planner) lackedPyPI(s Signs) *registry {
	refused := s.says("No matching distribution found", "was not found in the package registry", "401 Unauthorized")
	if !refused && len(s.Blocked) == 0 {
		return nil
	}
	setup, err := p.findPyPI()
	if err != nil {
		return nil
	}
	missed := s.blocked("pypi.org") || s.says("No matching distribution found", "was not found in the package registry")
	return firstOf(setup.all, func(r *registry) bool {
		return !isPublicPyPI(r) && (missed || refused && s.says("//"+r.address.Host+"/") || p.isOnlyRegistry(r) && s.blocked(r.address.Hostname()))
	})
}

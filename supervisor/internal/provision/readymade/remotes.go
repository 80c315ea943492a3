package readymade

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/text"
)

// remote is where one of the user's remotes leads.
type remote struct {
	name string
	// host has no port. alias is the name that the URL has for it, if ssh's settings give it another.
	host, alias string
	// path has no slash at either end, and no ".git".
	path string
}

// remotes lists the user's own remotes that lead to a server, origin and upstream first.
func (p *planner) remotes() ([]remote, error) {
	root, repo := gitdir.Enclosing(p.site.Policy.Workspace, p.site.Caller.Home)
	if root == "" {
		return nil, errors.New("the workspace is in no git repository, and the credential is for that of its remote")
	}
	user := gitdir.User{Home: p.site.Caller.Home, LookupEnv: p.site.Caller.LookupEnv}
	users, local := user.Effective(user.Config(), repo)
	settings := slices.Concat(users, local)
	unitChose, err := history.NewSite(p.site.Policy, p.site.Caller, p.site.Unit).ChosenByUnits(repo)
	if err != nil {
		return nil, err
	}
	var found []remote
	for _, name := range settings.Subsections("remote.url") {
		key := "remote." + name + "."
		addresses := slices.Concat(settings.Values(key+"url"), settings.Values(key+"pushurl"))
		// A remote that a unit added also has a mark, which is still there in a copy of the repository.
		if len(addresses) == 0 || unitChose(name, addresses[0]) || gitdir.IsTrue(settings.Get(key+"skipfetchall")) {
			continue
		}
		for _, written := range addresses {
			// An address may be rewritten to a mirror or a proxy, and the forge is then the one that was written.
			rewritten, _ := settings.Rewrite(written, "url.insteadof")
			for _, address := range []string{rewritten, written} {
				if r, ok := p.parseRemote(address); ok {
					r.name = name
					found = append(found, r)
				}
			}
		}
	}
	rank := func(r remote) int { return -slices.Index([]string{"upstream", "origin"}, r.name) }
	slices.SortStableFunc(found, func(a, b remote) int { return cmp.Compare(rank(a), rank(b)) })
	return slices.Compact(found), nil
}

func (p *planner) parseRemote(address string) (r remote, ok bool) {
	if _, local := gitdir.LocalPath(address); local {
		return r, false
	}
	if !strings.Contains(address, "://") {
		address = "ssh://" + strings.Replace(address, ":", "/", 1)
	}
	u, err := url.Parse(address)
	if err != nil {
		return r, false
	}
	r.host, r.path = strings.ToLower(u.Hostname()), strings.TrimSuffix(strings.Trim(u.Path, "/"), ".git")
	if strings.Contains(u.Scheme, "ssh") {
		if host := p.sshHostName(u.Hostname()); host != r.host {
			r.alias, r.host = u.Hostname(), host
		}
	}
	switch r.host {
	case "ssh.github.com", "www.github.com":
		r.host = "github.com"
	case "altssh.gitlab.com", "www.gitlab.com":
		r.host = "gitlab.com"
	}
	names := strings.Split(r.path, "/")
	return r, isPlain(r.host) && len(names) > 1 && !slices.ContainsFunc(names, func(name string) bool { return !isPlain(name) })
}

// isPlain says whether a name has only what the forges allow in one.
func isPlain(name string) bool {
	const allowed = "abcdefghijklmnopqrstuvwxyz0123456789._-+"
	return strings.Trim(name, ".") != "" && strings.Trim(strings.ToLower(name), allowed) == ""
}

// project is the workspace's place on a forge.
type project struct {
	// server is the forge's name in its tool's settings.
	server string
	// repos are those of origin and upstream, and others those of any further remotes.
	repos, others []string
}

// findProject picks the first remote that is on one of the servers, which map the names of hosts to
// themselves or to the server that they serve SSH for. Only these can be sent a token.
func (p *planner) findProject(servers map[string]string, remedy string) (found project, err error) {
	remotes, err := p.remotes()
	if err != nil {
		return found, err
	}
	var hosts []string
	aliases := map[string]string{}
	for _, r := range remotes {
		hosts = append(hosts, text.Line(r.host))
		if isPlain(r.alias) {
			aliases[r.alias] = r.host
		}
		server := cmp.Or(servers[r.host], servers[strings.ToLower(r.alias)])
		found.server = cmp.Or(found.server, server)
		switch {
		case server == "" || server != found.server || slices.Contains(found.repos, r.path):
		case r.name == "origin" || r.name == "upstream" || found.repos == nil:
			found.repos = append(found.repos, r.path)
		default:
			found.others = append(found.others, r.path)
		}
	}
	switch {
	case len(remotes) == 0:
		return found, errors.New("the repository has no remote of yours on a server, and one that a unit chose does not count; " +
			"add one under a new name, or clone the repository yourself if a unit made it")
	case found.server == "":
		return found, fmt.Errorf("no remote is on a server that is known to be one; if %s is, %s", hosts[0], remedy)
	}
	p.writeAliases(aliases, servers)
	return found, nil
}

// writeAliases is for gh and glab, which ask ssh for the host behind a remote's alias.
func (p *planner) writeAliases(aliases, servers map[string]string) {
	var lines []string
	for _, alias := range slices.Sorted(maps.Keys(aliases)) {
		if servers[strings.ToLower(alias)] == "" {
			lines = append(lines, "Host "+alias, "\tHostName "+aliases[alias])
		}
	}
	if len(lines) > 0 {
		p.write(".ssh/config", lines...)
	}
}

// sshHostName returns the host that the user's ssh settings have for a name. It leaves out Match, which can run a command.
func (p *planner) sshHostName(name string) string {
	budget := maxSSHFiles
	host := cmp.Or(p.searchSSH(p.inHome(".ssh/config"), name, &budget), "%h")
	return strings.ToLower(strings.ReplaceAll(host, "%h", name))
}

const maxSSHFiles = 100

func (p *planner) searchSSH(file, name string, budget *int) string {
	if *budget--; *budget < 0 {
		return ""
	}
	content, _ := p.read(file) // Then the name is taken as it is.
	applies := true
	for line := range strings.Lines(content) {
		words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\r\n=\"", r) })
		if i := slices.IndexFunc(words, func(word string) bool { return word[0] == '#' }); i >= 0 {
			words = words[:i]
		}
		if len(words) < 2 {
			continue
		}
		switch keyword := strings.ToLower(words[0]); {
		case keyword == "host", keyword == "match":
			applies = keyword == "host" && matchesHost(words[1:], name)
		case keyword == "hostname" && applies:
			return words[1]
		case keyword == "include" && applies:
			for _, included := range p.sshIncludes(words[1:]) {
				if host := p.searchSSH(included, name, budget); host != "" {
					return host
				}
			}
		}
	}
	return ""
}

func (p *planner) sshIncludes(patterns []string) (files []string) {
	for _, pattern := range patterns {
		pattern = gitdir.User{Home: p.site.Caller.Home}.Expand(pattern)
		matches, _ := filepath.Glob(gitdir.From(p.inHome(".ssh"), pattern)) // A malformed one matches nothing.
		files = append(files, matches...)
	}
	return files
}

func matchesHost(patterns []string, name string) (matches bool) {
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if ok, _ := filepath.Match(pattern, name); ok && negated {
			return false
		} else if ok {
			matches = true
		}
	}
	return matches
}

package readymade

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"agent-supervisor/internal/egress"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/readymade/forge"
)

const publicGitLab = "gitlab.com"

// glabSettings is glab's config.yml.
type glabSettings struct {
	Host  string               `yaml:"host"`
	Hosts map[string]glabLogin `yaml:"hosts"`
}

type glabLogin struct {
	Token     string `yaml:"token"`
	Keyring   string `yaml:"use_keyring"`
	OAuth     string `yaml:"is_oauth2"`
	APIHost   string `yaml:"api_host"`
	Protocol  string `yaml:"api_protocol"`
	Subfolder string `yaml:"subfolder"`
	SSHHost   string `yaml:"ssh_host"`
	Authority string `yaml:"ca_cert"`
}

// renewGlab has glab renew a browser login's token, which lasts two hours, and print it.
const renewGlab = `glab api --hostname "$0" user >/dev/null && exec glab config get token --host "$0"`

func (p *planner) planGitLab() error {
	found, settings, err := p.findGitLab()
	if err != nil {
		return err
	}
	server, login := found.server, settings.Hosts[found.server]
	address, err := parseAddress(cmp.Or(login.Protocol, "https") + "://" + cmp.Or(login.APIHost, server))
	if err != nil {
		return fmt.Errorf("the address of %.100q, from api_protocol and api_host: %w", server, err)
	}
	if err := p.trust(login.Authority); err != nil {
		return err
	}
	judge := forge.GitLab{Root: strings.TrimSuffix(filepath.Join("/", cmp.Or(login.Subfolder, address.Path)), "/"), Allow: p.credential.Allow}
	for _, repo := range found.repos {
		// An HTTPS remote has the server's folder in its path.
		inFolder := strings.TrimPrefix("/"+repo, judge.Root+"/")
		judge.Repos = append(judge.Repos, strings.TrimPrefix(inFolder, "/"))
	}

	var from policy.Source
	// A token in a variable is for the server in a variable, if there is one.
	if named, _ := p.namedGitLab(); named == "" || named == server {
		from.Env = p.firstSet("GITLAB_TOKEN", "GITLAB_ACCESS_TOKEN", "OAUTH_TOKEN")
	}
	switch {
	case from.IsSet(), p.credential.From.IsSet():
	case login.OAuth == "true":
		from.Command = []string{"sh", "-c", renewGlab, server}
	case login.Keyring == "true":
		from.Command = []string{"glab", "config", "get", "token", "--host", server}
	case login.Token == "":
		return fmt.Errorf("there is no token for %s; run \"glab auth login\", or export GITLAB_TOKEN (sudo drops it without --preserve-env=GITLAB_TOKEN)", server)
	}
	key := p.keyFrom("glpat-", from, login.Token)
	p.addAPI(egress.API{Sites: []egress.Site{siteOf(address)}, Keys: []egress.Key{key}, Judge: judge.Judge, Around: judge.Around})

	p.export(key, "GITLAB_TOKEN")
	lines := []string{"check_update: false", "telemetry: false", "host: " + strconv.Quote(server), "hosts:", "  " + strconv.Quote(server) + ":"}
	for _, setting := range [][2]string{
		{"token", key.Dummy()}, {"api_protocol", address.Scheme}, {"api_host", address.Host + address.Path}, {"subfolder", login.Subfolder}, {"ssh_host", login.SSHHost},
	} {
		if setting[1] != "" {
			lines = append(lines, "    "+setting[0]+": "+strconv.Quote(setting[1]))
		}
	}
	p.write(".config/glab-cli/config.yml", lines...)
	// glab writes this if it is missing, and the directory may be read-only.
	p.write(".config/glab-cli/aliases.yml", "ci: pipeline ci", "co: mr checkout")
	return nil
}

// namedGitLab returns the server that the user's variables name, and the login that they imply.
func (p *planner) namedGitLab() (server string, login glabLogin) {
	address := strings.TrimSuffix(p.site.Getenv(p.firstSet("GITLAB_HOST", "GITLAB_URI", "GL_HOST")), "/")
	if scheme, rest, ok := strings.Cut(address, "://"); ok {
		login.Protocol, address = scheme, rest
	}
	server, login.Subfolder, _ = strings.Cut(address, "/")
	return strings.ToLower(server), login
}

// findGitLab knows the servers that glab does: gitlab.com, those in its settings, and GITLAB_HOST.
func (p *planner) findGitLab() (found project, settings glabSettings, err error) {
	dir := p.inHome(".config/glab-cli")
	if _, err := os.Stat(filepath.Join(dir, "config.yml")); err != nil {
		dir = p.inConfig("glab-cli")
	}
	if err := readYAML(p, filepath.Join(cmp.Or(p.site.Getenv("GLAB_CONFIG_DIR"), dir, "/nonexistent"), "config.yml"), &settings); err != nil {
		return found, settings, err
	}
	if settings.Hosts == nil {
		settings.Hosts = map[string]glabLogin{}
	}
	if named, implied := p.namedGitLab(); named != "" {
		login := settings.Hosts[named]
		login.Protocol, login.Subfolder = cmp.Or(implied.Protocol, login.Protocol), cmp.Or(implied.Subfolder, login.Subfolder)
		settings.Hosts[named] = login
	}
	servers := map[string]string{publicGitLab: publicGitLab, hostName(settings.Host): settings.Host}
	for server, login := range settings.Hosts {
		servers[hostName(server)], servers[hostName(login.SSHHost)] = server, server
	}
	delete(servers, "")
	found, err = p.findProject(servers, `log in there with "glab auth login", or name it in GITLAB_HOST`)
	return found, settings, err
}

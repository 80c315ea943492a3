package readymade

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"agent-supervisor/internal/egress"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/readymade/forge"
)

const publicGitHub = "github.com"

// ghLogin is an entry of gh's hosts.yml. Its token is absent if a keyring has it.
type ghLogin struct {
	User  string `yaml:"user"`
	Token string `yaml:"oauth_token"`
}

func (p *planner) planGitHub() error {
	found, logins, err := p.findGitHub()
	if err != nil {
		return err
	}
	server, login := found.server, logins[found.server]
	judge := forge.GitHub{Repos: found.repos, Others: found.others, Allow: p.credential.Allow}
	host, variables := "api."+server, []string{"GH_TOKEN", "GITHUB_TOKEN"}
	if judge.Enterprise = server != publicGitHub && !strings.HasSuffix(server, ".ghe.com"); judge.Enterprise {
		host, variables = server, []string{"GH_ENTERPRISE_TOKEN", "GITHUB_ENTERPRISE_TOKEN"}
	}
	address, err := parseAddress("https://" + host)
	if err != nil {
		return fmt.Errorf("the server %.100q: %w", server, err)
	}

	from := policy.Source{Env: p.firstSet(variables...)}
	_, loggedIn := logins[server]
	switch {
	case from.IsSet(), p.credential.From.IsSet(), login.Token != "":
	case loggedIn:
		from.Command = []string{"gh", "auth", "token", "--hostname", server}
	default:
		return fmt.Errorf("there is no token for %s; run \"gh auth login\", or export %s (sudo drops it without --preserve-env=%[2]s)", server, variables[0])
	}
	key := p.keyFrom("gho_", from, login.Token)
	p.addAPI(egress.API{Sites: []egress.Site{siteOf(address)}, Keys: []egress.Key{key}, Judge: judge.Judge, Around: judge.Around})
	if server == publicGitHub {
		p.addDownloads(actionsLogHosts()...)
	}

	p.export(key, variables[0])
	p.Env["GH_NO_UPDATE_NOTIFIER"] = "1"
	// Without the version, gh would want to rewrite both files.
	p.write(".config/gh/config.yml", `version: "1"`, "telemetry: disabled")
	user := strconv.Quote(cmp.Or(login.User, "x-access-token"))
	p.write(".config/gh/hosts.yml", strconv.Quote(server)+":", "  user: "+user, "  oauth_token: "+key.Dummy(),
		"  users:", "    "+user+":", "      oauth_token: "+key.Dummy())
	return nil
}

// findGitHub knows the servers that gh does: github.com, those that it is logged in to, and GH_HOST.
func (p *planner) findGitHub() (found project, logins map[string]ghLogin, err error) {
	file := filepath.Join(cmp.Or(p.site.Getenv("GH_CONFIG_DIR"), p.inConfig("gh"), "/nonexistent"), "hosts.yml")
	if err := readYAML(p, file, &logins); err != nil {
		return found, nil, err
	}
	servers := map[string]string{publicGitHub: publicGitHub}
	for server := range logins {
		servers[hostName(server)] = server
	}
	if server := strings.ToLower(p.site.Getenv("GH_HOST")); server != "" {
		servers[hostName(server)] = server
	}
	found, err = p.findProject(servers, `log in there with "gh auth login", or name it in GH_HOST`)
	return found, logins, err
}

// actionsLogHosts are where the API sends a client for the log of a run or a job. Anyone can get
// another name under blob.core.windows.net, so GitHub's are listed one by one.
func actionsLogHosts() []string {
	hosts := []string{"*.actions.githubusercontent.com"}
	for i := range 20 {
		hosts = append(hosts, "productionresultssa"+strconv.Itoa(i)+".blob.core.windows.net")
	}
	return hosts
}

// hostName drops a server's port and path.
func hostName(server string) string {
	host, _, _ := strings.Cut(strings.ToLower(server), "/")
	return (&url.URL{Host: host}).Hostname()
}

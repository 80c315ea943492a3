// Package readymade defines the credentials that need no definition in a workload file.
//
// Each takes its hosts and keys from the user's own settings. No file that a unit
// can write has a say in where a key is sent, or in which variable is read.
package readymade

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// maxSettings bounds a file of settings.
const maxSettings = 1 << 20

// planner gathers the kit of one credential.
type planner struct {
	kit.Kit
	site       kit.Site
	credential policy.Credential
	// etc holds the system's settings.
	etc string
	// known holds the keys that were found in settings, by their values.
	known map[string]*keys.Key
	// authorities are those that the user's settings trust for the servers, as PEM.
	authorities []byte
}

func newPlanner(site kit.Site, c policy.Credential) *planner {
	empty := kit.Kit{Env: map[string]string{}, Files: map[string][]byte{}}
	return &planner{Kit: empty, site: site, credential: c, etc: "/etc", known: map[string]*keys.Key{}}
}

// Plan returns the APIs of a ready-made credential, and the variables and files that lead the unit's tools to them.
// The files are enough, since a unit that is running gets no new variables.
func Plan(site kit.Site, c policy.Credential) (kit.Kit, error) { return newPlanner(site, c).plan() }

func (p *planner) plan() (kit.Kit, error) {
	var err error
	switch p.credential.Name {
	case "github":
		err = p.planGitHub()
	case "gitlab":
		err = p.planGitLab()
	case "npm":
		err = p.planNPM()
	case "pypi":
		err = p.planPyPI()
	default:
		err = errors.New("there is no such ready-made credential")
	}
	if err != nil {
		return kit.Kit{}, err
	}
	return p.Kit, nil
}

// read returns a file of the user's settings as text, or "" if there is none.
func (p *planner) read(path string) (string, error) {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		path = p.inHome(rest)
	}
	// The user's tool passes over one that it may not read, too.
	if err := unix.Access(path, unix.R_OK); path == os.DevNull || safefs.Gone(err) || errors.Is(err, fs.ErrPermission) {
		return "", nil
	}
	resolved, trusted := p.site.Resolve(path)
	if !trusted {
		return "", fmt.Errorf("a unit can change %s, so that may not say where a key is sent; name one outside the workspace, by its full path", path)
	}
	content, err := safefs.ReadFile(resolved, maxSettings)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", path, safefs.Cause(err))
	}
	return string(text.Decode(content)), nil
}

// readYAML reads a file of the user's. Its error quotes no line, as that may hold a token.
func readYAML[T any](p *planner, file string, into *T) error {
	content, err := p.read(file)
	if err != nil {
		return err
	}
	// glab has written its token after this tag, and reads it all the same.
	if err = yaml.Unmarshal([]byte(strings.ReplaceAll(content, ": !!null ", ": ")), into); err == nil {
		return nil
	}
	if fault, ok := errors.AsType[yaml.Error](err); ok && fault.GetToken() != nil {
		file += ":" + strconv.Itoa(fault.GetToken().Position.Line)
	}
	return fmt.Errorf("%s: this is not valid YAML, or not in its tool's form", file)
}

// inHome returns a path in the user's home, or "" if there is none.
func (p *planner) inHome(name string) string { return p.site.Place("", "~/"+name) }

// inConfig is inHome for the directory of settings.
func (p *planner) inConfig(name string) string {
	if dir := p.site.Getenv("XDG_CONFIG_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, name)
	}
	return p.inHome(".config/" + name)
}

// firstSet returns the first of the variables that has a value.
func (p *planner) firstSet(variables ...string) string {
	if i := slices.IndexFunc(variables, func(name string) bool { return p.site.Getenv(name) != "" }); i >= 0 {
		return variables[i]
	}
	return ""
}

// write puts a file into the unit's home.
func (p *planner) write(name string, lines ...string) {
	p.Files[filepath.Join(policy.UnitHome, name)] = []byte(strings.Join(lines, "\n") + "\n")
}

// keyFrom returns the credential's key from a source, or from the one that the workload names.
func (p *planner) keyFrom(prefix string, from policy.Source, value string) *keys.Key {
	name, dummy := p.credential.Name, keys.Dummy(prefix)
	if p.credential.From.IsSet() {
		from = p.credential.From
	}
	if from.IsSet() {
		return p.site.Key(name, dummy, from)
	}
	return keys.Fixed(name, dummy, value)
}

// export gives the dummy to the unit in some variables, and in the one that the workload names.
func (p *planner) export(key *keys.Key, variables ...string) {
	for _, name := range append(variables, p.credential.Env) {
		if name != "" {
			p.Env[name] = key.Dummy()
		}
	}
}

// trust adds a file of authorities, if one is named, for the APIs that are added after it.
func (p *planner) trust(file string) error {
	content, err := p.read(file)
	if content != "" {
		p.authorities = append(p.authorities, content+"\n"...)
	}
	return err
}

func (p *planner) addAPI(api egress.API) {
	api.Name, api.Origin, api.Authorities = p.credential.Name, p.credential.Origin, p.authorities
	p.APIs = append(p.APIs, api)
}

// addDownloads opens hosts to which a service sends its clients for files. They get no key.
func (p *planner) addDownloads(names ...string) {
	api := egress.API{Judge: egress.Only(policy.Call{Method: "GET", Path: "/**"}), OwnKeys: true}
	for _, name := range names {
		api.Sites = append(api.Sites, egress.Site{Name: name, Port: 443})
	}
	p.addAPI(api)
}

// parseAddress reads the URL of a service. An error quotes none of it, since it may hold a password.
func parseAddress(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || u.Scheme != "https" && u.Scheme != "http" {
		return nil, errors.New("it is no URL that begins with https:// or http://; write special characters in a password as %XX")
	}
	if _, err := policy.ParseHosts(policy.Origin{}, u.Host); err != nil || strings.Contains(u.Host, "*") {
		return nil, errors.New("its host or port is malformed")
	}
	u.Host = strings.ToLower(u.Host)
	return u, nil
}

// siteOf takes a URL that parseAddress has passed.
func siteOf(u *url.URL) egress.Site {
	usual := "443"
	if u.Scheme == "http" {
		usual = "80"
	}
	port, _ := strconv.ParseUint(cmp.Or(u.Port(), usual), 10, 16)
	return egress.Site{Name: strings.TrimSuffix(u.Hostname(), "."), Port: uint16(port), Plain: u.Scheme == "http"}
}

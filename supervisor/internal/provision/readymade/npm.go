package readymade

import (
	"encoding/base64"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/certificates"
	"agent-supervisor/supervisor/internal/provision/ini"
)

const (
	publicNPM = "https://registry.npmjs.org/"
	// publicYarn is another name of the same registry.
	publicYarn     = "https://registry.yarnpkg.com/"
	githubPackages = "npm.pkg.github.com"
)

// npmSetup is what the user's settings come to.
type npmSetup struct {
	// chosen has the registries by their keys: "registry", and "@SCOPE:registry".
	chosen map[string]*registry
	// logins are the places that the user has a key for. One need not be a registry: it covers all below it.
	logins []*registry
	// alwaysAuth matters to Yarn 1, which otherwise sends no key for a package without a scope.
	alwaysAuth bool
}

// all has the default registry first.
func (s npmSetup) all() (registries []*registry) {
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(s.chosen))) {
		registries = append(registries, s.chosen[key])
	}
	return append(registries, s.logins...)
}

func isPublicNPM(r *registry) bool {
	return r.site() == public(publicNPM).site() || r.site() == public(publicYarn).site()
}

func (p *planner) planNPM() error {
	setup, err := p.findNPM()
	if err != nil {
		return err
	}
	if err := p.useSource(setup.all(), isPublicNPM); err != nil {
		return err
	}
	aliases := p.answerProject(setup)
	registries := setup.all()
	forwards := slices.ContainsFunc(registries, func(r *registry) bool { return strings.HasSuffix(r.base(), "/packages/npm") })
	if i := slices.IndexFunc(registries, isPublicNPM); i >= 0 || forwards {
		// GitLab sends a client there for what it lacks, and lock files have either name.
		npm, yarn := public(publicNPM), public(publicYarn)
		if i >= 0 {
			npm.login = loginFor(registries, registries[i])
			yarn.login = npm.login
		}
		registries = append(registries, npm, yarn)
		p.addDownloads("repo.yarnpkg.com")
	}
	p.addDownloadsFor(registries)
	p.addRegistries(registries, func(r *registry) []policy.Call { return npmCalls(r, slices.Contains(setup.logins, r)) },
		func(key *keys.Key) egress.Key { return &aliased{key, aliases[key]} })
	p.writeNPM(setup, registries)
	return nil
}

// addDownloadsFor adds the hosts where the large services keep their files.
func (p *planner) addDownloadsFor(registries []*registry) {
	for _, service := range [][2]string{{githubPackages, "pkg-npm.githubusercontent.com"}, {"pkgs.dev.azure.com", "*.vsblob.vsassets.io"}} {
		if slices.ContainsFunc(registries, func(r *registry) bool { return r.address.Host == service[0] }) {
			p.addDownloads(service[1])
		}
	}
}

func (p *planner) findNPM() (setup npmSetup, err error) {
	written, err := p.readNPM()
	if err != nil {
		return setup, err
	}
	setup.chosen = map[string]*registry{"registry": public(publicNPM)}
	places := map[string]npmSettings{}
	for _, raw := range slices.Sorted(maps.Keys(written)) {
		key, _ := ini.Expand(raw, p.site.Getenv)
		value, missing := ini.Expand(written[raw], p.site.Getenv)
		place, field := splitNPMKey(key)
		switch {
		case field == "cafile":
			if err := p.trust(value); err != nil {
				return setup, err
			}
		case key == "ca" && strings.HasPrefix(value, "-----"):
			p.authorities = append(p.authorities, value+"\n"...)
		case field == "always-auth":
			setup.alwaysAuth = setup.alwaysAuth || value == "true"
		case field == "registry" && missing != "":
			return setup, fmt.Errorf("the setting %s needs %s, which is not set", text.Line(key), text.Line(missing))
		case field == "registry" && value != "" && (place == "" || place[0] == '@' && isPlain(place[1:])):
			if setup.chosen[key], err = p.parseRegistry(key, strings.TrimRight(value, "/")+"/"); err != nil {
				return setup, err
			}
		case !slices.Contains([]string{"_authToken", "_auth", "username", "_password"}, field):
		case missing != "":
			p.Notes = append(p.Notes, text.Line(fmt.Sprintf("npm's setting %s needs %s, which is not set; the unit goes without it", key, missing)))
		default:
			if places[place] == nil {
				places[place] = npmSettings{}
			}
			places[place][field] = value
		}
	}
	// A key without a place is for the default registry, if the user has chosen that and not a project.
	if first := setup.chosen["registry"]; written["registry"] != "" && first.key == nil {
		if first.login, err = p.npmLogin("", places[""]); err != nil {
			return setup, err
		}
	}
	for _, place := range slices.Sorted(maps.Keys(places)) {
		if err := p.addNPMLogin(&setup, place, places[place]); err != nil {
			return setup, err
		}
	}
	return setup, nil
}

// splitNPMKey splits //HOST/PATH/:FIELD and @SCOPE:FIELD.
func splitNPMKey(key string) (place, field string) {
	colon := strings.LastIndexByte(key, ':')
	return key[:max(colon, 0)], key[colon+1:]
}

func (p *planner) addNPMLogin(setup *npmSetup, place string, fields npmSettings) error {
	if !strings.HasPrefix(place, "//") {
		return nil
	}
	r, err := p.parseRegistry(text.Line(place), "https:"+strings.TrimRight(place, "/")+"/")
	if err != nil {
		return err
	}
	// A place has no scheme. Its key goes without TLS only to a registry that the user has named so.
	for _, chosen := range setup.chosen {
		if chosen.address.Host == r.address.Host && chosen.address.Scheme == "http" {
			r.address.Scheme = "http"
		}
	}
	if r.login, err = p.npmLogin(place+":", fields); r.key != nil {
		setup.logins = append(setup.logins, r)
	}
	return err
}

func (p *planner) npmLogin(place string, fields npmSettings) (login, error) {
	decode := func(field string) (string, error) {
		decoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(fields[field], "="))
		if err != nil {
			return "", fmt.Errorf("the setting %s is not in base64", text.Line(place+field))
		}
		return string(decoded), nil
	}
	switch pair := fields["_auth"]; {
	case fields["_authToken"] != "":
		return login{key: p.fixed(fields["_authToken"])}, nil
	case pair != "":
		var err error
		// Yarn has it as it is.
		if !strings.Contains(pair, ":") {
			pair, err = decode("_auth")
		}
		user, password, _ := strings.Cut(pair, ":")
		if user == "" && password != "" {
			user = "token"
		}
		return p.basicLogin(user, password), err
	case fields["username"] != "" && fields["_password"] != "":
		password, err := decode("_password")
		return p.basicLogin(fields["username"], password), err
	}
	return login{}, nil
}

// loginFor returns the login that is nearest above a registry, or else any on its host.
func loginFor(registries []*registry, r *registry) (found login) {
	best := -2
	for _, other := range registries {
		fit := -1
		if strings.HasPrefix(r.base()+"/", other.base()+"/") {
			fit = len(other.base())
		}
		sameHost := other.address.Host == r.address.Host || isPublicNPM(other) && isPublicNPM(r)
		if other.key != nil && sameHost && fit > best {
			found, best = other.login, fit
		}
	}
	return found
}

// sharedBases are where servers that do more than serve npm have their registries.
const sharedBases = "/api/v4/packages/npm /api/v4/projects/*/packages/npm /api/v4/groups/*/-/packages/npm /api/packages/*/npm /artifactory/api/npm/* /repository/*"

// npmCalls goes by the shape of a path, since a registry's host may serve much else with the same key.
func npmCalls(r *registry, isLogin bool) []policy.Call {
	var bases []string
	for shared := range strings.FieldsSeq(sharedBases) {
		if rest, isAbove := cutBase(shared, r.base()); isLogin && isAbove {
			bases = append(bases, r.base()+rest)
		}
	}
	if len(bases) == 0 || r.base() == "" {
		bases = append(bases, r.base())
	}
	const tarballs = "/*/-/*.tgz /@*/*/-/*.tgz /@*/*/-/@*/*.tgz /@*/-/@*.tgz /*/-/*/*.tgz"
	paths := "/* /@*/* /-/ping /-/whoami /-/v1/search /-/npm/v1/keys /-/npm/v1/attestations/** " + tarballs
	for version := range strings.FieldsSeq("latest 0* 1* 2* 3* 4* 5* 6* 7* 8* 9*") {
		paths += " /*/" + version + " /@*/*/" + version
	}
	calls := below("GET", bases, paths)
	// Some servers have the files of a registry below another path.
	switch before, _, isAzure := strings.Cut(r.base(), "/_packaging/"); {
	case r.address.Host == githubPackages:
		calls = append(calls, below("GET", []string{""}, "/download/**")...)
	case isAzure && before != "":
		calls = append(calls, below("GET", []string{"/**/_packaging/*/npm/registry"}, tarballs)...)
	case strings.HasSuffix(r.base(), "/packages/npm"):
		root, _, _ := strings.Cut(r.base(), "/api/v4/")
		calls = append(calls, below("GET", []string{root + "/api/v4/projects/*/packages/npm"}, tarballs)...)
	}
	return append(calls, below("POST", bases, "/-/npm/v1/security/advisories/bulk /-/npm/v1/security/audits /-/npm/v1/security/audits/quick")...)
}

// cutBase returns what a pattern has beyond a path that fits its start.
func cutBase(pattern, path string) (rest string, fits bool) {
	patterns, names := strings.Split(pattern, "/"), strings.Split(path, "/")
	if len(names) >= len(patterns) {
		return "", false
	}
	fits = slices.EqualFunc(patterns[:len(names)], names, func(pattern, name string) bool { return pattern == "*" || pattern == name })
	return "/" + strings.Join(patterns[len(names):], "/"), fits
}

// aliased is a key with further dummies. npm sends "${NPM_TOKEN}" as it is while that is not set,
// as in a unit that got the credential after its start.
type aliased struct {
	*keys.Key
	aliases []string
}

func (k *aliased) Find(text string) string {
	if i := slices.IndexFunc(k.aliases, func(alias string) bool { return strings.Contains(text, alias) }); i >= 0 {
		return k.aliases[i]
	}
	return k.Key.Find(text)
}

// answerProject puts dummies in the variables from which the project's settings take keys,
// for the hosts that the user has a key for. It returns how those settings spell each variable.
func (p *planner) answerProject(setup npmSetup) map[*keys.Key][]string {
	aliases := map[*keys.Key][]string{}
	settings := p.projectNPM()
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		place, field := splitNPMKey(key)
		reference, opens := strings.CutPrefix(settings[key], "${")
		variable, _, _ := ini.SplitReference(strings.TrimSuffix(reference, "}"))
		address, err := parseAddress("https:" + place)
		if field != "_authToken" || !opens || !p.isFreeForKey(variable) || err != nil {
			continue
		}
		// This is the one variable that the user need not name, and it is only for their default registry.
		first, token := setup.chosen["registry"], p.site.Getenv("NPM_TOKEN")
		if variable == "NPM_TOKEN" && token != "" && address.Host == first.address.Host && loginFor(setup.all(), first).key == nil {
			first.login = login{key: p.fixed(token)}
		}
		found := loginFor(setup.all(), &registry{address: address})
		if found.key == nil {
			p.Notes = append(p.Notes, fmt.Sprintf("the project wants a key for %s, and your own npm settings have none; if you trust that host, add one to ~/.npmrc", address.Host))
			continue
		}
		p.Env[variable], aliases[found.key] = found.key.Dummy(), append(aliases[found.key], "${"+variable+"}")
	}
	return aliases
}

// isFreeForKey keeps a project from setting a variable such as PATH, or that of another credential.
func (p *planner) isFreeForKey(variable string) bool {
	telling := slices.ContainsFunc(strings.Split(variable, "_"), func(word string) bool {
		return strings.HasSuffix(word, "TOKEN") || slices.Contains([]string{"AUTH", "KEY", "PAT", "SECRET"}, word)
	})
	return telling && credential.IsVariableName(variable) && !slices.ContainsFunc(p.site.Policy.Credentials, func(c policy.Credential) bool {
		return c.Name != "npm" && c.Env == variable || c.Name == "github" && variable == "GH_TOKEN" || c.Name == "gitlab" && variable == "GITLAB_TOKEN"
	})
}

// projectNPM returns the settings at the top of the workspace. They are the unit's to write, and its tools report their faults.
func (p *planner) projectNPM() npmSettings {
	var yarn yarnSettings
	if yaml.Unmarshal([]byte(p.readProject(".yarnrc.yml", maxProjectSettings)), &yarn) != nil {
		yarn = yarnSettings{}
	}
	settings := yarn.asNPM()
	maps.Copy(settings, parseNPMRC(p.readProject(".npmrc", maxProjectSettings)))
	return settings
}

func (p *planner) readProject(name string, limit int64) string {
	dir, err := safefs.OpenDir(p.site.Policy.Workspace)
	if err != nil {
		return ""
	}
	defer dir.Close()
	content, _, _ := safefs.ReadAt(dir.Fd(), name, limit)
	return string(text.Decode(content))
}

// maxProjectSettings also bounds the time that a unit's YAML can take to parse.
const maxProjectSettings = 16 << 10

// writeNPM writes the settings of npm, which pnpm and Yarn 1 read too, and those of later Yarns.
func (p *planner) writeNPM(setup npmSetup, registries []*registry) {
	npm := []string{"cafile=" + certificates.Bundle}
	if setup.alwaysAuth {
		npm = append(npm, "always-auth=true")
	}
	yarn, scopes, logins := []string{"httpsCaFilePath: " + certificates.Bundle, "enableTelemetry: false"}, []string{"npmScopes:"}, []string{"npmRegistries:"}
	for _, key := range slices.Sorted(maps.Keys(setup.chosen)) {
		address := setup.chosen[key].address.String()
		server := "npmRegistryServer: " + strconv.Quote(address)
		switch scope, _ := splitNPMKey(key); {
		case scope != "":
			scopes = append(scopes, "  "+strconv.Quote(scope[1:])+": {"+server+"}")
		case address == publicNPM:
			continue // Each tool has its own name for it, and writes that in its lock file.
		default:
			yarn = append(yarn, server)
		}
		npm = append(npm, key+"="+address)
	}
	var places, plain []string
	for _, r := range registries {
		place, l := "//"+r.address.Host+r.base()+"/", r.login
		if r.site().Plain {
			plain = append(plain, strconv.Quote(r.address.Hostname()))
		}
		if l.key == nil {
			l = loginFor(slices.DeleteFunc(slices.Clone(registries), func(other *registry) bool { return !strings.HasPrefix(r.base()+"/", other.base()+"/") }), r)
		}
		if l.key == nil || slices.Contains(places, place) {
			continue
		}
		places = append(places, place)
		npmField, yarnField, value := "_authToken", "npmAuthToken", l.key.Dummy()
		if user, password := l.basic(); l.user != "" || l.inUser {
			npmField, yarnField, value = "_auth", "npmAuthIdent", base64.StdEncoding.EncodeToString([]byte(user+":"+password))
		}
		npm = append(npm, place+":"+npmField+"="+value)
		logins = append(logins, fmt.Sprintf("  %q: {npmAlwaysAuth: true, %s: %q}", strings.TrimSuffix(place, "/"), yarnField, value))
	}
	for _, table := range [][]string{scopes, logins} {
		if len(table) > 1 {
			yarn = append(yarn, table...)
		}
	}
	p.write(".npmrc", npm...)
	p.write(".yarnrc.yml", append(yarn, "unsafeHttpWhitelist: ["+strings.Join(plain, ", ")+"]")...)
}

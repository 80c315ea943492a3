package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/safefs"
)

// Credential lets a unit call an API with a key that stays outside it.
type Credential struct {
	Name string
	// Hosts is empty for a ready-made credential, which works out its own. Port 0 means 443.
	Hosts []Host
	From  Source
	// Env is the unit's variable for the dummy.
	Env    string
	Allow  []Call
	Origin Origin
}

// ReadyMade says whether the credential is one that the supervisor knows by its name.
func (c Credential) ReadyMade() bool { return len(c.Hosts) == 0 }

// ReadyMadeCredentials lists the credentials that need no definition.
func ReadyMadeCredentials() []string { return []string{"github", "gitlab", "npm", "pypi"} }

// Source says where on the host a credential's value comes from. At most one of Env, File and Command is set.
type Source struct {
	Env     string
	File    string // absolute
	Command []string
	// Lifetime is how long a command's answer is used at most. Zero means ten minutes.
	Lifetime time.Duration
}

// IsSet says whether a source is named.
func (s Source) IsSet() bool { return s.Env != "" || s.File != "" || len(s.Command) > 0 }

// Call is a kind of request that a credential may be used for.
type Call struct {
	Method string // in upper case, or "*"
	// Path starts with a slash. In it, * stands for any part of one name, and ** for any names.
	Path string
}

func (c Call) String() string { return c.Method + " " + c.Path }

// callText is a Call as it is written.
type callText string

var callMethods = []string{"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "*"}

func (c *callText) UnmarshalText(text []byte) error {
	*c = callText(text)
	_, err := c.parse()
	return err
}

func (c callText) parse() (Call, error) {
	words := strings.Fields(string(c))
	if len(words) != 2 || !strings.HasPrefix(words[1], "/") {
		return Call{}, fmt.Errorf(`%.60q is not a method and a path; write it as "GET /v1/**"`, c)
	}
	method, path := strings.ToUpper(words[0]), words[1]
	if !slices.Contains(callMethods, method) {
		return Call{}, fmt.Errorf("there is no method %.20q; %s", words[0], suggest(method, callMethods))
	}
	if _, err := url.PathUnescape(path); err != nil || strings.ContainsAny(path, `?#\{}`) {
		return Call{}, fmt.Errorf("%.60q is not a path; leave out the query, and write * for a name that varies", path)
	}
	return Call{method, path}, glob.CheckSize(path)
}

const credentialFlag = "--credential"

func (b builder) setCredentials() error {
	for _, name := range unique(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(b.asked), maps.Keys(b.spec.Credentials))))) {
		c, err := b.credential(name)
		if err != nil {
			return err
		}
		if b.spec.Network.Mode.value == NoNetwork && !slices.Contains(b.asked, name) {
			b.warnf("%s: the credential %s cannot be used, since the network's mode is none (%s)", c.Origin, name, b.spec.Network.Mode.at)
			continue
		}
		if b.Network.Mode == NoNetwork {
			b.Network.Mode = ProxyNetwork
		}
		b.Credentials = append(b.Credentials, c)
	}
	return nil
}

// definition returns the workload's own entry. For one that is only named, that of another workload will do.
func (b builder) definition(name shortName) (credentialSpec, error) {
	s := b.spec.Credentials[name]
	if len(s.Hosts) > 0 || slices.Contains(ReadyMadeCredentials(), string(name)) {
		return s, nil
	}
	known := ReadyMadeCredentials()
	var found []credentialSpec
	for _, workload := range b.file.Workloads() {
		defined := b.file.workloads[shortName(workload)].Credentials
		if other := defined[name]; len(other.Hosts) > 0 {
			found = append(found, other)
		}
		for other := range defined {
			known = append(known, string(other))
		}
	}
	_, named := b.spec.Credentials[name]
	switch at := b.credentialOrigin(name, s); {
	case named && (len(found) == 0 || !reflect.ValueOf(s).IsZero()):
		return s, at.errorf("the credential %q lacks \"hosts\"; add them, or choose from %s", name, strings.Join(ReadyMadeCredentials(), ", "))
	case len(found) == 0:
		return s, at.errorf("there is no credential %q; %s", name, suggest(string(name), unique(known)))
	case len(found) > 1:
		return s, at.errorf("several workloads define the credential %q; give this one its own", name)
	}
	return found[0], b.needTrust()
}

func (b builder) needTrust() error {
	needs, err := b.file.NeedsTrust(b.caller)
	if needs && err == nil {
		return b.file.untrusted()
	}
	return err
}

func (b builder) credentialOrigin(name shortName, s credentialSpec) Origin {
	if len(s.Hosts) > 0 {
		return s.Hosts[0].at
	}
	if _, named := b.spec.Credentials[name]; !named {
		return Origin{Source: credentialFlag}
	}
	return cmp.Or(s.From.Env.at, s.From.File.at, s.From.Command.at, s.Env.at, Origin{Source: b.File})
}

func (b builder) credential(name shortName) (Credential, error) {
	s, err := b.definition(name)
	if err != nil {
		return Credential{}, err
	}
	c := Credential{Name: string(name), Env: string(s.Env.value), Origin: b.credentialOrigin(name, s)}
	for _, entry := range s.Hosts {
		named, _ := entry.value.expand(entry.at) // It was checked as it was read.
		if slices.ContainsFunc(named, Host.openToAnyone) {
			return c, entry.at.errorf("anyone can get a name under %s, and would be sent the credential; list the hosts that need it", entry.value)
		}
		c.Hosts = append(c.Hosts, named...)
	}
	for _, entry := range values(s.Allow) {
		parsed, _ := entry.parse() // Likewise.
		c.Allow = append(c.Allow, parsed)
	}
	if c.From, err = b.source(s.From); err != nil {
		return c, err
	}
	c.Env = cmp.Or(c.Env, c.From.Env)
	switch {
	case c.ReadyMade():
	case !c.From.IsSet():
		return c, c.Origin.errorf("the credential %q lacks \"from\"; add from: {env: NAME}, {file: PATH} or {command: [...]}", name)
	case c.Env == "":
		return c, c.Origin.errorf("the credential %q lacks \"env\"; name the unit's variable for its dummy", name)
	case len(c.Allow) == 0:
		return c, c.Origin.errorf("the credential %q lacks \"allow\"; list what it may do, such as [\"GET /**\"]", name)
	}
	return c, b.checkVariables(c)
}

// checkVariables refuses what would give the unit the real value, or take the dummy's place.
func (b builder) checkVariables(c Credential) error {
	_, set := b.spec.Env[envName(c.Env)]
	switch {
	case c.From.Env != "" && (b.spec.Env[envName(c.From.Env)].inherit || b.isSecret(envName(c.From.Env))):
		return c.Origin.errorf("the credential %q keeps %s out of the unit, but it is also passed in; remove one of the two", c.Name, c.From.Env)
	case c.Env == "":
	case set || b.isSecret(envName(c.Env)) || slices.Contains(b.Canaries, Canary{Env: c.Env}) ||
		slices.ContainsFunc(b.Credentials, func(other Credential) bool { return other.Env == c.Env }):
		return c.Origin.errorf("%s holds the dummy of the credential %q, and cannot have another value; remove one of the two", c.Env, c.Name)
	}
	return nil
}

func (b builder) source(s sourceSpec) (Source, error) {
	from := Source{Env: string(s.Env.value), Command: s.Command.value.strings(), Lifetime: time.Duration(s.Lifetime.value)}
	var err error
	switch env, file, runs := s.Env.isSet(), s.File.isSet(), s.Command.isSet(); {
	case env && file, env && runs, file && runs:
		err = cmp.Or(s.File.at, s.Command.at).errorf("\"from\" takes one of env, file and command; keep one")
	case s.Lifetime.isSet() && !runs:
		err = s.Lifetime.at.errorf("\"lifetime\" says how long a command's answer is used; add a command, or remove it")
	case runs:
		err = b.locateCommand(s.Command.at, from.Command)
	case file:
		var named string
		named, from.File, err = b.hostPath(s.File)
		b.hideSource(from.File, s.File.at)
		// No rule reaches the unit's copy of the host's public settings.
		if info, absent := os.Stat(from.File); absent == nil && safefs.Within("/etc", from.File) && info.Mode()&0o004 != 0 {
			err = s.File.at.errorf("every user can read %s, and so might the unit; take that right away with chmod o-r", named)
		}
		// A link that is renewed, as in a mounted Kubernetes Secret, is followed at each use.
		if program.Untouched(named, b.Writable()) {
			from.File = named
		}
	}
	return from, err
}

func (b builder) hideSource(file string, at Origin) {
	if file == "" {
		return
	}
	if rel, inside := safefs.Rel(b.Workspace, file); inside {
		file = rel
	}
	b.Hide = append(b.Hide, Rule{Pattern: glob.Literal(file), Origin: at})
}

func (b builder) unitSees(path string) bool {
	path = safefs.Trace(path).Path
	return safefs.Within(b.Workspace, path) || slices.ContainsFunc(b.Mounts, func(m Mount) bool { return safefs.Within(m.Source, path) })
}

// Writable lists the host's paths that the unit can change.
func (p *Policy) Writable() []string {
	paths := []string{p.Workspace}
	for _, m := range p.Mounts {
		if m.Writable {
			paths = append(paths, m.Source)
		}
	}
	return paths
}

// locateCommand expands ~ in the words of a host's command. The command runs again while the
// unit does, outside it, so it may name no file that the unit can change.
func (b builder) locateCommand(at Origin, words []string) error {
	if len(words) == 0 {
		return at.errorf("the command is empty; name a program")
	}
	for i, word := range words {
		if rest, ok := strings.CutPrefix(word, "~/"); ok && b.caller.Home != "" {
			words[i] = filepath.Join(b.caller.Home, rest)
		}
		path := absolute(b.base(at), words[i])
		info, err := os.Stat(path)
		isFile := err == nil && !info.IsDir() && (i > 0 || strings.Contains(word, "/"))
		if isFile && !program.Untouched(path, b.Writable()) || program.LeadsInto(words[i], b.caller.Home, b.Writable()) {
			return at.errorf("the host would run this with %q, which the unit can change; move that out of the workspace, as to ~/bin", word)
		}
		if isFile && strings.Contains(word, "/") {
			words[i] = path
		}
	}
	return nil
}

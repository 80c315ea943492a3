package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
)

// ManagedDir holds the managed policy, in policy.yaml and policy.d. Nothing moves it.
const ManagedDir = "/etc/agent-supervisor"

// Managed is what a machine's administrator requires of every unit, and permits it.
// It is immutable. A nil Managed requires nothing and permits everything.
type Managed struct{ layers []*layer }

// ManagedFile is one file of a managed policy.
type ManagedFile struct {
	Path    string // in ManagedDir
	Content []byte
}

// Digest is the SHA-256 of the content, in hexadecimal.
func (f ManagedFile) Digest() string { return fmt.Sprintf("%x", sha256.Sum256(f.Content)) }

// Term is one thing that a managed policy says.
type Term struct {
	Verb   string // "require" or "permit"
	Key    string // dotted
	Value  string // as it is written, on one line
	Origin Origin
}

// layer is what one file says. Each binds by itself, so no file can widen another.
type layer struct {
	ManagedFile
	require workloadSpec
	// single has the single values that it requires.
	single *Policy
	bounds map[string]bound
	terms  []Term
	// vendors are the hosts that come with the ready-made credentials which it permits.
	vendors []string
}

// Managed says that the setting comes from the managed policy.
func (o Origin) Managed() bool { return strings.HasPrefix(o.Source, ManagedDir+"/") }

// ParseManaged checks the files of a managed policy. It does not look at the machine. With no files, it returns nil.
func ParseManaged(files ...ManagedFile) (*Managed, error) { return parseManaged(files, nil) }

// Without returns the policy less what it says of some dotted keys, for a caller who sees to those in another way.
func (m *Managed) Without(keys ...string) (*Managed, error) { return parseManaged(m.Files(), keys) }

func parseManaged(files []ManagedFile, without []string) (*Managed, error) {
	if len(files) == 0 {
		return nil, nil
	}
	m := &Managed{}
	for _, file := range files {
		l, err := parseLayer(file, without)
		if err != nil {
			return nil, err
		}
		m.layers = append(m.layers, l)
	}
	if err := m.checkAgreement(); err != nil {
		return nil, err
	}
	return m, nil
}

func parseLayer(file ManagedFile, without []string) (*layer, error) {
	whole := Origin{Source: file.Path}
	if len(file.Content) > maxFileSize {
		return nil, whole.errorf("larger than the limit of %d KiB", maxFileSize>>10)
	}
	root, err := parseTree(file.Path, file.Content)
	if errors.Is(err, errEmptyFile) || err == nil && root.index("version") < 0 {
		return nil, whole.errorf("the file lacks a version; add \"version: %s\" as its first line", fileVersion)
	} else if err != nil {
		return nil, err
	}
	// The version goes first: a newer file's keys are not mistakes.
	if err := decodeInto(root.pairs[root.index("version")].value, new(version), "version"); err != nil {
		return nil, err
	}
	l := &layer{ManagedFile: file, bounds: map[string]bound{}}
	for _, p := range root.pairs {
		switch p.key.text {
		case "version":
		case "require":
			err = l.readRequire(p.value, without)
		case "permit":
			err = l.readPermit(p.value, "", without)
		default:
			err = p.key.at.errorf("unknown key %q in %s; %s", p.key.text, wholeFile, suggest(p.key.text, []string{"version", "require", "permit"}))
		}
		if err != nil {
			return nil, err
		}
	}
	l.single = l.values()
	l.boundSiblings()
	return l, nil
}

func decodeInto(n *node, target any, key string) error {
	return new(decoder).decode(n, reflect.ValueOf(target).Elem(), key, false)
}

func (m *Managed) all() []*layer {
	if m == nil {
		return nil
	}
	return m.layers
}

// Files lists the files that the policy was read from, in order.
func (m *Managed) Files() (files []ManagedFile) {
	for _, l := range m.all() {
		files = append(files, ManagedFile{l.Path, slices.Clone(l.Content)})
	}
	return files
}

// Terms lists all that the files say, in order.
func (m *Managed) Terms() (terms []Term) {
	for _, l := range m.all() {
		terms = append(terms, l.terms...)
	}
	return terms
}

// Apply returns p with all that is required joined to it, or refuses a policy that goes against
// that or has more than is permitted. It leaves p as it is. Load, Resolve and Check have
// applied the machine's managed policy already, and applying it again changes nothing.
func (m *Managed) Apply(p *Policy, c Caller) (*Policy, error) {
	joined := *p
	joined.Managed = m
	if m == nil {
		return &joined, nil
	}
	joined.tidy()
	given, err := m.join(&joined, c)
	if err != nil {
		return nil, err
	}
	uses := joined.uses(c)
	for i, l := range m.layers {
		if err := l.check(&joined, uses, func() []use { return given[i].grants(c) }); err != nil {
			return nil, err
		}
	}
	return &joined, nil
}

// tidy gives a policy that a program has made the form of one that was resolved, in lists and maps of its own.
func (p *Policy) tidy() {
	p.Workspace, p.Env, p.Mounts = safefs.Trace(p.Workspace).Path, maps.Clone(p.Env), slices.Clone(p.Mounts)
	if p.Mode != Staged {
		p.Mode = Direct
	}
	for i, m := range p.Mounts {
		p.Mounts[i].Source = safefs.Trace(m.Source).Path
		// The rules for the top of a mount leave out those that the supervisor supplies.
		if m.Origin.Implicit() {
			p.Mounts[i].Origin = byProgram
		}
	}
	// Only a preset and the managed policy, which adds its own again, can excuse a write to a required path.
	p.Expect = slices.Clone(p.Expect)
	for i, rule := range p.Expect {
		written := p.spec != nil && slices.Contains(p.spec.Expect, setting[pattern]{pattern(rule.Pattern), rule.Origin})
		if rule.Origin.Implicit() && !written {
			p.Expect[i].Origin = byProgram
		}
	}
	p.Expect = slices.DeleteFunc(p.Expect, func(rule Rule) bool { return rule.Origin.Managed() })
}

// Permits returns nil if a unit may be given one value of a dotted key, such as a host under
// "network.allow" or a path under "unprotect". The error begins with from, which says who asks, if it is set.
func (m *Managed) Permits(key, value string, from Origin) error {
	return m.permits(useOf(key, value, from))
}

// PermitsRemote returns nil if git may reach a remote on a host. Unless git.remote
// is permitted in its own right, that takes a host which is permitted, on any port.
func (m *Managed) PermitsRemote(host string, from Origin) error {
	u := useOf("git.remote", string(RemoteFetch), from).or("network.allow", Host{Name: host}.String()+":*")
	u.shown = "on " + cmp.Or(host, "an unknown host")
	return m.permits(u)
}

func (m *Managed) permits(u use) error {
	for _, l := range m.all() {
		if err := l.check(nil, []use{u}, l.namedUses); err != nil {
			return err
		}
	}
	return nil
}

// namedUses are the hosts and credentials that the file requires, and so permits.
func (l *layer) namedUses() (uses []use) {
	hosts, _, _ := l.require.Network.hosts() // Only "disallow" can fail, and that cannot be required.
	for _, host := range hosts {
		uses = append(uses, useOf("network.allow", host.String(), host.Origin))
	}
	for name := range l.require.Credentials {
		uses = append(uses, useOf("credentials", string(name), Origin{}))
	}
	return uses
}

// checkChange refuses what would be added to a running unit, as it would have been refused at the start.
func (m *Managed) checkChange(running, added *Policy, c Caller) error {
	if m == nil {
		return nil
	}
	uses := added.grants(c)
	if err := m.holdValues(new(*added)); err != nil {
		return err
	}
	for _, l := range m.layers {
		if err := l.check(added, uses, l.namedUses); err != nil {
			return err
		}
	}
	return m.checkNewMounts(running, added.Mounts, c)
}

package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Change asks for more on behalf of a unit that is running. Its entries are
// written as in the flags of "supervisor run".
type Change struct {
	Hosts   []string // HOST[:PORT], or a group
	Mounts  []string // SRC[:DST][:rw]
	Publish []uint16
	Ports   []string // more to publish: [HOST_PORT:]UNIT_PORT
	// Unprotect lists paths, and no patterns.
	Unprotect []string

	Remote       string // "fetch" or "push"
	PushBranches []string
	Sign         bool
	Credentials  []string // ready-made, or defined in the workload file as it is now
}

// Allowance is a Change that has been checked and resolved.
type Allowance struct {
	Hosts     []Host
	Downloads []Download
	Mounts    []Mount
	// Unprotect lists paths of the host, and Fixed the protections that they may not be under by any other name.
	Unprotect []string
	Fixed     []Fixed
	// Publish lists ports of the host, and Ports has the unit's for each.
	Publish []uint16
	Ports   map[uint16]uint16
	// Remote is RemoteNone if the change says nothing of it.
	Remote      Remote
	Branches    []string
	Sign        bool
	Credentials []Credential
	Warnings    []string

	policy    *Policy
	additions []addition
}

// Allow checks a change as the same flags would have been checked at the
// start. It leaves the policy as it is.
func (p *Policy) Allow(change Change, c Caller) (*Allowance, error) {
	if len(change.Hosts) > 0 && p.Network.Mode == HostNetwork {
		return nil, errors.New("the unit shares the host's network, so it has no allow list")
	}
	spec, err := Request{
		AllowHosts: change.Hosts, Mounts: change.Mounts, Publish: change.Publish, Ports: change.Ports,
		Remote: change.Remote, PushBranches: change.PushBranches, Sign: change.Sign,
	}.spec()
	if err != nil {
		return nil, err
	}
	b := builder{spec: spec, caller: c, home: c.resolvedHome(), Policy: &Policy{Workspace: p.Workspace}}
	for _, step := range []func() error{b.setMounts, b.setNetwork, b.setRemote} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	a := &Allowance{
		Hosts: b.Network.Allow, Downloads: b.Network.Downloads, Mounts: b.Mounts, Publish: b.Network.Publish, Ports: b.Network.Ports(),
		Remote: b.Remote, Branches: b.Branches, Sign: b.Sign, Warnings: b.Warnings, policy: p,
	}
	a.addGit()
	if err := a.addCredentials(change.Credentials, c); err != nil {
		return nil, err
	}
	if err := a.checkManaged(b, c); err != nil {
		return nil, err
	}
	if err := a.checkSettings(c); err != nil {
		return nil, err
	}
	if err := a.addUnprotected(change.Unprotect, c); err != nil {
		return nil, err
	}
	for _, host := range change.Hosts {
		a.additions = append(a.additions, addition{keys: []string{"network", "allow"}, entry: quoted(host)})
	}
	for _, port := range a.Publish {
		entry := b.Network.pairOf(port)
		if a.Ports[port] != port {
			entry = quoted(entry)
		}
		a.additions = append(a.additions, addition{keys: []string{"network", "publish"}, entry: entry})
	}
	for _, m := range spec.Mounts {
		entry, err := b.mountEntry(m)
		if err != nil {
			return nil, err
		}
		a.additions = append(a.additions, addition{keys: []string{"mounts"}, entry: entry})
	}
	return a, nil
}

// checkManaged goes by the managed policy as it is now, which may be stricter than at the unit's start.
func (a *Allowance) checkManaged(b builder, c Caller) error {
	m, err := c.readManaged()
	if err != nil {
		return err
	}
	added := *b.Policy
	added.Credentials, added.spec = a.Credentials, &b.spec
	if len(a.Credentials) > 0 {
		added.Network.Mode = ProxyNetwork
	}
	return m.checkChange(a.policy, &added, c)
}

func (a *Allowance) addGit() {
	if !a.policy.Remote.Covers(a.Remote) {
		a.additions = append(a.additions, addition{keys: []string{"git", "remote"}, entry: quoted(string(a.Remote)), whole: true})
	}
	for _, branch := range a.Branches {
		a.additions = append(a.additions, addition{keys: []string{"git", "branches"}, entry: quoted(branch)})
	}
	if a.Sign {
		a.additions = append(a.additions, addition{keys: []string{"git", "sign"}, entry: "true", whole: true})
	}
}

// addCredentials reads the workload file again, since the user may have just defined one there.
func (a *Allowance) addCredentials(names []string, c Caller) (err error) {
	if len(names) == 0 {
		return nil
	}
	p := a.policy
	b := builder{caller: c, home: c.resolvedHome(), Policy: &Policy{Workspace: p.Workspace, Mounts: slices.Concat(p.Mounts, a.Mounts)}}
	if b.asked, err = (Request{Credentials: names}).credentials(); err != nil {
		return err
	}
	if b.file, err = p.currentFile(); err != nil {
		return err
	}
	b.File = b.file.Path
	if b.file.has(p.Name) {
		if b.spec, _, err = b.file.flatten(p.Name); err != nil {
			return err
		}
	}
	for _, name := range b.asked {
		b.Hide = nil
		credential, err := b.credential(name)
		if err != nil {
			return err
		}
		if credential.Origin.Source != credentialFlag {
			// The unit may have had a hand in the file since it was named.
			if err := b.needTrust(); err != nil {
				return err
			}
		}
		if file := credential.From.File; file != "" && b.unitSees(file) && !p.hidesAll(b.Hide) {
			return fmt.Errorf("the unit can read %s, which holds the credential %q; move the file, or start the unit again", file, name)
		}
		a.Credentials = append(a.Credentials, credential)
		if _, own := b.spec.Credentials[name]; !own {
			a.additions = append(a.additions, addition{keys: []string{"credentials", string(name)}, entry: "{}", whole: true})
		}
	}
	return nil
}

func (p *Policy) hidesAll(rules []Rule) bool { return len(lacking(ruleKey, rules, p.Hide)) == 0 }

// mountEntry writes a flag's mount so that it means the same in a file, wherever that lies.
func (b builder) mountEntry(m mountSpec) (snippet string, err error) {
	source, _, err := b.hostPath(m.Source)
	if rel, ok := b.inHome(source); ok {
		source = "~/" + rel
	}
	fields := []string{member("source", quoted(source))}
	if m.Target.isSet() {
		fields = append(fields, member("target", quoted(m.Target.value)))
	}
	if m.Writable.value {
		fields = append(fields, member("writable", "true"))
	}
	return "{" + strings.Join(fields, ", ") + "}", err
}

package policy

import (
	"errors"
	"strconv"
	"strings"
)

// Change asks for more on behalf of a unit that is running. Its entries are
// written as in the flags of "supervisor run".
type Change struct {
	Hosts   []string // HOST[:PORT], or a group
	Mounts  []string // SRC[:DST][:rw]
	Publish []uint16
}

// Allowance is a Change that has been checked and resolved.
type Allowance struct {
	Hosts    []Host
	Mounts   []Mount
	Publish  []uint16
	Warnings []string

	policy    *Policy
	additions []addition
}

// Allow checks a change as the same flags would have been checked at the
// start. It leaves the policy as it is.
func (p *Policy) Allow(change Change, c Caller) (*Allowance, error) {
	if len(change.Hosts) > 0 && p.Network.Mode == HostNetwork {
		return nil, errors.New("the unit shares the host's network, so it has no allow list")
	}
	spec, err := Request{AllowHosts: change.Hosts, Mounts: change.Mounts, Publish: change.Publish}.spec()
	if err != nil {
		return nil, err
	}
	b := builder{spec: spec, caller: c, home: c.resolvedHome(), Policy: &Policy{Workspace: p.Workspace}}
	for _, step := range []func() error{b.setMounts, b.setNetwork} {
		if err := step(); err != nil {
			return nil, err
		}
	}
	a := &Allowance{Hosts: b.Network.Allow, Mounts: b.Mounts, Publish: b.Network.Publish, Warnings: b.Warnings, policy: p}
	for _, host := range change.Hosts {
		a.additions = append(a.additions, addition{[]string{"network", "allow"}, quoted(host)})
	}
	for _, number := range a.Publish {
		a.additions = append(a.additions, addition{[]string{"network", "publish"}, strconv.Itoa(int(number))})
	}
	for _, m := range spec.Mounts {
		entry, err := b.mountEntry(m)
		if err != nil {
			return nil, err
		}
		a.additions = append(a.additions, addition{[]string{"mounts"}, entry})
	}
	return a, nil
}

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

package policy

import (
	"cmp"
	"fmt"
	"slices"
)

const publishFlag = "--publish"

// Ports returns the unit's port for each published port of the host.
func (n Network) Ports() map[uint16]uint16 {
	ports := map[uint16]uint16{}
	for _, port := range n.Publish {
		ports[port] = cmp.Or(n.UnitPorts[port], port)
	}
	return ports
}

// ParsePorts reads entries as --publish takes them, and returns them as Ports does.
func ParsePorts(entries ...string) (map[uint16]uint16, error) {
	spec, err := Request{Ports: entries}.spec()
	if err != nil {
		return nil, err
	}
	b := builder{spec: spec, Policy: &Policy{}}
	err = b.setPorts()
	return b.Network.Ports(), err
}

// setPorts lets a flag replace what the file says of either of its ports, so that units can share a file.
func (b builder) setPorts() error {
	n, entries := &b.Network, b.spec.Network.Publish
	for _, entry := range entries {
		host, unit := entry.value.ports()
		replaces := func(flag setting[portPair]) bool {
			flagHost, flagUnit := flag.value.ports()
			return flag.at.Source == publishFlag && (flagHost == host || flagUnit == unit)
		}
		switch earlier := n.Ports()[host]; {
		case earlier == unit, entry.at.Source != publishFlag && slices.ContainsFunc(entries, replaces):
			continue
		case earlier != 0:
			return entry.at.errorf("the host's port %d cannot lead to both %d and %d; choose another for one of them", host, earlier, unit)
		case host != unit && n.Mode == HostNetwork:
			return entry.at.errorf("with \"mode: host\" (%s) the unit's ports are the host's, so %d cannot lead to %d; remove one of them", b.spec.Network.Mode.at, host, unit)
		}
		n.Publish = append(n.Publish, host)
		if host == unit {
			continue
		}
		if n.UnitPorts == nil {
			n.UnitPorts = map[uint16]uint16{}
		}
		n.UnitPorts[host] = unit
	}
	return nil
}

// pairOf spells a published port as a file has it.
func (n Network) pairOf(host uint16) string {
	if unit, differs := n.UnitPorts[host]; differs {
		return fmt.Sprintf("%d:%d", host, unit)
	}
	return fmt.Sprint(host)
}

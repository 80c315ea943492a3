package policy

import (
	"cmp"
	"maps"
	"slices"
)

func (b builder) setNetwork() error {
	s, n := b.spec.Network, &b.Network
	for _, number := range values(s.Publish) {
		n.Publish = append(n.Publish, uint16(number))
	}
	if n.Mode = s.Mode.value; !s.Mode.isSet() {
		if n.Mode = NoNetwork; len(s.Allow)+len(s.Routes) > 0 {
			n.Mode = ProxyNetwork
		}
	}
	for _, entry := range s.Allow {
		host, err := entry.value.parse()
		if err != nil {
			return err
		}
		host.Origin = entry.at
		switch byFlag := entry.at.Source == "--allow-host"; {
		case cmp.Or(s.Mode.value, ProxyNetwork) == ProxyNetwork:
			n.Allow = append(n.Allow, host)
		case byFlag:
			// Flags win over the file, and this one asks for these hosts alone.
			n.Mode, n.Allow = ProxyNetwork, append(n.Allow, host)
		case entry.at.isPreset():
		case s.Mode.value == HostNetwork:
			return entry.at.errorf("an allow list is not enforced with \"mode: host\" (%s); remove one of them", s.Mode.at)
		default:
			b.warnf("%s: %s is not reachable, since the network's mode is none (%s)", entry.at, entry.value, s.Mode.at)
		}
	}
	if n.Mode != ProxyNetwork || s.Mode.value == NoNetwork {
		return nil
	}
	return b.setRoutes()
}

func (b builder) setRoutes() error {
	for _, name := range slices.Sorted(maps.Keys(b.spec.Network.Routes)) {
		s := b.spec.Network.Routes[name]
		if !s.Upstream.isSet() || !s.URLEnv.isSet() {
			return cmp.Or(s.Upstream.at, s.URLEnv.at, Origin{Source: b.File}).errorf("the route %q needs both \"upstream\" and \"url_env\"; add them", name)
		}
		b.Network.Routes = append(b.Network.Routes, Route{
			Name: string(name), Upstream: string(s.Upstream.value), URLEnv: string(s.URLEnv.value),
			KeyEnv: string(s.KeyEnv.value), Header: string(cmp.Or(s.Header.value, "Authorization")),
		})
	}
	return nil
}

package policy

import (
	"cmp"
	"maps"
	"slices"
)

func (b builder) setNetwork() error {
	s, n := b.spec.Network, &b.Network
	n.Mode = s.Mode.value
	if !s.Mode.isSet() {
		n.Mode = NoNetwork
		if len(s.Allow)+len(s.Routes) > 0 {
			n.Mode = ProxyNetwork
		}
	}
	hosts, downloads, err := s.hosts()
	if err != nil {
		return err
	}
	for _, host := range hosts {
		switch {
		case cmp.Or(s.Mode.value, ProxyNetwork) == ProxyNetwork:
			n.Allow = append(n.Allow, host)
		case host.Origin.Source == allowFlag:
			// Flags win over the file, and this one asks for these hosts alone.
			n.Mode, n.Allow = ProxyNetwork, append(n.Allow, host)
		case host.Origin.isPreset():
		case s.Mode.value == HostNetwork:
			return host.Origin.errorf("an allow list is not enforced with \"mode: host\" (%s); remove one of them", s.Mode.at)
		default:
			b.warnf("%s: %s is not reachable, since the network's mode is none (%s)", host.Origin, host.Name, s.Mode.at)
		}
	}
	for _, d := range downloads {
		if cmp.Or(s.Mode.value, ProxyNetwork) == ProxyNetwork || d.Origin.Source == allowFlag {
			n.Downloads = append(n.Downloads, d)
		}
	}
	switch {
	case !s.Ask.value:
	case cmp.Or(s.Mode.value, ProxyNetwork) == ProxyNetwork || s.Ask.at.Source == askFlag || n.Mode == ProxyNetwork:
		n.Mode, n.Ask = ProxyNetwork, true
	case n.Mode == HostNetwork:
		return s.Ask.at.errorf("there is nothing to ask with \"mode: host\" (%s); remove one of them", s.Mode.at)
	default:
		b.warnf("%s: nothing is asked, since the network's mode is none (%s)", s.Ask.at, s.Mode.at)
	}
	if tokens := b.spec.Limits.Tokens; tokens.isSet() && n.Mode == HostNetwork {
		return tokens.at.errorf("tokens cannot be limited with \"mode: host\" (%s), where a unit reaches any model unseen; use the mode proxy", s.Mode.at)
	}
	for _, host := range n.Allow {
		if host.openToAnyone() {
			b.warnf("%s: anyone can get a name under %s, so the unit can send data to anyone; list the hosts that it needs", host.Origin, host.Name)
		}
	}
	if err := b.setPorts(); err != nil {
		return err
	}
	if n.Mode == NoNetwork || s.Mode.value == NoNetwork {
		return nil
	}
	return b.setRoutes()
}

// hosts returns the allow list and its groups' downloads, less what is taken off them. A flag's entries stay.
func (s networkSpec) hosts() (hosts []Host, downloads []Download, err error) {
	for _, entry := range s.Allow {
		named, _ := entry.value.expand(entry.at) // It was checked as it was read.
		hosts, downloads = append(hosts, named...), append(downloads, DownloadsOf(entry.at, string(entry.value))...)
	}
	listed, offered := slices.Clone(hosts), slices.Clone(downloads)
	for _, entry := range s.Disallow {
		named, _ := entry.value.expand(entry.at) // It was checked as it was read.
		matches := func(host Host) bool {
			return slices.ContainsFunc(named, func(gone Host) bool { return host.Name == gone.Name && (gone.Port == 0 || gone.Port == host.Port) })
		}
		matchesDownload := func(d Download) bool {
			return matches(Host{Name: d.Host, Port: 443}) || slices.Contains(DownloadsOf(d.Origin, string(entry.value)), d)
		}
		if !slices.ContainsFunc(listed, matches) && !slices.ContainsFunc(offered, matchesDownload) {
			return nil, nil, entry.at.errorf("%q is not an entry of the allow list, and \"disallow\" cannot cut a hole in one; spell it as it is listed", entry.value)
		}
		hosts = slices.DeleteFunc(hosts, func(host Host) bool { return matches(host) && host.Origin.Source != allowFlag })
		downloads = slices.DeleteFunc(downloads, func(d Download) bool { return matchesDownload(d) && d.Origin.Source != allowFlag })
	}
	return hosts, downloads, nil
}

func (b builder) setRoutes() error {
	for _, name := range slices.Sorted(maps.Keys(b.spec.Network.Routes)) {
		s := b.spec.Network.Routes[name]
		if !s.Upstream.isSet() || !s.URLEnv.isSet() {
			return cmp.Or(s.Upstream.at, s.URLEnv.at, Origin{Source: b.File}).errorf("the route %q needs both \"upstream\" and \"url_env\"; add them", name)
		}
		b.Network.Routes = append(b.Network.Routes, Route{
			Name: string(name), Upstream: string(s.Upstream.value), URLEnv: string(s.URLEnv.value),
			KeyEnv: string(s.KeyEnv.value), Header: string(cmp.Or(s.Header.value, "Authorization")), OfPreset: s.ofPreset(),
		})
	}
	return nil
}

func (s routeSpec) ofPreset() bool {
	return !slices.ContainsFunc([]Origin{s.Upstream.at, s.URLEnv.at, s.KeyEnv.at, s.Header.at}, func(at Origin) bool { return at.Source != "" && !at.isPreset() })
}

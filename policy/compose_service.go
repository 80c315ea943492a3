package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/compose-spec/compose-go/v2/types"

	"agent-supervisor/policy/internal/compose"
)

// service takes what can be honoured of a Compose service, and notes the rest.
func (c *composer) service(from compose.Service) (s Service, err error) {
	s = Service{
		Name: from.Name, Image: from.Image, Entrypoint: from.Entrypoint, Command: from.Command,
		Once: c.isJob(from.Name), Origin: Origin{Source: from.Path, Line: from.Line},
	}
	if !c.isFreeName(s.Name) {
		return s, s.Origin.errorf("%q cannot be a service's host name here; rename the service", s.Name)
	}
	if s.Image == HostImage {
		s.Image = "docker.io/library/" + HostImage
	}
	if from.WorkingDir != "" {
		s.Dir = path.Join("/", from.WorkingDir)
	}
	for _, key := range from.Unread {
		c.refuse(s.Name, "%s", key)
	}
	s.After = unique(slices.Concat(slices.Sorted(maps.Keys(from.DependsOn)), needs(from)))
	s.After = slices.DeleteFunc(s.After, func(name string) bool { return !c.runs(name) })
	if s.Env, err = c.project.Environment(from); err != nil {
		return s, err
	}
	c.setAliases(&s, from)
	for _, step := range []func(*Service, compose.Service) error{c.setPorts, setHealth, c.setVolumes, c.setFiles, c.makeRoom} {
		if err := step(&s, from); err != nil {
			return s, s.Origin.errorf("services.%s.%w", s.Name, err)
		}
	}
	s.MayEnd = len(s.Ports) == 0 && len(s.Ready) == 0
	return s, nil
}

var errHealthTest = errors.New(`write "test" as one string, or as a list of CMD or CMD-SHELL and a command`)

func keyError(key string, err error) error { return fmt.Errorf("%s: %w", key, err) }

// isFreeName says whether a service may have a host name: none that means something else to the unit.
func (c *composer) isFreeName(name string) bool {
	name = strings.ToLower(name)
	_, err := netip.ParseAddr(name)
	if err == nil || name == "localhost" || len(name) > 253 || !madeOf(name, letters+digits+"._-") || slices.Contains(strings.Split(name, "."), "") {
		return false
	}
	hosts := slices.Clone(c.Network.Allow)
	for _, credential := range c.Credentials {
		hosts = append(hosts, credential.Hosts...)
	}
	for _, route := range c.Network.Routes {
		if upstream, err := url.Parse(route.Upstream); err == nil {
			hosts = append(hosts, Host{Name: strings.ToLower(upstream.Hostname())})
		}
	}
	return !slices.ContainsFunc(hosts, func(host Host) bool {
		suffix, wild := strings.CutPrefix(host.Name, "*")
		return host.Name == name || wild && strings.HasSuffix(name, suffix)
	})
}

func (c *composer) setAliases(s *Service, from compose.Service) {
	names := []string{from.Hostname, from.ContainerName}
	for _, network := range slices.Sorted(maps.Keys(from.Networks)) {
		config := from.Networks[network]
		names = append(names, config.Aliases...)
		if address := cmp.Or(config.Ipv4Address, config.Ipv6Address); address != "" {
			c.refuse(s.Name, "the address %s", address)
		}
	}
	for _, other := range slices.Sorted(maps.Keys(c.outlines)) {
		for _, link := range c.outlines[other].Links {
			if name, alias, _ := strings.Cut(link, ":"); name == s.Name {
				names = append(names, alias)
			}
		}
	}
	for _, name := range unique(names) {
		switch {
		case name == "" || name == "localhost" || strings.EqualFold(name, s.Name):
		case c.isFreeName(name):
			s.Aliases = append(s.Aliases, name)
		default:
			c.refuse(s.Name, "the host name %s", name)
		}
	}
}

// separate gives each host name and port of localhost to one service. Docker tells them apart by network and address.
func (c *composer) separate(services []Service) {
	named, local := map[string]string{}, map[uint16]bool{}
	for _, s := range services {
		named[strings.ToLower(s.Name)] = s.Name
	}
	for name := range c.spec.Services {
		named[strings.ToLower(string(name))] = string(name)
	}
	for i := range services {
		s := &services[i]
		s.Aliases = slices.DeleteFunc(s.Aliases, func(alias string) bool {
			owner := cmp.Or(named[strings.ToLower(alias)], s.Name)
			named[strings.ToLower(alias)] = owner
			if owner != s.Name {
				c.refuse(s.Name, "the host name %s (%s has it)", alias, owner)
			}
			return owner != s.Name
		})
		for j, p := range s.Ports {
			if p.Local != 0 && local[p.Local] {
				c.refuse(s.Name, "localhost:%d (it is taken)", p.Local)
				s.Ports[j].Local = 0
			}
			local[p.Local] = true
		}
	}
}

func (c *composer) setPorts(s *Service, from compose.Service) error {
	for _, p := range from.Ports {
		var inner, outer port
		if err := inner.UnmarshalText([]byte(strconv.Itoa(int(p.Target)))); err != nil {
			return keyError("ports", err)
		}
		// Of a range, Docker takes any one, and for 0 any port at all.
		first, _, _ := strings.Cut(p.Published, "-")
		if first != "" && first != "0" {
			if err := outer.UnmarshalText([]byte(first)); err != nil {
				return keyError("ports", err)
			}
		}
		c.addPort(s, ServicePort{Port: uint16(inner), Local: uint16(outer)}, p.Protocol)
	}
	for _, entry := range from.Expose {
		numbers, protocol, _ := strings.Cut(entry, "/")
		// Some write it as a pair, as under "ports".
		from, to, isRange := strings.Cut(numbers[strings.LastIndex(numbers, ":")+1:], "-")
		if !isRange {
			to = from
		}
		var first, last port
		if err := cmp.Or(first.UnmarshalText([]byte(from)), last.UnmarshalText([]byte(to))); err != nil {
			return keyError("expose", err)
		}
		if int(last)-int(first) >= compose.MaxRange || len(s.Ports) > compose.MaxRange {
			c.refuse(s.Name, "expose %s", entry)
			continue
		}
		for number := int(first); number <= int(last); number++ {
			c.addPort(s, ServicePort{Port: uint16(number)}, protocol)
		}
	}
	return nil
}

func (c *composer) addPort(s *Service, p ServicePort, protocol string) {
	known := slices.ContainsFunc(s.Ports, func(old ServicePort) bool { return old == p || old.Port == p.Port && p.Local == 0 })
	if !strings.EqualFold(cmp.Or(protocol, "tcp"), "tcp") {
		c.refuse(s.Name, "port %d/%s", p.Port, protocol)
	} else if !known {
		s.Ports = append(s.Ports, p)
	}
}

// Docker's defaults for a health check, and the most time that one is given here.
const (
	healthInterval = 30 * time.Second
	healthRetries  = 3
	longestHealth  = 24 * time.Hour
)

func setHealth(s *Service, from compose.Service) error {
	h := from.HealthCheck
	if h == nil || h.Disable || len(h.Test) > 0 && h.Test[0] == "NONE" {
		return nil
	}
	switch {
	case len(h.Test) == 0: // It only changes the times of the image's own check.
	case h.Test[0] == "CMD" && len(h.Test) > 1:
		s.Ready = h.Test[1:]
	case h.Test[0] == "CMD-SHELL" && len(h.Test) > 1:
		s.Ready = append([]string{"/bin/sh", "-c"}, h.Test[1:]...)
	default:
		return keyError("healthcheck", errHealthTest)
	}
	stated := func(d *types.Duration) time.Duration {
		return min(max(time.Duration(*cmp.Or(d, new(types.Duration))), 0), longestHealth)
	}
	retries := cmp.Or(min(*cmp.Or(h.Retries, new(uint64)), 10_000), healthRetries)
	each := cmp.Or(stated(h.Interval), healthInterval) + stated(h.Timeout)
	s.Timeout = min(stated(h.StartPeriod)+time.Duration(retries)*each, longestHealth)
	s.Warmup = s.Timeout / 2
	return nil
}

package policy

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"
)

const (
	maxServices    = 32
	serviceTimeout = time.Minute
)

// Service is a server that runs for one unit alone, in a task and a network of its own.
type Service struct {
	Name string
	// Aliases are more host names for it.
	Aliases []string
	Image   string // HostImage or an OCI reference
	// Entrypoint, unless it is nil, replaces the image's entry point and drops the image's command.
	Entrypoint []string
	Command    []string
	// Dir is where it starts. If it is empty, that is the image's choice, or a directory of its own for a program of the host's.
	Dir string
	Env map[string]string
	// Ports are those on which it is known to listen. If there are none, the image's count.
	Ports []ServicePort
	// Ready, if it is set, is run in the service until it succeeds. Otherwise the service is ready when one of its ports opens.
	Ready   []string
	Timeout time.Duration
	// Warmup holds Ready back until one of its ports opens, or for that long. An image may first run a server with no port, to set up its data.
	Warmup time.Duration
	// After names the services that must be ready before it starts.
	After []string
	// Once marks a job such as a migration, which is ready when it has ended with status 0.
	Once bool
	// MayEnd says that it has not failed if it ends with status 0.
	MayEnd bool
	// Views show paths of the workspace, read-only and under the unit's rules.
	Views   []Mount
	Volumes []Volume
	Files   []ServiceFile
	Origin  Origin
}

// ComposeFile is a file that services come from.
type ComposeFile struct {
	Path    string
	Content []byte
}

// ServiceFile is written in a service before it starts.
type ServiceFile struct{ Target, Content string }

// ServicePort is a TCP port of a service.
type ServicePort struct {
	Port uint16
	// Local is where the unit finds it on localhost. Zero means the same port, if nothing else has that.
	Local uint16
}

// Volume is a directory that goes with the unit. Services that give the same name share it. One with no name is private.
type Volume struct{ Name, Target string }

func (b builder) setServices() error {
	services, err := b.composedServices()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(b.spec.Services)) {
		i := slices.IndexFunc(services, func(s Service) bool { return s.Name == string(name) })
		if i < 0 {
			i, services = len(services), append(services, Service{Name: string(name)})
		}
		b.layService(&services[i], b.spec.Services[name])
	}
	for i := range services {
		s := &services[i]
		s.Image = cmp.Or(s.Image, HostImage)
		s.Timeout = cmp.Or(s.Timeout, serviceTimeout)
	}
	slices.SortFunc(services, func(a, b Service) int { return strings.Compare(a.Name, b.Name) })
	b.Services = services
	return b.checkServices()
}

// layService lays what the workload says over what the Compose file does, if that has the service too.
func (b builder) layService(s *Service, spec serviceSpec) {
	s.Origin = cmp.Or(spec.Image.at, spec.Command.at, s.Origin, spec.Port.at, Origin{Source: b.File})
	s.Image = cmp.Or(spec.Image.value, s.Image)
	s.Timeout = cmp.Or(time.Duration(spec.Timeout.value), s.Timeout)
	if spec.Command.isSet() {
		s.Command = spec.Command.value.strings()
	}
	if spec.Ready.isSet() {
		s.Ready, s.Warmup = spec.Ready.value.strings(), 0
	}
	if number := uint16(spec.Port.value); number != 0 {
		s.Ports = []ServicePort{{Port: number}}
	}
	for _, name := range values(spec.After) {
		s.After = append(s.After, string(name))
	}
	env := map[string]string{}
	maps.Copy(env, s.Env)
	maps.Copy(env, b.variables(spec.Env, "the service "+s.Name))
	s.Env = env
}

func (b builder) checkServices() error {
	if len(b.Services) > maxServices {
		return b.Services[maxServices].Origin.errorf("more than the limit of %d services", maxServices)
	}
	named, local := map[string]string{}, map[uint16]string{}
	for _, s := range b.Services {
		if b.Network.Mode == HostNetwork {
			return s.Origin.errorf("the service %s needs a unit with a network of its own, and \"mode: host\" shares yours; remove one of them", s.Name)
		}
		if s.Image == HostImage && len(s.Command) == 0 {
			return s.Origin.errorf("the service %s needs a \"command\" or an \"image\"; add one", s.Name)
		}
		for _, name := range append([]string{s.Name}, s.Aliases...) {
			if other, taken := named[strings.ToLower(name)]; taken && other != s.Name {
				return s.Origin.errorf("the services %s and %s both have the host name %s; rename one", other, s.Name, name)
			}
			named[strings.ToLower(name)] = s.Name
		}
		for _, p := range s.Ports {
			if other, taken := local[p.Local]; taken && p.Local != 0 && other != s.Name {
				return s.Origin.errorf("the services %s and %s both want port %d of localhost; give one another", other, s.Name, p.Local)
			}
			local[p.Local] = s.Name
		}
	}
	return checkOrder(b.Services)
}

// checkOrder refuses services that could never start.
func checkOrder(services []Service) error {
	var names []string
	for _, s := range services {
		names = append(names, s.Name)
	}
	for _, s := range services {
		for _, name := range s.After {
			if !slices.Contains(names, name) {
				return s.Origin.errorf("the service %s waits for %q, which is no service; %s", s.Name, name, suggest(name, names))
			}
		}
	}
	waiting := slices.Clone(services)
	for len(waiting) > 0 {
		next := slices.IndexFunc(waiting, func(s Service) bool {
			return !slices.ContainsFunc(waiting, func(other Service) bool { return slices.Contains(s.After, other.Name) })
		})
		if next < 0 {
			return waiting[0].Origin.errorf("the service %s can never start, since services wait for each other in a circle; remove one link", waiting[0].Name)
		}
		waiting = slices.Delete(waiting, next, next+1)
	}
	return nil
}

// widerServices says whether a service has come to get an image, a variable, a file or a view that it did not have.
func widerServices(was, left []Service) bool {
	return slices.ContainsFunc(left, func(l Service) bool {
		return !slices.ContainsFunc(was, func(w Service) bool {
			return w.Image == l.Image && maps.Equal(w.Env, l.Env) && slices.Equal(w.Files, l.Files) &&
				len(lacking(func(m Mount) string { return m.Source }, l.Views, w.Views)) == 0
		})
	})
}

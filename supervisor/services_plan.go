package supervisor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	rootfs "github.com/containerd/continuity/fs"
	"golang.org/x/sys/unix"

	"agent-supervisor/images"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox"
	"agent-supervisor/supervisor/internal/provision/kit"
	"agent-supervisor/supervisor/internal/provision/toolchains"
	"agent-supervisor/supervisor/internal/service"
)

// serviceDir is where a program of the host's starts, and ownDirName is that directory's name on the host.
const (
	serviceDir = "/run/service"
	ownDirName = "own"
)

// servicePlanner plans each service as a unit of its own, which can change nothing of the host's and reach nothing.
type servicePlanner struct {
	unit *plan
	// dir holds the data of all services.
	dir string
	// tools are for those that are programs of the host's.
	tools   kit.Kit
	onClose func(func() error)
}

func (u *Unit) planServices(p *plan) error {
	sp := servicePlanner{unit: p, dir: p.Unit.Path(state.ScratchDir, "services"), onClose: u.onClose}
	if err := sp.planTools(); err != nil {
		return err
	}
	for i, s := range p.Policy.Services {
		planned, err := sp.planService(fmt.Sprintf("%s-s%d", p.Unit.ID, i+1), s)
		if err != nil {
			return fmt.Errorf("the service %s cannot start: %w", s.Name, err)
		}
		p.services = append(p.services, planned)
		u.record.start.Services = append(u.record.start.Services, s.Name)
	}
	return nil
}

func (sp *servicePlanner) planTools() (err error) {
	if !slices.ContainsFunc(sp.unit.Policy.Services, func(s policy.Service) bool { return s.Image == policy.HostImage }) {
		return nil
	}
	site, onHost := sp.unit.Site, *sp.unit.Policy
	onHost.Image = policy.HostImage
	site.Policy, site.Image, site.Unit.Dir = &onHost, nil, sp.dir
	if sp.tools, err = toolchains.Plan(site); sp.tools.Create != nil {
		sp.unit.creates = append(sp.unit.creates, sp.tools.Create)
	}
	return err
}

func (sp *servicePlanner) planService(id string, s policy.Service) (planned service.Plan, err error) {
	p := &plan{Site: sp.unit.Site, launcher: sp.unit.launcher}
	p.Policy, p.Image, p.Unit.Dir = servicePolicy(sp.unit.Policy, s), nil, filepath.Join(sp.dir, id)
	if s.Image == policy.HostImage {
		p.kit.Add(sp.tools)
	} else {
		if p.Image, err = images.Store(p.State).Open(s.Image); err != nil {
			return planned, fmt.Errorf("%w; with no name, \"supervisor image pull\" gets all that a workload needs", err)
		}
		sp.onClose(p.Image.Close)
	}
	if err := sp.lay(p, s); err != nil {
		return planned, err
	}
	planned = service.Plan{Service: s, Planted: p.kitFiles(), Main: p.serviceCommand(s)}
	for _, file := range s.Files {
		path, err := p.inImage(file.Target)
		if err != nil {
			return planned, err
		}
		planned.Planted = append(planned.Planted, sandbox.File{Path: path, Content: []byte(file.Content)})
	}
	if len(planned.Main.Argv) == 0 {
		return planned, errors.New("its image has no command; add \"command\"")
	}
	if len(s.Ports) == 0 && p.Image != nil {
		for _, port := range p.Image.Ports {
			planned.Ports = append(planned.Ports, policy.ServicePort{Port: port})
		}
	}
	planned.Prepare = func() (sandbox.Config, error) {
		config, err := sp.prepare(p, s)
		config.ID = id
		return config, err
	}
	return planned, nil
}

// servicePolicy has the unit's rules, filter and limits, and none of what the unit was granted but to read.
func servicePolicy(unit *policy.Policy, s policy.Service) *policy.Policy {
	p := &policy.Policy{
		File: unit.File, Image: s.Image, Workspace: unit.Workspace, Mode: policy.Direct, Guard: unit.Guard,
		Protect: unit.Protect, Hide: unit.Hide, Expect: unit.Expect, Except: unit.Except, Lifted: unit.Lifted, Git: unit.Git, Follow: policy.FollowNone,
		Canaries: unit.Canaries, Env: s.Env, Services: unit.Services,
		Network: policy.Network{Mode: policy.NoNetwork}, Seccomp: unit.Seccomp, Limits: unit.LimitsOfService(),
	}
	p.Mounts = slices.Clone(s.Views)
	if s.Image == policy.HostImage {
		workspace := policy.Mount{Source: unit.Workspace, Target: unit.Workspace, Origin: policy.Origin{Source: "workspace"}}
		p.WorkspaceLink, p.Mounts = unit.WorkspaceLink, slices.Concat([]policy.Mount{workspace}, unit.Mounts, s.Views)
	}
	// A socket would be a way out.
	p.Mounts = slices.DeleteFunc(p.Mounts, func(m policy.Mount) bool { return m.Writable || safefs.Trace(m.Source).Info.Type == unix.DT_SOCK })
	return p
}

// lay plans which of the host's paths a service is shown.
func (sp *servicePlanner) lay(p *plan, s policy.Service) (err error) {
	o := mounts.Options{Home: p.User.Home, Deny: p.launcher.Private(), NoWorkspace: true}
	if p.Image == nil {
		own := policy.Mount{Source: p.Unit.Path(ownDirName), Target: serviceDir, Writable: true}
		o.Own = slices.Concat(sandbox.HostMounts(), p.kit.Mounts, []policy.Mount{own})
	}
	// Only a broker hides a file from the moment when the host makes it.
	o.Broker = len(p.Policy.Mounts) > 0 && p.Policy.Guard != policy.MountsGuard && sandbox.CheckBroker() == nil
	for i, m := range p.Policy.Mounts {
		if p.Policy.Mounts[i].Target, err = p.inImage(m.Target); err != nil {
			return err
		}
	}
	for i, volume := range s.Volumes {
		m := policy.Mount{Source: p.Unit.Path(fmt.Sprint("volume-", i)), Writable: true}
		if volume.Name != "" {
			m.Source = filepath.Join(sp.dir, fmt.Sprintf("volume-%x", volume.Name))
		}
		if m.Target, err = p.inImage(volume.Target); err != nil {
			return err
		}
		o.Own = append(o.Own, m)
		sp.unit.creates = append(sp.unit.creates, func(context.Context) (func() error, error) { return nil, p.makeVolume(m) })
	}
	p.layout, err = mounts.Lay(p.Policy, o)
	return err
}

// inImage follows the image's links in a path, such as the one from /var/run to /run.
func (p *plan) inImage(path string) (string, error) {
	if p.Image == nil {
		return path, nil
	}
	resolved, err := rootfs.RootPath(p.Image.Rootfs, path)
	rel, _ := safefs.Rel(p.Image.Rootfs, resolved)
	return filepath.Join("/", rel), err
}

// makeVolume gives an empty volume what the image has in its place, as Docker does.
func (p *plan) makeVolume(m policy.Mount) error {
	if err := os.MkdirAll(m.Source, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(m.Source)
	if err != nil || len(entries) > 0 || p.Image == nil {
		return err
	}
	original := filepath.Join(p.Image.Rootfs, m.Target)
	if _, err := os.Lstat(original); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return rootfs.CopyDir(m.Source, original)
}

// serviceCommand follows Docker's rules for an image's entry point and command.
func (p *plan) serviceCommand(s policy.Service) sandbox.Command {
	c := sandbox.Command{Main: true, Lifetime: serviceLifetime(p.Policy)}
	if p.Image == nil {
		c.Argv, c.Dir = slices.Concat(s.Entrypoint, s.Command), cmp.Or(s.Dir, serviceDir)
		c.Env = p.environment(map[string]string{"PWD": c.Dir}, nil)
		return c
	}
	switch {
	case s.Entrypoint != nil:
		c.Argv = slices.Concat(s.Entrypoint, s.Command)
	case len(s.Command) > 0:
		c.Argv = slices.Concat(p.Image.Entrypoint, s.Command)
	default:
		c.Argv = slices.Concat(p.Image.Entrypoint, p.Image.Cmd)
	}
	// Nothing of the caller's comes along: an image need not have the locale that LANG names.
	env := map[string]string{"PATH": standardPath, "HOME": policy.UnitHome, "HOSTNAME": loopback.Hostname, "SUPERVISOR_UNIT": p.Unit.ID}
	maps.Copy(env, p.imageVariables())
	maps.Copy(env, s.Env)
	c.Dir, c.Env = cmp.Or(s.Dir, p.Image.Dir, "/"), variableList(env)
	return c
}

// serviceLifetime outlasts the unit's, which begins only when the last service is ready.
func serviceLifetime(p *policy.Policy) (lifetime time.Duration) {
	if p.Limits.Timeout == 0 {
		return 0
	}
	for _, s := range p.Services {
		lifetime += s.Timeout
	}
	return lifetime + p.Limits.Timeout + 2*grace
}

// prepare makes a service's directory.
func (sp *servicePlanner) prepare(p *plan, s policy.Service) (sandbox.Config, error) {
	c := p.boxConfig()
	c.Service, c.Discard = true, sp.dir
	own := c.Hosts[s.Name]
	for name, address := range c.Hosts {
		if address == own {
			c.Hosts[name] = loopback.Localhost()
		}
	}
	if p.Image != nil {
		return c, os.MkdirAll(c.Dir, 0o700)
	}
	return c, linkEntries(p.Unit.Path(ownDirName), p.Policy.Workspace)
}

// linkEntries makes a directory in which a program finds the workspace's files by their usual names, and can keep its own.
// An overlay would do that for every directory, but a file that the host renames below one loses the mount that hides it.
func linkEntries(dir, workspace string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(workspace)
	for _, entry := range entries {
		err = errors.Join(err, os.Symlink(filepath.Join(workspace, entry.Name()), filepath.Join(dir, entry.Name())))
	}
	return err
}

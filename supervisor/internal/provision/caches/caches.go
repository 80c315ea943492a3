// Package caches gives a unit the download and build caches of its repository,
// each at the place where its tool looks for it.
package caches

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/buildcache"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const (
	defaultLimit  = 10 << 30
	limitVariable = "SUPERVISOR_CACHE_GIB"
)

type tool struct {
	name  string
	place string // below the unit's home
	// env names the place, for an image that has moved it. below is what the value adds to it.
	env, below string
	// alone is for a tool that keeps its locks in a server on loopback, which units do not share.
	alone bool
}

// homeCache is where most tools keep their caches. Those that have a row of their own are emptied apart.
const homeCache = ".cache"

var tools = []tool{
	{name: "others", place: homeCache},
	{name: "ccache", place: ".cache/ccache"},
	{name: "sccache", place: ".cache/sccache", alone: true},
	{name: "go-build", place: ".cache/go-build", env: "GOCACHE"},
	{name: "go-modules", place: "go/pkg", env: "GOMODCACHE", below: "mod"},
	{name: "npm", place: ".npm"},
	{name: "pnpm-metadata", place: ".cache/pnpm"},
	{name: "yarn", place: ".yarn/berry"},
	{name: "bun", place: ".bun/install/cache"},
	{name: "bundler", place: ".bundle/cache"},
	{name: "pip", place: ".cache/pip"},
	{name: "uv", place: ".cache/uv"},
	{name: "cargo", place: ".cargo", env: "CARGO_HOME"},
	{name: "maven", place: ".m2/repository"},
	{name: "maven-wrapper", place: ".m2/wrapper"},
	{name: "gradle", place: ".gradle", env: "GRADLE_USER_HOME", alone: true},
}

// transient are the settings, logins and logs that tools keep among their caches.
var transient = []string{
	"cargo/config*", "cargo/credentials*", "gradle-*/init.*", "gradle-*/gradle.properties", "gradle-*/daemon", "npm/_logs",
	"ccache/ccache.conf",
}

// planner gathers the kit of one unit.
type planner struct {
	kit.Kit
	site    kit.Site
	scratch string
	cache   buildcache.Cache
	dirs    []string // to be made
	alone   []string // tools whose source is a link in scratch
}

// Plan returns the repository's caches if the workload asks for them, and
// with or without them what lets package managers work on the host's files.
func Plan(site kit.Site) (kit.Kit, error) {
	p := &planner{site: site, scratch: site.Unit.Path(state.ScratchDir, "caches")}
	// No hard link leads from one mount to another, and uv would warn of that each time.
	p.Env = map[string]string{"UV_LINK_MODE": "copy"}
	if site.Policy.Network.Mode == policy.ProxyNetwork {
		// NuGet would ask each signer's authority, be refused, and go on all the same.
		p.Env["NUGET_CERT_REVOCATION_MODE"] = "offline"
	}
	if !site.Policy.Cache {
		p.addNuGet(filepath.Join(p.scratch, "nuget"))
		if p.addPnpm(filepath.Join(p.scratch, "pnpm")); len(p.dirs) > 0 {
			p.Create = func(context.Context) (func() error, error) { return nil, p.makeSources() }
		}
		return p.Kit, nil
	}
	limit, err := sizeLimit(site.Caller)
	if err != nil {
		return kit.Kit{}, err
	}
	if p.cache, err = buildcache.For(site.State, site.Policy.Workspace, site.Caller.Home, site.Policy.Mode == policy.Staged); err != nil {
		return kit.Kit{}, err
	}
	for _, t := range tools {
		p.addTool(t)
	}
	p.coverAgents()
	// Bundler keeps no gem that it has downloaded unless it is told to.
	p.Env["BUNDLE_GLOBAL_GEM_CACHE"] = "true"
	p.addPnpm(p.cache.Path("pnpm"))
	p.addNuGet(p.cache.Path("nuget"))
	// Units that share NuGet's packages must share its locks.
	p.Env["NUGET_SCRATCH"] = filepath.Join(policy.UnitHome, homeCache, "NuGetScratch")
	p.Create = func(ctx context.Context) (func() error, error) { return p.create(ctx, limit) }
	return p.Kit, nil
}

func sizeLimit(c policy.Caller) (int64, error) {
	value, _ := c.LookupEnv(limitVariable)
	if value == "" {
		return defaultLimit, nil
	}
	if gib, err := strconv.ParseFloat(value, 64); err == nil && gib > 0 && gib < 1<<20 {
		return int64(gib * (1 << 30)), nil
	}
	return 0, fmt.Errorf("%s=%q is not a number of gibibytes; write one such as 20 or 0.5", limitVariable, value)
}

func (p *planner) addTool(t tool) {
	target := filepath.Join(policy.UnitHome, t.place)
	if p.taken(target) {
		return
	}
	if t.env != "" {
		p.Env[t.env] = filepath.Join(target, t.below)
	}
	if t.alone {
		p.alone = append(p.alone, t.name)
		p.mount(filepath.Join(p.scratch, t.name), target)
		return
	}
	p.dirs = append(p.dirs, p.cache.Path(t.name))
	p.mount(p.cache.Path(t.name), target)
}

// coverAgents gives the unit its own copy of each agent's cache. Every unit gets them
// all, whatever it runs, so that none can put a link in the place of one.
func (p *planner) coverAgents() {
	for _, name := range agents.Collect(func(a agents.Agent) []string { return a.Caches }) {
		if target := filepath.Join(policy.UnitHome, homeCache, name); !p.taken(target) {
			source := filepath.Join(p.scratch, "agents", name)
			p.dirs = append(p.dirs, source)
			p.mount(source, target)
		}
	}
}

// taken says that the workload has its own use for a place.
func (p *planner) taken(target string) bool {
	own := p.site.Policy
	return safefs.Within(own.Workspace, target) || kit.Covered(own.Mounts, target) ||
		slices.ContainsFunc(own.Canaries, func(c policy.Canary) bool { return safefs.Within(target, c.File) })
}

func (p *planner) mount(source, target string) {
	p.Mounts = append(p.Mounts, policy.Mount{Source: source, Target: target, Writable: true, Origin: policy.Origin{Source: "cache"}})
}

func (p *planner) create(ctx context.Context, limit int64) (undo func() error, err error) {
	use, err := p.cache.Open(ctx)
	if err != nil {
		return nil, fmt.Errorf("open the repository's cache: %w", err)
	}
	undo = func() error { return use.Close(limit, transient) }
	if err := p.makeCaches(use); err != nil {
		return nil, errors.Join(err, undo())
	}
	return undo, nil
}

func (p *planner) makeCaches(use *buildcache.Use) error {
	if err := os.MkdirAll(p.scratch, 0o700); err != nil {
		return err
	}
	for _, name := range p.alone {
		dir, err := use.Alone(name)
		if err != nil {
			return err
		}
		p.dirs = append(p.dirs, dir)
		if err := os.Symlink(dir, filepath.Join(p.scratch, name)); err != nil {
			return err
		}
	}
	return p.makeSources()
}

func (p *planner) makeSources() error {
	for _, dir := range p.dirs {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return err
		}
		// An earlier unit may have closed it.
		if err := os.Chmod(dir, 0o700); err != nil {
			return err
		}
	}
	return nil
}

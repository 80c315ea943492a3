package mounts

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/gitdir"
	"agent-supervisor/internal/tree"
	"agent-supervisor/policy"
)

// Bind shows a host path to the unit, with all that is mounted below it.
type Bind struct {
	Source, Target string
	Writable       bool
	// Overlay, if set, holds the options of an overlay whose lower layer is Source.
	Overlay []string
	Origin  policy.Origin

	role  role
	named string // the source before its links were resolved
	info  tree.Info
}

type role uint8

const (
	ownBind role = iota
	workspaceBind
	gitBind
	userBind
)

var (
	builtIn = policy.Origin{Source: "built in"}
	fromGit = policy.Origin{Source: policy.DefaultSource}
)

func (p *Plan) planBinds(o Options) error {
	workspace := p.policy.Workspace
	if o.Home != "" && tree.Within(workspace, resolve(o.Home).path) {
		return fmt.Errorf("the workspace %s holds your home directory; run from a project's directory, or pass --workspace", workspace)
	}
	if len(p.policy.Mounts) > MaxBinds {
		return fmt.Errorf("%d mounts are more than the limit of %d; mount a common parent instead", len(p.policy.Mounts), MaxBinds)
	}
	binds := slices.Concat(o.Own, p.repoBinds(o), []Bind{{
		Source: workspace, Target: workspace, Writable: true, Overlay: o.Overlay,
		Origin: policy.Origin{Source: "workspace"}, role: workspaceBind,
	}})
	for _, m := range p.policy.Mounts {
		binds = append(binds, Bind{Source: m.Source, Target: m.Target, Writable: m.Writable, Origin: m.Origin, role: userBind})
	}
	for _, b := range binds {
		r := resolve(b.Source)
		if r.err != nil {
			return fmt.Errorf("cannot mount %s (%s): %w; correct the path, or create it", b.Source, b.Origin, cause(r.err))
		}
		b.named, b.Source, b.Target, b.info = b.Source, r.path, filepath.Clean(b.Target), r.info
		// Of two binds at one target the later wins, so that a flag overrides the file.
		i := slices.IndexFunc(p.binds, func(other Bind) bool { return other.Target == b.Target })
		switch {
		case i < 0:
			p.binds = append(p.binds, b)
		case p.binds[i].role != workspaceBind:
			p.binds[i] = b
		case b.Source != workspace || !b.Writable:
			return fmt.Errorf("the mount at %s (%s) would replace the workspace; choose another target, or use --protect", b.Target, b.Origin)
		}
	}
	slices.SortStableFunc(p.binds, func(a, b Bind) int { return cmp.Compare(a.Target, b.Target) })
	return nil
}

// repoBinds shows the git directory of a linked worktree or a submodule, which
// lies outside it. A staged unit gets it on an overlay, or else read-only.
func (p *Plan) repoBinds(o Options) []Bind {
	workspace := p.policy.Workspace
	repo, err := gitdir.Find(workspace)
	if err != nil {
		return nil
	}
	if p.repo = repo; tree.Within(workspace, repo.Dir) {
		return nil
	}
	if !repo.Owns(workspace) {
		if !slices.ContainsFunc(p.policy.Mounts, func(m policy.Mount) bool { return tree.Within(m.Source, repo.Dir) }) {
			p.warn("git will not work: .git leads to %s, which does not name this work tree as its own; if it is, pass --mount %s:rw", repo.Dir, repo.Common)
		}
		return nil
	}
	bind := func(path string, writable bool) Bind {
		return Bind{Source: path, Target: path, Writable: writable, Overlay: o.GitOverlay, Origin: policy.Origin{Source: "git directory"}, role: gitBind}
	}
	if staged := o.Overlay != nil; staged || repo.Dir == repo.Common {
		return []Bind{bind(repo.Common, !staged || o.GitOverlay != nil)}
	}
	// One mount covers all other worktrees, whichever the host adds or removes.
	return []Bind{bind(repo.Common, true), bind(repo.Common+"/worktrees", false), bind(repo.Dir, true)}
}

func (p *Plan) checkSources() error {
	for i := range p.binds {
		b := &p.binds[i]
		if b.role == ownBind {
			continue
		}
		if b.role == workspaceBind && b.info.Type != dirType {
			return fmt.Errorf("the workspace %s is not a directory", b.Source)
		}
		for _, denied := range p.deny {
			if p.view.host.within(denied, b.Source) {
				return fmt.Errorf("cannot mount %s (%s): %s would give a unit control of its supervisor or of the host; mount something else",
					b.named, b.Origin, denied)
			}
		}
		if p.view.host.at(b.Source).FSType == "proc" {
			return fmt.Errorf("cannot mount %s (%s): the host's processes lead to all of its files; copy what the unit needs", b.named, b.Origin)
		}
		if b.role == userBind {
			if err := cmp.Or(p.checkLinks(b), p.checkTarget(i)); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkLinks refuses a source that an earlier unit may have pointed elsewhere.
func (p *Plan) checkLinks(b *Bind) error {
	for _, link := range resolve(b.named).links {
		if tree.Within(p.policy.Workspace, link.path) && !tree.Within(p.policy.Workspace, b.Source) {
			return fmt.Errorf("cannot mount %s (%s): the link %s leads out of the workspace; if you mean %s, name that",
				b.named, b.Origin, link.path, b.Source)
		}
	}
	return nil
}

// checkTarget keeps the runtime from creating a mount point among the user's files.
func (p *Plan) checkTarget(i int) error {
	b := p.binds[i]
	for _, parent := range slices.Backward(p.binds[:i]) {
		rel, ok := tree.Rel(parent.Target, b.Target)
		if !ok {
			continue
		}
		host := tree.Join(parent.Source, rel)
		info, err := tree.Stat(unix.AT_FDCWD, host)
		if parent.role == ownBind && parent.Writable && os.IsNotExist(err) {
			return nil
		}
		if err != nil || info.Type == linkType || (info.Type == dirType) != (b.info.Type == dirType) {
			return fmt.Errorf("cannot mount at %s (%s): it lies in the mount of %s, so %s must exist, be of the source's kind and involve no link",
				b.Target, b.Origin, parent.Source, host)
		}
		break
	}
	return nil
}

// guardSources pins the way to each source and mount point, so that a unit
// cannot choose what the next one is given.
func (p *Plan) guardSources(*scan) error {
	for i, b := range p.binds {
		if b.role == ownBind {
			continue
		}
		why := reason{kind: Pin, rule: policy.Rule{Pattern: b.Target, Origin: b.Origin}}
		paths := []string{b.named}
		for _, parent := range p.binds[:i] {
			if rel, ok := tree.Rel(parent.Target, filepath.Dir(b.Target)); ok && parent.role != ownBind {
				paths = append(paths, tree.Join(parent.Source, rel))
			}
		}
		for _, path := range paths {
			r := resolve(path)
			p.holdWay(r, why)
			if r.info.Type == dirType {
				p.set(r.path, r.info, why)
			}
		}
	}
	return nil
}

// daemonSockets lists where container daemons listen by default.
func daemonSockets(home string) []string {
	paths := strings.Fields(`/run/containerd /run/docker /run/docker.sock /run/podman /run/crio /run/buildkit
		/run/k3s/containerd /run/cri-dockerd.sock /var/lib/incus/unix.socket /var/snap/lxd/common/lxd/unix.socket`)
	for _, name := range []string{"containerd-rootless", "docker", "docker.sock", "podman", "buildkit"} {
		paths = append(paths, fmt.Sprintf("/run/user/%d/%s", os.Getuid(), name))
	}
	if home != "" {
		paths = append(paths, home+"/.docker/run/docker.sock", home+"/.docker/desktop/docker.sock")
	}
	return paths
}

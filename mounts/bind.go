package mounts

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// Bind shows a host path to the unit, with all that is mounted below it.
type Bind struct {
	Source, Target string
	Writable       bool
	// Staged says that the unit's changes go to an overlay, and not to Source.
	Staged bool
	Origin policy.Origin
}

// bind is a Bind with what planning needs to know of it.
type bind struct {
	Bind
	Role  role
	named string // the source before its links were resolved
	info  safefs.Info
}

type role uint8

const (
	ownBind role = iota
	workspaceBind
	gitBind
	userBind
)

var builtIn = policy.Origin{Source: policy.BuiltInSource}

func (l *Layout) planBinds(o Options) error {
	workspace := l.policy.Workspace
	if o.Home != "" && safefs.Within(workspace, safefs.Trace(o.Home).Path) {
		return fmt.Errorf("the workspace %s holds your home directory; run from a project's directory, or pass --workspace", workspace)
	}
	if len(l.policy.Mounts) > maxBinds {
		return fmt.Errorf("%d mounts are more than the limit of %d; mount a common parent instead", len(l.policy.Mounts), maxBinds)
	}
	var binds []bind
	for _, m := range o.Own {
		m.Origin = cmp.Or(m.Origin, builtIn)
		binds = append(binds, bindOf(m, ownBind))
	}
	// The rules need the repository even where it is not shown.
	repo := l.repoBinds()
	if !o.NoWorkspace {
		binds = slices.Concat(binds, repo, []bind{{Role: workspaceBind, Bind: Bind{
			Source: workspace, Target: workspace, Writable: true, Staged: l.staged(), Origin: policy.Origin{Source: "workspace"},
		}}})
	}
	for _, m := range l.policy.Mounts {
		binds = append(binds, bindOf(m, userBind))
	}
	for _, b := range binds {
		r := safefs.Trace(b.Source)
		// The supervisor makes the sources of its own binds after it has planned them.
		if r.Err != nil && (b.Role != ownBind || !os.IsNotExist(r.Err)) {
			return fmt.Errorf("cannot mount %s (%s): %w; correct the path, or create it", b.Source, b.Origin, safefs.Cause(r.Err))
		}
		b.named, b.Source, b.Target, b.info = b.Source, r.Path, filepath.Clean(b.Target), r.Info
		// Of two binds at one target the later wins, so that a flag overrides the file.
		i := slices.IndexFunc(l.binds, func(other bind) bool { return other.Target == b.Target })
		switch {
		case i < 0:
			l.binds = append(l.binds, b)
		case l.binds[i].Role != workspaceBind:
			l.binds[i] = b
		case b.Source != workspace || !b.Writable:
			return fmt.Errorf("the mount at %s (%s) would replace the workspace; choose another target, or use --protect", b.Target, b.Origin)
		}
	}
	slices.SortStableFunc(l.binds, func(a, b bind) int { return cmp.Compare(a.Target, b.Target) })
	return nil
}

func bindOf(m policy.Mount, r role) bind {
	return bind{Bind: Bind{Source: m.Source, Target: m.Target, Writable: m.Writable, Origin: m.Origin}, Role: r}
}

func (l *Layout) checkSources() error {
	for i := range l.binds {
		b := &l.binds[i]
		if b.Role == ownBind {
			continue
		}
		if b.Role == workspaceBind && b.info.Type != dirType {
			return fmt.Errorf("the workspace %s is not a directory", b.Source)
		}
		for _, denied := range l.deny {
			if l.view.within(denied, b.Source) {
				return fmt.Errorf("cannot mount %s (%s): %s would give a unit control of its supervisor or of the host; mount something else",
					b.named, b.Origin, denied)
			}
		}
		if l.view.host.At(b.Source).FSType == "proc" {
			return fmt.Errorf("cannot mount %s (%s): the host's processes lead to all of its files; copy what the unit needs", b.named, b.Origin)
		}
		if b.Role == userBind {
			if err := l.checkLinks(b); err != nil {
				return err
			}
			if err := l.checkTarget(i); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkLinks refuses a source that an earlier unit may have pointed elsewhere.
func (l *Layout) checkLinks(b *bind) error {
	for _, link := range safefs.Trace(b.named).Links {
		if safefs.Within(l.policy.Workspace, link.Path) && !safefs.Within(l.policy.Workspace, b.Source) {
			return fmt.Errorf("cannot mount %s (%s): the link %s leads out of the workspace; if you mean %s, name that",
				b.named, b.Origin, link.Path, b.Source)
		}
	}
	return nil
}

// checkTarget keeps the runtime from creating a mount point among the user's files.
func (l *Layout) checkTarget(i int) error {
	b := l.binds[i]
	for _, parent := range slices.Backward(l.binds[:i]) {
		rel, ok := safefs.Rel(parent.Target, b.Target)
		if !ok {
			continue
		}
		host := safefs.Join(parent.Source, rel)
		info, err := safefs.Stat(unix.AT_FDCWD, host)
		if parent.Role == ownBind && parent.Writable && os.IsNotExist(err) {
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
func (p *planner) guardSources(*scan) error {
	for i, b := range p.binds {
		if b.Role == ownBind {
			continue
		}
		why := reason{Kind: Pin, Rule: policy.Rule{Pattern: b.Target, Origin: b.Origin}}
		paths := []string{b.named}
		for _, parent := range p.binds[:i] {
			if rel, ok := safefs.Rel(parent.Target, filepath.Dir(b.Target)); ok && parent.Role != ownBind {
				paths = append(paths, safefs.Join(parent.Source, rel))
			}
		}
		for _, path := range paths {
			r := safefs.Trace(path)
			p.holdWay(r, why)
			if r.Info.Type == dirType {
				p.set(r.Path, r.Info, why)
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

// repoBinds shows what git needs from outside the workspace: the git directory
// of a linked worktree or a submodule, and the rest of a repository that the
// workspace is a part of. A staged unit gets the git directory on an overlay.
func (l *Layout) repoBinds() (binds []bind) {
	workspace := l.policy.Workspace
	root, repo := gitdir.Enclosing(workspace, l.options.Home)
	if root == "" {
		if above, _ := gitdir.Above(workspace, l.options.Home); above != "" && !l.mounted(above) {
			l.warn("git will not work: the repository at %s tracks nothing in the workspace, so the unit is not shown it; \"git add\" a file first", above)
		}
		return nil
	}
	l.repo = repo
	if !safefs.Within(root, repo.Dir) && !repo.Owns(root) {
		if !l.mounted(repo.Dir) {
			l.warn("git will not work: .git leads to %s, which does not name this work tree as its own; if it is, pass --mount %s:rw", repo.Dir, repo.Common)
		}
		return nil
	}
	l.checkAlternates(root, repo)
	if root != workspace {
		// To git, files that it cannot see have been deleted.
		binds = append(binds, bindOf(policy.Mount{Source: root, Target: root, Origin: rules.Rest}, userBind))
		l.warn("the workspace is part of the repository at %s; the unit can read all of that, and write only the workspace", root)
	}
	show := func(path string, writable bool) bind {
		return bind{Role: gitBind, Bind: Bind{Source: path, Target: path, Writable: writable, Staged: l.staged(), Origin: policy.Origin{Source: "git directory"}}}
	}
	switch {
	case safefs.Within(workspace, repo.Dir):
		return nil
	case l.staged() || l.options.Broker || repo.Dir == repo.Common:
		return append(binds, show(repo.Common, true))
	}
	// Without a broker, one mount covers all other worktrees, whichever the host adds or removes.
	return append(binds, show(repo.Common, true), show(repo.Common+"/worktrees", false), show(repo.Dir, true))
}

// mounted says whether the workload shows a host path.
func (l *Layout) mounted(path string) bool {
	return slices.ContainsFunc(l.policy.Mounts, func(m policy.Mount) bool { return safefs.Within(safefs.Trace(m.Source).Path, path) })
}

// checkAlternates names the objects that the repository borrows from elsewhere.
// They are never mounted unasked, because a unit can write the list of them.
func (l *Layout) checkAlternates(root string, repo gitdir.Repo) {
	for _, dir := range repo.Alternates() {
		if !safefs.Within(root, dir) && !safefs.Within(repo.Common, dir) && !l.mounted(dir) {
			l.warn("git will miss objects: this clone borrows them from %s; if you set that up, pass %s", dir, text.Command([]string{"--mount", dir}))
		}
	}
}

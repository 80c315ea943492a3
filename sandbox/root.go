package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/runtime-spec/specs-go"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/tree"
	"agent-supervisor/mounts"
	"agent-supervisor/mounts/enforce"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/loopback"
)

// makeRoot builds the unit's root in the lease's directory: for the host image
// a few files around its binds, for any other a throw-away layer over it.
func (b *task) makeRoot() (*specs.Root, []mount.Mount, error) {
	if b.etc != nil {
		root := &specs.Root{Path: filepath.Join(b.lease.Dir, "root"), Readonly: true}
		files := b.hostSeed()
		return root, nil, caller.Privileged(func() error {
			if err := os.Symlink(b.etc.Dir, filepath.Join(b.lease.Dir, "etc")); err != nil {
				return err
			}
			return files.write(root.Path, b.user)
		})
	}
	upper, work := filepath.Join(b.Dir, state.LayerDir, "upper"), filepath.Join(b.Dir, state.LayerDir, "work")
	if err := os.MkdirAll(work, 0o700); err != nil {
		return nil, nil, err
	}
	if err := b.seed(nil).write(upper, b.user); err != nil {
		return nil, nil, err
	}
	overlay := mount.Mount{Type: "overlay", Source: "overlay", Options: []string{"nosuid", "nodev"}}
	if !b.user.Root {
		overlay.Options = append(overlay.Options, "userxattr")
	}
	err := caller.Privileged(func() (err error) {
		// Links keep commas and colons out of the options.
		for option, dir := range map[string]string{"lowerdir": b.Rootfs, "upperdir": upper, "workdir": work} {
			link := filepath.Join(b.lease.Dir, option)
			overlay.Options, err = append(overlay.Options, option+"="+link), errors.Join(err, os.Symlink(dir, link))
		}
		return err
	})
	return &specs.Root{Path: "rootfs"}, []mount.Mount{overlay}, err
}

// etcMount lays the unit's own files in /etc over the copy of the host's.
func (b *task) etcMount(root string) specs.Mount {
	options := []string{"ro", "nosuid", "nodev", "lowerdir=" + root + "/etc:" + filepath.Join(b.lease.Dir, "etc")}
	if !b.user.Root {
		options = append(options, "userxattr")
	}
	return specs.Mount{Type: "overlay", Source: "overlay", Destination: "/etc", Options: options}
}

// seed lists what every unit's root needs. Of two links at one place, that in first wins.
func (b *task) seed(first map[string]string) seed {
	s := seed{dirs: []string{enforce.Backstage}, owned: b.parentsInHome(), files: b.settings(), links: map[string]string{}}
	for _, links := range []map[string]string{first, b.Links} {
		for name, target := range links {
			s.link(name, target)
		}
	}
	return s
}

// hostSeed is the seed of the host image.
func (b *task) hostSeed() seed {
	_, links := hostimage.Layout()
	links["/etc/mtab"], links["/var/run"] = "../proc/self/mounts", "../run"
	// Links cost less than a mount each, and sockets and locks seldom share a name.
	for _, dir := range append([]string{"/run/lock"}, b.etc.ServiceDirs...) {
		if !slices.ContainsFunc(b.Binds, func(bind mounts.Bind) bool { return tree.Within(dir, strings.TrimPrefix(bind.Target, "/var")) }) {
			links[dir] = "/var/tmp"
		}
	}
	if slices.ContainsFunc(b.Binds, func(bind mounts.Bind) bool { return tree.Within("/var/run", bind.Target) }) {
		// A writable mount must lie at its very target, with no link on the way.
		delete(links, "/var/run")
	}
	s := b.seed(links)
	// The runtime cannot make a mount point in /etc, which is read-only.
	for _, bind := range b.Binds {
		if !tree.Within("/etc", bind.Target) {
			continue
		}
		if info, err := os.Stat(bind.Source); err == nil && info.IsDir() {
			s.dirs = append(s.dirs, bind.Target)
		} else {
			s.files[bind.Target] = nil
		}
	}
	return s
}

// parentsInHome lists the directories between the home and the binds in it,
// which runc would otherwise make for root.
func (b *task) parentsInHome() []string {
	var parents []string
	for _, bind := range b.Binds {
		for dir := path.Dir(bind.Target); strings.HasPrefix(dir, policy.UnitHome+"/"); dir = path.Dir(dir) {
			parents = append(parents, dir)
		}
	}
	return parents
}

func (b *task) settings() map[string][]byte {
	u := b.user
	files := map[string][]byte{
		"/etc/passwd":        b.accounts("etc/passwd", u.UID, fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", u.Name, u.UID, u.GID, policy.UnitHome)),
		"/etc/group":         b.accounts("etc/group", u.GID, fmt.Sprintf("%s:x:%d:\n", u.Name, u.GID)),
		"/etc/hostname":      []byte(loopback.Hostname + "\n"),
		"/etc/hosts":         []byte("127.0.0.1 localhost " + loopback.Hostname + "\n::1 localhost\n"),
		"/etc/nsswitch.conf": []byte("hosts: files dns\n"),
		"/etc/resolv.conf":   []byte("nameserver " + loopback.Resolver + "\n"),
	}
	if b.Policy.Network.Mode == policy.HostNetwork {
		// A host without these resolves as little as the unit then will.
		hosts, _ := os.ReadFile("/etc/hosts")
		files["/etc/hosts"] = append(files["/etc/hosts"], hosts...)
		files["/etc/resolv.conf"], _ = os.ReadFile("/etc/resolv.conf")
	}
	return files
}

// accounts puts the caller's line before the image's others. The host's own
// list of users is none of a unit's business.
func (b *task) accounts(name string, id int, own string) []byte {
	others := map[string]string{
		"etc/passwd": "root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n",
		"etc/group":  "root:x:0:\nnogroup:x:65534:\n",
	}[name]
	if image, err := os.OpenRoot(b.Rootfs); err == nil {
		defer image.Close()
		if content, err := image.ReadFile(name); err == nil {
			others = string(content)
		}
	}
	lines := []byte(own)
	for line := range strings.Lines(others) {
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] != strconv.Itoa(id) && fields[0] != b.user.Name {
			lines = append(lines, line...)
		}
	}
	return lines
}

package sandbox

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/runtime-spec/specs-go"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts/enforce"
	"agent-supervisor/policy"
)

// makeRoot builds the unit's root in the lease's directory: for the host image
// a few files around its binds, for any other a throw-away layer over it.
func (b *task) makeRoot() (*specs.Root, []mount.Mount, error) {
	if b.Rootfs == "" {
		root := &specs.Root{Path: filepath.Join(b.lease.Dir, "root"), Readonly: true}
		return root, nil, caller.Privileged(func() error { return b.seed(root.Path) })
	}
	upper, work := filepath.Join(b.Dir, state.LayerDir, "upper"), filepath.Join(b.Dir, state.LayerDir, "work")
	if err := errors.Join(os.MkdirAll(work, 0o700), b.seed(upper)); err != nil {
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

// seed writes the files that every unit needs. Modes are set apart from
// creation, because the caller's umask has no say in them.
func (b *task) seed(dir string) error {
	var err error
	made := map[string]bool{}
	var mkdir func(name string)
	mkdir = func(name string) {
		if made[name] {
			return
		}
		if made[name] = true; name != "/" {
			mkdir(path.Dir(name))
		}
		err = errors.Join(err, os.Mkdir(dir+name, 0o755), os.Chmod(dir+name, 0o755))
	}
	mkdir(enforce.Backstage)
	files := b.settings()
	maps.Copy(files, b.host.Files)
	for name, content := range files {
		mkdir(path.Dir(name))
		err = errors.Join(err, os.WriteFile(dir+name, content, 0o644), os.Chmod(dir+name, 0o644))
	}
	links := map[string]string{}
	maps.Copy(links, b.Links)
	maps.Copy(links, b.host.Links)
	for name, target := range links {
		mkdir(path.Dir(name))
		err = errors.Join(err, os.Symlink(target, dir+name))
	}
	for _, name := range b.parentsInHome() {
		mkdir(name)
		err = errors.Join(err, os.Chown(dir+name, b.user.UID, b.user.GID))
	}
	if err != nil {
		return fmt.Errorf("make the unit's root: %w", err)
	}
	return nil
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
		"/etc/hostname":      []byte(hostname + "\n"),
		"/etc/hosts":         []byte("127.0.0.1 localhost " + hostname + "\n::1 localhost\n"),
		"/etc/nsswitch.conf": []byte("hosts: files dns\n"),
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

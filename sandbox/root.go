package sandbox

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/loopback"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/guard"
	"agent-supervisor/sandbox/internal/keeper"
	"agent-supervisor/sandbox/internal/rootfs"
)

// makeLayer makes a throw-away layer over the image, in dir.
func (b *blueprint) makeLayer(dir string) (*keeper.Layers, error) {
	layers := &keeper.Layers{Lower: b.Rootfs, Upper: filepath.Join(dir, "upper"), Work: filepath.Join(dir, "work")}
	if err := os.MkdirAll(layers.Work, 0o700); err != nil {
		return nil, err
	}
	if err := state.CheckOverlay(dir); err != nil {
		return nil, err
	}
	seed := b.seed(b.Links)
	// These cover whatever links the image has in their places.
	seed.Dirs = append(seed.Dirs, b.ownDirs...)
	return layers, seed.Write(layers.Upper)
}

// seed lists what every unit's root needs.
func (b *blueprint) seed(links map[string]string) rootfs.Seed {
	s := rootfs.Seed{Dirs: []string{guard.PrivateDir}, Files: b.settings(), Links: map[string]string{}}
	for _, name := range slices.Sorted(maps.Keys(links)) {
		s.Link(name, links[name])
	}
	return s
}

// hostSeed is the seed of the host image.
func (b *blueprint) hostSeed() rootfs.Seed {
	_, links := hostimage.Layout()
	links["/etc/mtab"], links["/var/run"] = "../proc/self/mounts", "../run"
	// Links cost less than a mount each, and sockets and locks seldom share a name.
	for _, dir := range append([]string{"/run/lock"}, b.etc.ServiceDirs...) {
		if !slices.ContainsFunc(b.Layout.Binds(), func(bind mounts.Bind) bool { return safefs.Within(dir, strings.TrimPrefix(bind.Target, "/var")) }) {
			links[dir] = "/var/tmp"
		}
	}
	if slices.ContainsFunc(b.Layout.Binds(), func(bind mounts.Bind) bool { return safefs.Within("/var/run", bind.Target) }) {
		// A writable mount must lie at its very target, with no link on the way.
		delete(links, "/var/run")
	}
	s := b.seed(links)
	// Nothing can be added to /etc later, since it is read-only.
	for name, text := range b.Links {
		if safefs.Within("/etc", name) {
			s.Link(name, text)
		}
	}
	for _, bind := range b.Layout.Binds() {
		if !safefs.Within("/etc", bind.Target) {
			continue
		}
		if info, err := os.Stat(bind.Source); err == nil && info.IsDir() {
			s.Dirs = append(s.Dirs, bind.Target)
		} else {
			s.Files[bind.Target] = nil
		}
	}
	return s
}

func (b *blueprint) settings() map[string][]byte {
	u := b.account()
	files := map[string][]byte{
		"/etc/passwd":        b.accounts("etc/passwd", u.UID, fmt.Sprintf("%s:x:%d:%d::%s:/bin/sh\n", u.Name, u.UID, u.GID, policy.UnitHome)),
		"/etc/group":         b.accounts("etc/group", u.GID, fmt.Sprintf("%s:x:%d:\n", u.Name, u.GID)),
		"/etc/hostname":      []byte(loopback.Hostname + "\n"),
		"/etc/hosts":         []byte("127.0.0.1 localhost " + loopback.Hostname + "\n::1 localhost\n"),
		"/etc/nsswitch.conf": []byte("hosts: files dns\n"),
		"/etc/resolv.conf":   []byte("nameserver " + loopback.Resolver + "\n"),
	}
	for _, name := range slices.Sorted(maps.Keys(b.Hosts)) {
		files["/etc/hosts"] = fmt.Appendln(files["/etc/hosts"], b.Hosts[name], name)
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
func (b *blueprint) accounts(name string, id int, own string) []byte {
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
		if fields := strings.Split(line, ":"); len(fields) > 2 && fields[2] != strconv.Itoa(id) && fields[0] != b.account().Name {
			lines = append(lines, line...)
		}
	}
	return lines
}

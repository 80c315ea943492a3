package keeper

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/opencontainers/runtime-spec/specs-go"

	"agent-supervisor/sandbox/internal/rootfs"
)

func (t *task) channelPath() string { return filepath.Join(t.dir, "channel") }

// complete adds to a container's spec all that depends on which task it is, and makes the root.
func (t *task) complete(c *Container) (encoded []byte, root []mount.Mount, err error) {
	var spec specs.Spec
	if err := json.Unmarshal(c.Spec, &spec); err != nil {
		return nil, nil, err
	}
	overlay := []string{"nosuid", "nodev"}
	if c.Rootless {
		overlay = append(overlay, "userxattr")
	}
	// Links keep commas and colons out of the options.
	link := func(name, dir string) string {
		if err == nil {
			err = os.Symlink(dir, filepath.Join(t.dir, name))
		}
		return filepath.Join(t.dir, name)
	}
	if c.Host != nil {
		spec.Root = &specs.Root{Path: filepath.Join(t.dir, "root"), Readonly: true}
		err = c.Host.Seed.Write(spec.Root.Path)
		// The unit's own files in /etc lie over the copy of the host's.
		overlay = append(overlay, "ro", "lowerdir="+spec.Root.Path+"/etc:"+link("etc", c.Host.Settings))
		spec.Mounts = slices.Insert(spec.Mounts, 0, specs.Mount{Type: "overlay", Source: "overlay", Destination: "/etc", Options: overlay})
	} else {
		spec.Root = &specs.Root{Path: "rootfs"}
		overlay = append(overlay, "lowerdir="+link("lower", c.Image.Lower), "upperdir="+link("upper", c.Image.Upper), "workdir="+link("work", c.Image.Work))
		root = []mount.Mount{{Type: "overlay", Source: "overlay", Options: overlay}}
	}
	if err != nil {
		return nil, nil, err
	}
	if spec.Linux.Resources != nil {
		spec.Linux.CgroupsPath = cgroup(t.id)
	}
	spec.Mounts = append(spec.Mounts, rootfs.ChannelMount(t.channelPath()))
	encoded, err = json.Marshal(spec)
	return encoded, root, err
}

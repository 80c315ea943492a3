package stage

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/moby/sys/mountinfo"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// layer is one overlay: a directory of the host, and two of the stage by name.
type layer struct{ lower, upper, work string }

func (s *Stage) workspaceLayer() layer { return layer{s.workspace(), "upper", "work"} }

func (s *Stage) gitLayer() layer { return layer{string(s.record.OuterGit), "git-upper", "git-work"} }

// Overlays returns the mount options of a unit's overlays by the host directory
// that each covers. It creates nothing; Create makes what the options name.
func (d Dir) Overlays(p *policy.Policy) (map[string][]string, error) {
	user, err := caller.Current()
	if err != nil {
		return nil, err
	}
	s := &Stage{unit: d.unit(), record: record{Workspace: safefs.Name(p.Workspace), OuterGit: outerGit(p.Workspace, user.Home), Trusted: user.Root}}
	overlays := map[string][]string{}
	for _, l := range s.layers() {
		overlays[l.lower] = s.options(l)
	}
	return overlays, nil
}

func (s *Stage) layers() []layer {
	if s.record.OuterGit == "" {
		return []layer{s.workspaceLayer()}
	}
	return []layer{s.workspaceLayer(), s.gitLayer()}
}

// options leaves nothing that shapes the upper layer to the kernel's defaults.
// Without "volatile", each unmount would flush the whole file system.
func (s *Stage) options(l layer) []string {
	escape := strings.NewReplacer(`\`, `\\`, ",", `\,`, ":", `\:`).Replace
	marks := "userxattr" // with which the kernel cannot rename a lower directory
	if s.record.Trusted {
		marks = "redirect_dir=on"
	}
	return []string{
		"lowerdir=" + escape(l.lower), "upperdir=" + escape(s.path(l.upper)), "workdir=" + escape(s.path(l.work)),
		"index=off", "metacopy=off", "volatile", marks,
	}
}

func (s *Stage) makeLayer(l layer) error {
	if len(strings.Join(s.options(l), ",")) >= os.Getpagesize() {
		return errors.New("the paths of the workspace and the state directory are too long for an overlay; shorten one")
	}
	if err := state.CheckOverlay(s.path()); err != nil {
		return err
	}
	below, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.Mountpoint == l.lower || !safefs.Within(l.lower, m.Mountpoint), false
	})
	if err != nil {
		return err
	}
	if len(below) > 0 {
		return fmt.Errorf("cannot stage %s: a file system is mounted at %s, and an overlay would not show it; unmount it, or run without --staged",
			l.lower, below[0].Mountpoint)
	}
	info, err := os.Stat(l.lower)
	if err != nil {
		return err
	}
	// The overlay's root takes its mode from the upper layer.
	if err := os.Mkdir(s.path(l.upper), 0o700); err != nil {
		return err
	}
	return errors.Join(os.Chmod(s.path(l.upper), info.Mode().Perm()), os.Mkdir(s.path(l.work), 0o700))
}

package policy

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
	"github.com/compose-spec/compose-go/v2/types"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy/internal/compose"
)

func checkTarget(target string) error {
	if !path.IsAbs(target) || path.Clean(target) == "/" {
		return fmt.Errorf("the target %q must be an absolute path, and not /", target)
	}
	return nil
}

func (c *composer) setVolumes(s *Service, from compose.Service) error {
	volumes := slices.Clone(from.Volumes)
	for _, entry := range from.Tmpfs {
		target, _, _ := strings.Cut(entry, ":")
		volumes = append(volumes, types.ServiceVolumeConfig{Type: types.VolumeTypeTmpfs, Target: target})
	}
	for _, v := range volumes {
		if err := checkTarget(v.Target); err != nil {
			return keyError("volumes", err)
		}
		v.Target = path.Clean(v.Target)
		switch v.Type {
		case types.VolumeTypeBind:
			c.addBind(s, v)
		case types.VolumeTypeTmpfs:
			// The service has these already, and the volume would be on a disk.
			if !safefs.Within("/dev", v.Target) && v.Target != "/tmp" {
				s.Volumes = append(s.Volumes, Volume{Target: v.Target})
			}
		case types.VolumeTypeVolume:
			if err := c.addVolume(s, v); err != nil {
				return keyError("volumes", err)
			}
		default:
			c.refuse(s.Name, "the mount of type %q at %s", v.Type, v.Target)
		}
	}
	return nil
}

func (c *composer) addVolume(s *Service, v types.ServiceVolumeConfig) error {
	definition, err := c.project.Resource("volumes", v.Source)
	if err != nil {
		return err
	}
	if definition.Foreign() {
		c.refuse(s.Name, "what Docker's volume %s holds (it starts empty)", v.Source)
	}
	name := v.Source
	if v.Volume != nil && v.Volume.Subpath != "" {
		c.refuse(s.Name, "the subpath of %s (it is a volume of its own)", v.Source)
		name = volumeFor(name + "/" + v.Volume.Subpath)
	}
	s.Volumes = append(s.Volumes, Volume{Name: name, Target: v.Target})
	return nil
}

// volumeFor is a short name that no volume of a Compose file has.
func volumeFor(path string) string { return fmt.Sprintf("/%.8x", sha256.Sum256([]byte(path))) }

// addBind never lets a service write to the host: it gets a read-only view, or a volume in the directory's place.
func (c *composer) addBind(s *Service, v types.ServiceVolumeConfig) {
	source, err := c.admit(v.Source)
	if err != nil {
		c.refuse(s.Name, "%s (%v)", c.short(v.Source), err)
		return
	}
	info, err := os.Stat(source)
	if err == nil && !info.IsDir() {
		c.addView(s, v.Source, v.Target)
		return
	}
	// One that does not exist, Docker makes. One that cannot be read belongs to the user that a server ran as.
	entries, unreadable := os.ReadDir(source)
	var names []string
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), ".git") && entry.Name() != ".keep" {
			names = append(names, entry.Name())
		}
	}
	switch {
	case safefs.Gone(unreadable) && (v.ReadOnly || isFileName(v.Target)):
		c.refuse(s.Name, "%s (it does not exist)", c.short(v.Source))
	case unreadable == nil && (v.ReadOnly || len(names) > 0 && !c.isData(*s, source, v.Target, names)):
		c.addView(s, v.Source, v.Target)
	default:
		if len(names) > 0 || unreadable != nil && !safefs.Gone(unreadable) {
			c.refuse(s.Name, "the data in %s (it starts empty; :ro would show it)", c.short(v.Source))
		}
		rel, _ := safefs.Rel(c.Workspace, source)
		s.Volumes = append(s.Volumes, Volume{Name: volumeFor(rel), Target: v.Target})
	}
}

// isFileName takes neither a version nor conf.d for an extension.
func isFileName(target string) bool {
	extension := strings.TrimPrefix(path.Ext(strings.TrimPrefix(path.Base(target), ".")), ".")
	return len(extension) > 1 && madeOf(extension, letters)
}

// Where images keep their data, and where they look for settings and seed scripts.
const (
	dataTargets  = "/{var/lib/*,var/lib/*/data,var/lib/postgresql/**,var/log/**,var/opt/*,var/opt/*/data,bitnami/*,bitnami/*/data,data/db,data/configdb}"
	inputTargets = "/{etc,*-entrypoint*,usr/local/etc}{,/**}"
)

// isData says whether a directory that has these names in it is one that the service writes, and not one that it reads.
func (c *composer) isData(s Service, source, target string, names []string) bool {
	switch {
	case source == c.Workspace || source == c.dir || doublestar.MatchUnvalidated(inputTargets, target):
		return false
	case doublestar.MatchUnvalidated(dataTargets, target) || s.Env["PGDATA"] != "" && safefs.Within(target, s.Env["PGDATA"]):
		return true
	}
	command := " " + strings.Join(slices.Concat(s.Entrypoint, s.Command), " ")
	command = strings.NewReplacer("=", " ", "<", " ", "@", " ", `"`, " ", "'", " ").Replace(command)
	if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(command, " "+target+"/"+name) }) {
		return false
	}
	base := path.Base(target)
	if strings.HasSuffix(base, "data") || base == "storage" || base == "logs" {
		return true
	}
	return ignore.New(os.DirFS("/"), gitdir.User{Home: c.caller.Home, LookupEnv: c.caller.lookupEnv}).Dir(source).Ignored
}

func (c *composer) addView(s *Service, named, target string) {
	source, err := c.admit(named)
	if err != nil {
		c.refuse(s.Name, "%s (%v)", c.short(named), err)
		return
	}
	switch info, err := os.Stat(source); {
	case safefs.Gone(err):
		c.refuse(s.Name, "%s (it does not exist)", c.short(named))
	case err != nil:
		c.refuse(s.Name, "%s (%v)", c.short(named), safefs.Cause(err))
	case !info.IsDir() && !info.Mode().IsRegular():
		c.refuse(s.Name, "%s (%v)", c.short(named), isSpecial)
	default:
		s.Views = append(s.Views, Mount{Source: source, Target: target, Origin: s.Origin})
	}
}

// setFiles gives a service its configs and secrets.
func (c *composer) setFiles(s *Service, from compose.Service) error {
	for _, kind := range []struct {
		section, dir string
		files        []compose.FileUse
	}{{"configs", "/", from.Configs}, {"secrets", "/run/secrets", from.Secrets}} {
		for _, file := range kind.files {
			target := cmp.Or(file.Target, file.Source)
			if !path.IsAbs(target) {
				target = path.Join(kind.dir, target)
			}
			definition, err := c.project.Resource(kind.section, file.Source)
			if err := errors.Join(err, checkTarget(target)); err != nil {
				return keyError(kind.section, err)
			}
			switch target = path.Clean(target); {
			case definition.File != "":
				c.addView(s, definition.File, target)
			case definition.Set:
				s.Files = append(s.Files, ServiceFile{Target: target, Content: definition.Content})
			default:
				c.refuse(s.Name, "%s.%s (it has no file or value)", kind.section, file.Source)
			}
		}
	}
	return nil
}

// maxViews bounds a service's, once they have been split.
const maxViews = 256

// makeRoom is for a mount inside a view, as in ".:/app" with "/app/node_modules". Docker would make the mount point in the
// user's directory. Here the view is split into one for each entry, which leaves the directory itself to the service.
func (c *composer) makeRoom(s *Service, _ compose.Service) error {
	var targets []string
	for _, v := range s.Views {
		targets = append(targets, v.Target)
	}
	for _, v := range s.Volumes {
		targets = append(targets, v.Target)
	}
	for _, f := range s.Files {
		targets = append(targets, f.Target)
	}
	if len(targets) > maxViews {
		return keyError("volumes", fmt.Errorf("more than the limit of %d mounts", maxViews))
	}
	blocks := func(view Mount) bool {
		return slices.ContainsFunc(targets, func(target string) bool {
			rel, inside := safefs.Rel(view.Target, target)
			if !inside || target == view.Target {
				return false
			}
			isWritten := slices.ContainsFunc(s.Files, func(f ServiceFile) bool { return f.Target == target })
			way := safefs.Trace(safefs.Join(view.Source, rel))
			return isWritten || way.Err != nil || len(way.Links) > 0 || c.hides(way.Path)
		})
	}
	for i := slices.IndexFunc(s.Views, blocks); i >= 0; i = slices.IndexFunc(s.Views, blocks) {
		view := s.Views[i]
		s.Views = slices.Delete(s.Views, i, i+1)
		entries, err := os.ReadDir(view.Source)
		if err != nil {
			return keyError("volumes", fmt.Errorf("another mount lies inside %s: %w", view.Target, err))
		}
		for _, entry := range entries {
			source, target := path.Join(view.Source, entry.Name()), path.Join(view.Target, entry.Name())
			if !slices.Contains(targets, target) && !c.hides(source) {
				c.addView(s, source, target)
			}
		}
		if len(s.Views) > maxViews {
			return keyError("volumes", fmt.Errorf("%s has too many entries to make room for a mount inside it; create that mount's directory or file there", view.Source))
		}
	}
	return nil
}

package view

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

const (
	// maxIgnored bounds the files that are looked at in the guarded directories of one work tree.
	maxIgnored = 100_000
	maxSetting = 1 << 20
)

// ignores holds the files that were last written for the unit, by their paths there.
type ignores map[string]string

// ignore has git in the unit ignore the guarded files that it does not track, where it would otherwise add
// a hidden one or try to remove one. It goes by the unit's own settings, which other programs do not read.
func (s *Set) ignore(forced bool) {
	if s.Show == nil {
		return
	}
	files, dir := ignores{}, path.Dir(gitdir.UnitViews)
	var includes []gitdir.Setting
	for i, gitDir := range slices.Sorted(maps.Keys(s.trees)) {
		t := s.trees[gitDir]
		rules := t.untracked(forced)
		if rules == "" {
			continue
		}
		list, config := fmt.Sprintf("%s/%d.ignore", dir, i), fmt.Sprintf("%s/%d.config", dir, i)
		files[list] = t.outside(forced) + t.usersIgnores() + "\n" + rules
		files[config] = string(gitdir.FormatConfig([]gitdir.Setting{{Key: "core.excludesfile", Value: list}}))
		includes = append(includes, gitdir.Setting{Key: "includeif.gitdir:" + ignore.Literal(s.InUnit(gitDir)[1:]) + ".path", Value: config})
	}
	if len(includes) > 0 || s.ignores != nil {
		files[gitdir.UnitViews] = string(gitdir.FormatConfig(includes))
	}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if content, known := s.ignores[name]; !known || content != files[name] {
			_ = s.write(name, files[name]) // Git then sees the files, and is refused.
		}
	}
	if len(files) > 0 {
		s.ignores = files
	}
}

// untracked returns the rules for a work tree.
func (t *tree) untracked(forced bool) string {
	if t.host == nil {
		return ""
	}
	var rules strings.Builder
	add := func(name string) {
		own, private := t.private[name]
		if private && len(own.Versions) == 0 || !private && len(t.host.Find(name)) == 0 {
			rules.WriteString(ignore.Literal(name) + "\n")
		}
	}
	for _, name := range t.privateNames() {
		if t.kept[t.root+"/"+name] {
			add(name) // Git was told that it had removed it.
		}
	}
	for _, top := range t.tops {
		name, inside := safefs.Rel(t.root, top)
		if !inside || name == "" || slices.Contains(strings.Split(name, "/"), ".git") {
			continue
		}
		switch kind, guarded := t.guard(name, nil); {
		case t.Plan().Unprotects(top) && !guarded:
		case !forced && kind < mounts.Hide:
		case !t.host.HasBelow(name):
			add(name)
		case kind < mounts.Hide:
			count := 0
			_, _ = safefs.Walk(t.Now(top), func(_ int, dir string, entry safefs.Entry) bool { // What cannot be listed cannot be removed.
				rel, _ := safefs.Rel(t.Now(t.root), safefs.Join(dir, entry.Name))
				count++
				if entry.Type == unix.DT_DIR && t.host.HasBelow(rel) {
					return count < maxIgnored
				}
				add(rel)
				return false
			})
		}
	}
	if t.outside(forced) != "" {
		rules.WriteString("\n")
	}
	return rules.String()
}

// outside returns the rules for the rest of a repository of which the workspace is a part.
func (t *tree) outside(forced bool) string {
	rel, inside := safefs.Rel(t.root, t.Workspace)
	if !inside || rel == "" || !forced {
		return ""
	}
	rules, dir := "/*\n", ""
	for name := range strings.SplitSeq(rel, "/") {
		dir = path.Join(dir, name)
		rules += "!" + ignore.Literal(dir) + "\n"
		if dir != rel {
			rules += ignore.Literal(dir) + "/*\n"
		}
	}
	return rules
}

// usersIgnores is the global ignore file that ours stands in for.
func (t *tree) usersIgnores() string {
	config := slices.Concat(t.unitsConfig(gitdir.UnitSettings, 0), t.unitsConfig(policy.UnitHome+"/.gitconfig", 0))
	file := config.In(gitdir.Repo{Dir: t.InUnit(t.Dir), Common: t.InUnit(t.Common)}, nil).Get("core.excludesfile")
	return t.unitsFile(gitdir.User{Home: policy.UnitHome}.Expand(cmp.Or(file, "~/.config/git/ignore")))
}

// unitsConfig reads a file of settings in the unit, with those that the supervisor has it include.
func (s *Set) unitsConfig(name string, depth int) (config gitdir.Config) {
	const maxDepth = 2
	settings, _ := gitdir.ParseConfig(s.unitsFile(name)) // Git stops where we do.
	for _, setting := range settings[:min(len(settings), 1000>>(4*depth))] {
		line := gitdir.Line{Setting: setting}
		if setting.IsInclude() && setting.Value != gitdir.UnitViews && depth < maxDepth {
			line.Included = s.unitsConfig(setting.Value, depth+1)
		}
		config = append(config, line)
	}
	return config
}

// unitsFile is empty for a file that the unit could not read itself.
func (s *Set) unitsFile(name string) string {
	name = path.Clean("/" + name)
	at := s.Plan().At(name)
	host, _ := at.Host()
	if _, hidden := at.Hidden(host); hidden {
		return ""
	}
	content, _, _ := safefs.ReadAt(s.Root, "."+name, maxSetting)
	return string(content)
}

// write replaces a file in the unit's own home.
func (s *Set) write(name, content string) error {
	if host, _ := s.Plan().At(name).Host(); host != "" {
		return errors.New("the workload has mounted something there")
	}
	parent, err := safefs.Open(s.Root, "."+path.Dir(path.Dir(name)), unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(parent)
	own := path.Base(path.Dir(name))
	_ = unix.Mkdirat(parent, own, 0o700) // It may be there.
	dir, err := safefs.Open(parent, own, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	at := fileop.Entry{Dir: dir, Name: path.Base(name)}
	return fileop.Keeper(fileop.KeepNothing).Put(fileop.Change{Entry: at}, fileop.Content{Data: []byte(content), Mode: os.FileMode(0o444)})
}

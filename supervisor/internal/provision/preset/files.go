package preset

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/supervisor/internal/provision/kit"
)

const (
	// maxCopySize bounds what is copied for one entry at every start.
	maxCopySize = 256 << 20
	// entryCost makes many small files, and circles of links, reach the bound too.
	entryCost = 8 << 10
	// maxCopyDepth ends a circle of links sooner.
	maxCopyDepth = 32
)

// file is one entry that is written for the unit: a directory, a link, a copy of source, or else content.
type file struct {
	mode    fs.FileMode
	link    string
	source  string
	content []byte
}

// directories names those that are made for the unit.
func (p *planner) directories() []string { return append([]string{"."}, p.agent.Others...) }

// inUnit gives the unit's name for a path that lies, on the host or in the unit, in one of the directories.
func (p *planner) inUnit(path string) (string, bool) {
	for _, name := range p.directories() {
		host, unit := p.place(name)
		for _, dir := range []string{host, unit} {
			if rel, ok := safefs.Rel(dir, path); ok {
				return filepath.Join(unit, rel), true
			}
		}
	}
	return "", false
}

// scratch is where a path of the unit is written on the host.
func (p *planner) scratch(unit string) string {
	return p.site.Unit.Path(state.ScratchDir, "files", unit)
}

// addFiles plans a copy of the user's instructions, hooks, skills and plugins.
func (p *planner) addFiles() error {
	for name, content := range p.agent.Files {
		_, unit := p.place(name)
		p.files[unit] = file{content: []byte(content), mode: 0o600}
	}
	if p.imported != nil {
		return nil
	}
	for _, pattern := range slices.AppendSeq(slices.Clone(p.agent.Copied), maps.Keys(p.agent.Moved)) {
		for _, name := range p.matches(pattern) {
			host, unit := p.place(name)
			if to, ok := p.agent.Moved[pattern]; ok {
				_, unit = p.place(to)
			}
			s := copier{planner: p, found: map[string]file{}, limit: min(maxCopySize, p.room)}
			if err := s.follow(host, unit, 0); err != nil {
				p.notef("the unit does not get %s: %v; to show it there as it is, %s", p.short(host), err, p.remedy(host, unit))
				continue
			}
			maps.Copy(p.files, s.found)
			p.room -= s.size
			if filepath.Ext(host) == ".md" {
				p.addImports(host)
			}
		}
	}
	return nil
}

// matches lists the user's files that a name of the agent's stands for. Only its last part may be a pattern.
func (p *planner) matches(pattern string) []string {
	dir, last := filepath.Split(pattern)
	host, _ := p.place(dir)
	paths, _ := filepath.Glob(filepath.Join(glob.Literal(host), last)) // The patterns are constant.
	var names []string
	for _, path := range paths {
		if _, err := os.Stat(path); err == nil {
			names = append(names, dir+filepath.Base(path))
		}
	}
	return names
}

// addImports shows the Markdown files that the user's instructions take in with "@".
func (p *planner) addImports(instructions string) {
	if _, trusted := p.site.Resolve(instructions); !trusted {
		return
	}
	content, _ := readFile(instructions) // Create reports a file that cannot be read.
	for _, match := range regexp.MustCompile(`(?m)(?:^|\s)@(\S+\.md)\b`).FindAllSubmatch(content, -1) {
		host, unit := p.place(string(match[1]))
		if source, trusted := p.site.Resolve(host); trusted && filepath.Ext(source) == ".md" && isRegular(source) {
			p.show(source, unit)
		}
	}
}

// show gives the unit one file of the host's.
func (p *planner) show(source, target string) {
	if unit, ok := p.inUnit(target); ok {
		p.files[unit] = file{source: source}
	} else if !kit.Covered(p.Mounts, target) && !kit.Covered(p.site.Policy.Mounts, target) {
		p.mount(source, target, false)
	}
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// copier lists one of the user's files or directories.
type copier struct {
	*planner
	found       map[string]file
	size, limit int64
}

// follow takes what a path leads to. A unit may have written to the workspace, so what lies there is only linked to.
func (s *copier) follow(host, unit string, depth int) error {
	source, trusted := s.site.Resolve(host)
	if !trusted {
		target, err := filepath.EvalSymlinks(host)
		s.found[unit] = file{link: target}
		s.noteUnprotected(target)
		return err
	}
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	return s.add(source, unit, info, depth)
}

func (s *copier) add(host, unit string, info fs.FileInfo, depth int) error {
	s.size += max(info.Size(), entryCost)
	if s.size > s.limit || depth > maxCopyDepth {
		return fmt.Errorf("it is too large to copy at each start (the limit is %d MiB)", s.limit>>20)
	}
	switch {
	case info.IsDir():
		return s.addDir(host, unit, depth)
	case info.Mode().IsRegular():
		s.found[unit] = file{source: host}
	case info.Mode().Type() == fs.ModeSymlink:
		// Installers link to skills and to Markdown. Any other link stays one, so that a downloaded skill fetches no secret.
		if target, err := filepath.EvalSymlinks(host); err == nil && (isRegular(target+"/SKILL.md") || filepath.Ext(target) == ".md") {
			return s.follow(host, unit, depth)
		}
		target, err := os.Readlink(host)
		s.found[unit] = file{link: target}
		return err
	}
	return nil
}

func (s *copier) addDir(host, unit string, depth int) error {
	entries, err := os.ReadDir(host)
	if err != nil {
		return err
	}
	s.found[unit] = file{mode: fs.ModeDir}
	for _, entry := range entries {
		path := filepath.Join(host, entry.Name())
		if entry.Name() == ".git" { // Its remote may hold a token.
			continue
		}
		if entry.Name() == ".env" || entry.Name() == ".npmrc" {
			if target := filepath.Join(unit, entry.Name()); entry.Name() == ".env" && !kit.Covered(s.site.Policy.Mounts, target) {
				s.notef("the unit does not get %s, which may hold credentials; to pass it, %s", s.short(path), s.remedy(path, target))
			}
			continue
		}
		info, err := entry.Info()
		if err == nil {
			err = s.add(path, filepath.Join(unit, entry.Name()), info, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// mountFiles shows each directory in the unit's home, and also where the host has it, since settings and plugins name it so.
func (p *planner) mountFiles() {
	p.mount(p.scratch(agents.BinDir), agents.BinDir, false)
	p.files[agents.BinDir] = file{mode: fs.ModeDir}
	for _, name := range p.directories() {
		host, unit := p.place(name)
		if name != "." && !slices.ContainsFunc(slices.Collect(maps.Keys(p.files)), func(path string) bool { return safefs.Within(unit, path) }) {
			continue
		}
		p.files[unit] = file{mode: fs.ModeDir}
		p.mount(p.scratch(unit), unit, !filepath.IsAbs(name) || strings.Contains(p.agent.Launch, unit))
		if host != unit && !safefs.Within(p.site.Policy.Workspace, host) && !safefs.Within(host, p.site.Policy.Workspace) && !kit.Covered(p.site.Policy.Mounts, host) {
			p.mount(p.scratch(unit), host, true)
		}
	}
	for unit := range p.files {
		if _, inside := p.inUnit(unit); !inside && !safefs.Within(agents.BinDir, unit) {
			p.mount(p.scratch(unit), unit, false)
		}
	}
}

func (p *planner) writeFiles(ctx context.Context) error {
	if err := os.MkdirAll(p.scratch("/"), 0o700); err != nil {
		return err
	}
	// Some entries are links, and nothing may be written through those.
	root, err := os.OpenRoot(p.scratch("/"))
	if err != nil {
		return err
	}
	defer root.Close()
	for _, unit := range slices.Sorted(maps.Keys(p.files)) {
		if p.belowLink(unit) {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := p.files[unit].write(root, unit[1:]); err != nil {
			return err
		}
	}
	return nil
}

func (p *planner) belowLink(unit string) bool {
	dir := filepath.Dir(unit)
	return dir != "/" && (p.files[dir].link != "" || p.belowLink(dir))
}

func (f file) write(root *os.Root, name string) error {
	if f.mode.IsDir() {
		return root.MkdirAll(name, 0o700)
	}
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	switch {
	case f.link != "":
		return root.Symlink(f.link, name)
	case f.source == "":
		return root.WriteFile(name, f.content, f.mode)
	}
	return copyTo(root, name, os.Open, f.source)
}

func copyTo(root *os.Root, name string, open func(string) (*os.File, error), from string) error {
	source, err := open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return err
	}
	copied, err := root.OpenFile(name, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, info.Mode().Perm()|0o600)
	if err != nil {
		return err
	}
	if _, err := io.Copy(copied, source); err != nil {
		return errors.Join(err, copied.Close())
	}
	if err := copied.Close(); err != nil {
		return err
	}
	// Agents sort their sessions by this.
	return root.Chtimes(name, info.ModTime(), info.ModTime())
}

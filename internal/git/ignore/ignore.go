// Package ignore says which files git would ignore, and which are derived in any project, without running git.
// It does not read the index, so it does not know that a file is tracked in spite of a rule.
package ignore

import (
	"cmp"
	"io/fs"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

const (
	// maxFile bounds a file of rules.
	maxFile = 1 << 20
	// maxKnown bounds the directories and rules that are remembered, together.
	maxKnown = 1 << 15
)

// Matcher answers for any path of the host. It is not safe for concurrent use.
type Matcher struct {
	// Roots are where projects begin that are in no repository. Set them before the first question.
	Roots []string

	files fs.FS
	user  gitdir.User
	// config is the user's, read when first needed.
	config gitdir.Config
	known  map[string]*directory
	weight int
	last   *directory
}

// Dir is what is known of a directory.
type Dir struct {
	// WorkTree is the top of the nearest work tree, or "".
	WorkTree string
	// Repo is that work tree's. Links in its paths are not resolved.
	Repo gitdir.Repo
	// Ignored says that all in the directory is ignored.
	Ignored bool
}

type directory struct {
	Dir
	path  string
	rules *ruleFile
	// inProject says that a work tree or a root holds the directory.
	inProject bool
	// derived says that it lies in a directory of the built-in list, where even a repository is derived.
	derived bool
}

// New reads a project's rules from files, which is rooted at "/", and the user's from the disk.
func New(files fs.FS, user gitdir.User) *Matcher {
	if user.LookupEnv == nil {
		user.LookupEnv = func(string) (string, bool) { return "", false }
	}
	return &Matcher{files: files, user: user, known: map[string]*directory{}}
}

// Ignored says whether the file at a clean, absolute path is ignored. It need not exist.
func (m *Matcher) Ignored(path string) bool {
	dir, name := split(path)
	d := m.directory(dir)
	return d.Ignored || d.rules.excludes(path, name, false)
}

// Dir describes the directory at a clean, absolute path. It need not exist.
func (m *Matcher) Dir(path string) Dir { return m.directory(strings.TrimSuffix(path, "/")).Dir }

// split gives "" for the directory "/".
func split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

func (m *Matcher) directory(path string) *directory {
	if m.last != nil && m.last.path == path {
		return m.last
	}
	d := m.known[path]
	if d == nil {
		d = m.enter(path)
		if m.weight > maxKnown {
			m.forget(path)
		}
		m.known[path] = d
		m.weight++
	}
	m.last = d
	return d
}

// forget drops all but the way to a path.
func (m *Matcher) forget(path string) {
	for dir := range m.known {
		if !strings.HasPrefix(path, dir+"/") {
			delete(m.known, dir)
		}
	}
	m.weight = 0
}

func (m *Matcher) enter(path string) *directory {
	d := &directory{}
	if path != "" {
		parent, name := split(path)
		*d = *m.directory(parent)
		d.Ignored = d.Ignored || d.rules.excludes(path, name, true)
		d.derived = d.derived || d.Ignored && d.inProject && builtIn.excludes(path, name, true)
	}
	d.path = path
	isRoot := slices.Contains(m.Roots, cmp.Or(path, "/"))
	repo, isTop := m.repository(path)
	switch {
	case isTop && (isRoot || !d.derived):
		m.begin(d, Dir{WorkTree: cmp.Or(path, "/"), Repo: repo})
	case isRoot && !d.inProject:
		m.begin(d, Dir{Ignored: inCache(path)})
	}
	if !d.Ignored {
		d.rules = m.add(d.rules, path, m.read(path+"/.gitignore", fs.Lstat))
	}
	return d
}

// begin makes a directory the top of a project, where no rule from above applies.
func (m *Matcher) begin(d *directory, top Dir) {
	if m.config == nil {
		m.config = m.user.Config()
	}
	var local gitdir.Settings
	var exclude string
	if top.WorkTree != "" {
		local, _ = gitdir.ParseConfig(m.read(top.Repo.Common+"/config", fs.Stat)) // git cannot use a broken one either
		exclude = m.read(top.Repo.Common+"/info/exclude", fs.Stat)
	}
	file := cmp.Or(local.Get("core.excludesfile"), m.config.In(top.Repo, local).Get("core.excludesfile"), m.user.XDG("ignore"))
	global, _ := safefs.ReadFile(gitdir.From(d.path, m.user.Expand(file)), maxFile) // most users have none
	d.Dir, d.inProject, d.derived = top, true, top.Ignored
	d.rules = m.add(m.add(builtIn, d.path, string(global)), d.path, exclude)
}

func (m *Matcher) add(weaker *ruleFile, dir, content string) *ruleFile {
	rules := parse(content)
	if len(rules) == 0 {
		return weaker
	}
	m.weight += len(rules)
	return &ruleFile{dir: dir, rules: rules, weaker: weaker}
}

// repository follows dir/.git. It passes over a repository of dotfiles above the roots, which tends to ignore everything.
func (m *Matcher) repository(dir string) (gitdir.Repo, bool) {
	gitDir := dir + "/.git"
	info, err := fs.Stat(m.files, gitDir[1:])
	if err != nil {
		return gitdir.Repo{}, false
	}
	inRoot := slices.ContainsFunc(m.Roots, func(root string) bool { return safefs.Within(root, dir) })
	if dir == m.user.Home && len(m.Roots) > 0 && !inRoot {
		return gitdir.Repo{}, false
	}
	if !info.IsDir() {
		target, ok := strings.CutPrefix(m.read(gitDir, fs.Stat), "gitdir: ")
		if !ok {
			return gitdir.Repo{}, false
		}
		gitDir = follow(dir, target)
	}
	return gitdir.Repo{Dir: gitDir, Common: follow(gitDir, m.read(gitDir+"/commondir", fs.Stat))}, true
}

func follow(dir, pointer string) string {
	return path.Clean(gitdir.From(dir, strings.TrimRight(pointer, "\r\n")))
}

// read returns "" for all but a regular file of a sane size. Git follows no link to a .gitignore, so stat is a choice.
func (m *Matcher) read(path string, stat func(fs.FS, string) (fs.FileInfo, error)) string {
	if info, err := stat(m.files, path[1:]); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := m.files.Open(path[1:])
	if err != nil {
		return ""
	}
	defer file.Close()
	content, err := safefs.ReadAll(file, maxFile)
	if err != nil {
		return ""
	}
	return string(content)
}

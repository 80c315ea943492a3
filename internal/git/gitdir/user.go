package gitdir

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/bmatcuk/doublestar/v4"
)

const (
	// maxDepth is git's own limit on nested includes.
	maxDepth = 10
	// maxIncluded bounds files that include each other many times over.
	maxIncluded = 200
)

// UnitSettings is the file, in a unit, with the settings that the supervisor adds.
const UnitSettings = "/home/unit/.config/git/config"

// UnitViews is included last in a unit's settings. The supervisor writes it only if the unit needs it.
const UnitViews = "/home/unit/.config/git/guarded/config"

// User is someone whose git configuration is to be read.
type User struct {
	Home      string
	LookupEnv func(name string) (string, bool)
}

// Getenv returns one of the user's variables, or "".
func (u User) Getenv(name string) string {
	value, _ := u.LookupEnv(name)
	return value
}

// RemotesVariable lists the addresses of a user who is Confined.
const RemotesVariable = "SUPERVISOR_GIT_REMOTES"

// Confined says that the user does not own this machine, as in a pod. Git then reaches only these addresses, and no repository tells it how.
func (u User) Confined() (addresses []string, ok bool) {
	list, ok := u.LookupEnv(RemotesVariable)
	return strings.Fields(list), ok
}

// Expand resolves a leading "~/".
func (u User) Expand(path string) string {
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		return u.Home + "/" + rest
	}
	return path
}

// XDG returns the usual place of a file such as "config" or "ignore".
func (u User) XDG(name string) string {
	return cmp.Or(u.Getenv("XDG_CONFIG_HOME"), u.Home+"/.config") + "/git/" + name
}

// System returns the directory of the system's gitconfig and gitattributes. A
// git that is installed outside /usr keeps them under its own prefix.
func (u User) System() string {
	for _, dir := range filepath.SplitList(u.Getenv("PATH")) {
		if !filepath.IsAbs(dir) || !exists(dir+"/git") {
			continue
		}
		if etc := filepath.Dir(dir) + "/etc"; exists(etc + "/gitconfig") {
			return filepath.Clean(etc)
		}
		break
	}
	return "/etc"
}

// Files lists the system's and the user's configuration files, weakest first.
func (u User) Files() []string {
	var files []string
	if !IsTrue(u.Getenv("GIT_CONFIG_NOSYSTEM")) {
		files = append(files, cmp.Or(u.Getenv("GIT_CONFIG_SYSTEM"), u.System()+"/gitconfig"))
	}
	if global, ok := u.LookupEnv("GIT_CONFIG_GLOBAL"); ok {
		return append(files, global)
	}
	return append(files, u.XDG("config"), u.Home+"/.gitconfig")
}

// Line is a setting. If it is an include, Included holds that file's lines.
type Line struct {
	Setting
	Included Config
}

// Config is configuration as git reads it, weakest first.
type Config []Line

// Config reads what applies to all of the user's repositories.
func (u User) Config() Config {
	config := u.Read(u.Files()...)
	count, _ := strconv.Atoi(u.Getenv("GIT_CONFIG_COUNT")) // mostly unset
	for i := range min(count, maxIncluded) {
		key := u.Getenv("GIT_CONFIG_KEY_" + strconv.Itoa(i))
		if s := (Setting{key, u.Getenv("GIT_CONFIG_VALUE_" + strconv.Itoa(i))}); strings.Contains(key, ".") {
			section, sub, name := s.Parts()
			s.Key = strings.ToLower(section) + sub + "." + strings.ToLower(name)
			if parsed, _ := ParseConfig(string(FormatConfig([]Setting{s}))); slices.Equal(parsed, []Setting{s}) {
				config = append(config, Line{Setting: s})
			}
		}
	}
	return config
}

// Read reads files with all that they include. As for git, a missing file is empty.
func (u User) Read(files ...string) Config {
	var config Config
	budget := maxIncluded
	for _, file := range files {
		config = append(config, u.read(file, 0, &budget)...)
	}
	return config
}

func (u User) read(file string, depth int, budget *int) Config {
	if *budget--; depth > maxDepth || *budget < 0 {
		return nil
	}
	settings, _ := ReadConfig(file) // the host's git reports a broken file
	config := make(Config, len(settings))
	for i, s := range settings {
		config[i].Setting = s
		if s.IsInclude() {
			config[i].Key = u.anchor(s, file)
			config[i].Included = u.read(From(filepath.Dir(file), u.Expand(s.Value)), depth+1, budget)
		}
	}
	return config
}

// anchor spells an include's condition so that it means the same in another
// file, and under another home.
func (u User) anchor(include Setting, file string) string {
	kind, pattern, _ := strings.Cut(include.Key, ":")
	if !strings.HasPrefix(kind, "includeif.gitdir") {
		return include.Key
	}
	if rest, ok := strings.CutPrefix(pattern, "~/"); ok {
		pattern = resolved(u.Home) + "/" + rest
	} else if rest, ok := strings.CutPrefix(pattern, "./"); ok {
		pattern = filepath.Dir(resolved(file)) + "/" + rest
	}
	return kind + ":" + pattern
}

// Settings are the lines that are in effect, weakest first.
type Settings []Setting

// In flattens the configuration for a repository, whose own settings are local.
func (c Config) In(repo Repo, local Settings) Settings {
	var settings Settings
	for _, line := range c {
		if !line.IsInclude() {
			settings = append(settings, line.Setting)
		} else if _, sub, _ := line.Parts(); sub == "" || holds(sub[1:], repo, local) {
			settings = append(settings, line.Included.In(repo, local)...)
		}
	}
	return settings
}

// All flattens the configuration as if the condition of every include held.
func (c Config) All() (settings Settings) {
	for _, line := range c {
		settings = append(append(settings, line.Setting), line.Included.All()...)
	}
	return settings
}

// Effective returns the settings that the user and the repository each contribute.
func (u User) Effective(user Config, repo Repo) (users, local Settings) {
	if repo.Dir != "" {
		local = u.Read(repo.Common+"/config", repo.Dir+"/config.worktree").In(repo, nil)
	}
	return user.In(repo, local), local
}

func holds(condition string, repo Repo, local Settings) bool {
	kind, pattern, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(pattern, "/") {
		pattern += "**"
	}
	dir := repo.Dir
	switch kind {
	case "gitdir/i":
		pattern, dir = strings.ToLower(pattern), strings.ToLower(dir)
		fallthrough
	case "gitdir":
		if !filepath.IsAbs(pattern) {
			pattern = "/**/" + pattern
		}
		return dir != "" && doublestar.MatchUnvalidated(pattern, dir)
	case "onbranch":
		head, _ := ReadFile(dir + "/HEAD") // without one, no branch
		branch, ok := strings.CutPrefix(strings.TrimSpace(string(head)), "ref: refs/heads/")
		return ok && doublestar.MatchUnvalidated(pattern, branch)
	case "hasconfig":
		pattern, ok := strings.CutPrefix(pattern, "remote.*.url:")
		return ok && slices.ContainsFunc(local, func(s Setting) bool {
			return s.Name() == "remote.url" && doublestar.MatchUnvalidated(pattern, s.Value)
		})
	}
	return false
}

// Get returns a key's last value, or "".
func (list Settings) Get(key string) string {
	for _, s := range slices.Backward(list) {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

// Values returns all of a key's values. An empty one drops those before it.
func (list Settings) Values(key string) (values []string) {
	for _, s := range list {
		if s.Key == key && s.Value == "" {
			values = nil
		} else if s.Key == key {
			values = append(values, s.Value)
		}
	}
	return values
}

// Subsections lists, in order, the names under which a setting such as "remote.url" is made.
func (list Settings) Subsections(name string) (names []string) {
	for _, s := range list {
		if _, sub, _ := s.Parts(); s.Name() == name && sub != "" && !slices.Contains(names, sub[1:]) {
			names = append(names, sub[1:])
		}
	}
	return names
}

// IsTrue reads a boolean as git does.
func IsTrue(value string) bool {
	n, _ := strconv.Atoi(value)
	return n != 0 || slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(value))
}

func exists(path string) bool {
	_, err := filepath.EvalSymlinks(path)
	return err == nil
}

// resolved is the path without links, or the path itself if it leads nowhere.
func resolved(path string) string {
	target, _ := filepath.EvalSymlinks(path)
	return cmp.Or(target, path)
}

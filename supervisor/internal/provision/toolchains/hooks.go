package toolchains

import (
	"cmp"
	"fmt"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// checkingHooks are those that can refuse a commit or a push.
var checkingHooks = strings.Fields(`pre-commit prepare-commit-msg commit-msg pre-merge-commit pre-rebase pre-push pre-applypatch applypatch-msg`)

// standInDir is at the end of the unit's PATH, so a stand-in serves only where there is no such program.
const standInDir = "/opt/supervisor/lacking"

// standIn takes the place of a program that a hook needs. Hooks ask whether it is there, and many do nothing if not,
// so to git's children it answers that it is. A copy that the project has installed for itself does as well.
const standIn = `#!/bin/sh
own=node_modules/.bin/${0##*/}
if [ -x "$own" ]; then exec "$own" "$@"; fi
case "${GIT_EXEC_PATH:+git} $*" in "git -h" | "git --help" | "git --version" | "git version") exit 0 ;; esac
`

// guardHooks sees to it that a hook which would run on the host either runs in the unit, or fails there.
// A repository may be a stranger's or a unit's, so nothing of the host's is shown for its sake.
func (s *set) guardHooks() {
	root, repo := gitdir.Enclosing(s.site.Policy.Workspace, s.site.Caller.Home)
	if root == "" {
		return
	}
	user := gitdir.User{Home: s.site.Caller.Home, LookupEnv: s.site.Caller.LookupEnv}
	users, local := user.Effective(user.Config(), repo)
	own := local.Get("core.hookspath")
	dir := gitdir.From(root, user.Expand(cmp.Or(own, users.Get("core.hookspath"), repo.Common+"/hooks")))
	// The unit gets a directory of hooks that the user's own settings name.
	if own == "" && users.Get("core.hookspath") != "" {
		dir = safefs.Trace(dir).Path
	}
	has := func(path string) bool {
		return safefs.Within(root, path) || safefs.Within(repo.Common, path) || own == "" && filepath.Dir(path) == dir ||
			s.site.InWorkspace(path) || s.visible(path) || s.Links[path] != ""
	}
	for _, name := range checkingHooks {
		hook := filepath.Join(dir, name)
		if !isProgram(hook) {
			continue
		}
		end := safefs.Trace(hook).Path
		switch lacked := firstLacked(hook, has); {
		case strings.HasPrefix(own, "~/"):
			s.refuseFor(name, end, filepath.Join(policy.UnitHome, own[1:], name))
		case lacked != "":
			s.refuseFor(name, end, lacked)
		case s.site.Policy.Image != policy.HostImage && hostimage.Has(end):
			s.Differ("the "+name+" hook", "git's %s hook is %s, and git passes over it unless the image has that too", name, end)
		}
		s.guardPrograms(name, end, has)
		// Husky's only start those in the directory above.
		if filepath.Base(dir) == "_" {
			s.guardPrograms(name, filepath.Join(dir, "..", name), has)
		}
	}
}

// firstLacked follows the links of a clean path as a unit would. It returns the name under which that then misses the file, if it does.
func firstLacked(path string, has func(string) bool) string {
	for range maxLinks {
		links := safefs.Trace(path).Links
		if len(links) == 0 || !has(links[0].Path) {
			break
		}
		rest, _ := safefs.Rel(links[0].Path, path)
		path = filepath.Join(linkTarget(links[0].Path), rest)
	}
	if has(path) {
		return ""
	}
	return path
}

// refuseFor puts a script that fails where git will look for a hook that the unit lacks. Git would pass over a missing one.
func (s *set) refuseFor(name, file, inUnit string) {
	if s.visible(inUnit) {
		return
	}
	flag := mountFlag(file)
	if inUnit != file {
		flag = mountFlag(file + ":" + inUnit)
	}
	complaint := fmt.Sprintf("git's %s hook is %s, which the unit lacks, so the hook fails; %s would show it", name, s.site.Short(file), flag)
	s.Differ("the "+name+" hook", "%s", complaint)
	s.mountText(inUnit, []byte("#!/bin/sh\n"+failure(complaint)))
}

// guardPrograms gives a stand-in to each program that a hook names, that the host has, and that the unit may lack.
func (s *set) guardPrograms(hook, file string, has func(string) bool) {
	content, _ := safefs.ReadFile(file, maxScript) // A larger one is no script.
	if strings.ContainsRune(string(content), 0) {
		return
	}
	for _, word := range words(string(content)) {
		if !s.once("hook", word) {
			continue
		}
		name := filepath.Base(word)
		switch start, rest, _ := strings.Cut(word, "/"); {
		case start == "~" || start == "$HOME" || start == "${HOME}":
			s.guardHomeProgram(hook, filepath.Clean("/"+rest), has)
		case filepath.IsAbs(word):
			if word = outside(word); word == "" || has(word) || !isProgram(word) {
				continue
			}
			if _, onPath := s.find(name); !onPath {
				complaint := fmt.Sprintf("git's %s hook runs %s, which the unit lacks; put its directory on your PATH", hook, s.site.Short(word))
				s.Differ("the "+hook+" hook", "%s", complaint)
				s.addStandIn(name, complaint)
			}
		case word != name:
		case s.lacking[name] != nil:
			s.addStandIn(name, fmt.Sprintf("git's %s hook runs %s, which is left out: %s", hook, name, s.lacking[name].long))
		case s.site.Policy.Image != policy.HostImage:
			if _, onPath := s.find(name); onPath {
				s.addStandIn(name, fmt.Sprintf("git's %s hook runs %s, which the host has and the image lacks; install it there", hook, name))
			}
		}
	}
}

// guardHomeProgram is for one that a hook looks for in the home, which in a unit is another.
func (s *set) guardHomeProgram(hook, name string, has func(string) bool) {
	program, inUnit := filepath.Join(s.site.Caller.Home, name), filepath.Join(policy.UnitHome, name)
	if !isProgram(program) || s.visible(inUnit) {
		return
	}
	if firstLacked(program, has) == "" {
		s.mountText(inUnit, []byte("#!/bin/sh\nexec "+text.Quote(program)+` "$@"`+"\n"))
		return
	}
	complaint := fmt.Sprintf("git's %s hook runs ~%s, which the unit lacks; %s would show it", hook, name, mountFlag(program+":"+inUnit))
	s.Differ("the "+hook+" hook", "%s", complaint)
	s.mountText(inUnit, []byte(standIn+failure(complaint)))
}

func (s *set) addStandIn(name, complaint string) {
	if s.LastPath == nil {
		s.LastPath = []string{standInDir}
		s.mount(s.scratch("lacking"), standInDir)
	}
	s.made[filepath.Join(s.scratch("lacking"), name)] = []byte(standIn + failure(complaint))
}

func failure(complaint string) string {
	return "printf '%s\\n' " + text.Quote("supervisor: "+text.Line(complaint)) + " >&2\nexit 127\n"
}

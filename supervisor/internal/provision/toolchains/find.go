package toolchains

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/hostimage"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

// usualDirs are where installers put programs. They are searched after PATH, which sudo replaces.
var usualDirs = strings.Fields(`~/.local/bin ~/.npm-global/bin ~/.bun/bin ~/.deno/bin ~/.volta/bin ~/.cargo/bin
	~/.local/share/pnpm ~/.local/share/fnm/aliases/default/bin ~/.nvm/versions/node/*/bin
	~/.local/share/mise/installs/*/latest/bin ~/.sdkman/candidates/*/current/bin
	~/.local/go/bin ~/sdk/go*/bin ~/go/bin /usr/local/go/bin`)

func (s *set) callerPath() []string {
	var dirs []string
	for _, dir := range filepath.SplitList(s.site.Getenv("PATH")) {
		dir = filepath.Clean(dir)
		if filepath.IsAbs(dir) && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// searchPath lists the directories that may hold programs, the caller's PATH first.
func (s *set) searchPath() []string {
	dirs := s.callerPath()
	for _, pattern := range usualDirs {
		if rest, ok := strings.CutPrefix(pattern, "~"); ok {
			pattern = glob.Literal(s.site.Caller.Home) + rest
		}
		matches, _ := filepath.Glob(pattern)
		// The newest of v9, v10 and v20 is the longest, and then the last.
		slices.SortFunc(matches, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) })
		dirs = append(dirs, matches...)
	}
	return dirs
}

// find looks a program up as the caller's shell would, but not where a unit can write.
func (s *set) find(name string) (string, bool) {
	for _, dir := range s.dirs {
		if program := filepath.Join(dir, name); isProgram(program) {
			if _, trusted := s.site.Resolve(program); trusted {
				return program, true
			}
		}
	}
	return "", false
}

func isProgram(path string) bool {
	var info unix.Stat_t
	return unix.Access(path, unix.X_OK) == nil && unix.Stat(path, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFREG
}

// unitPath is the caller's PATH as far as the unit has it, in the same order,
// so that a name means the same program in both.
func (s *set) unitPath() []string {
	var path []string
	p, own := s.site.Policy, s.callerPath()
	for _, dir := range s.dirs {
		path = append(path, s.standIns[dir]...)
		inWorkspace := safefs.Within(p.Workspace, dir) || p.WorkspaceLink != "" && safefs.Within(p.WorkspaceLink, dir)
		if slices.Contains(own, dir) && (hostimage.Has(dir) || inWorkspace || s.visible(dir)) {
			path = append(path, dir)
		}
	}
	return path
}

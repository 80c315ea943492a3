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
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// usualDirs are where installers put programs. They are searched after PATH, which sudo replaces.
var usualDirs = strings.Fields(`~/.local/bin ~/.npm-global/bin ~/.bun/bin ~/.deno/bin ~/.volta/bin ~/.cargo/bin
	~/.local/share/pnpm ~/.local/share/fnm/aliases/default/bin ~/.local/share/mise/installs/*/latest/bin
	~/.sdkman/candidates/*/current/bin ~/.local/go/bin ~/go/bin /usr/local/go/bin`)

// versionedDirs are usual too, but hold versions of one program. The newest serves, unless PATH has one.
var versionedDirs = []string{"~/.nvm/versions/node/*/bin", "~/sdk/go*/bin"}

// systemDirs are on every unit's PATH, and scripts name their programs in full.
var systemDirs = []string{"/usr/local/bin", "/usr/bin", "/bin"}

// maxLoose bounds a directory whose files are looked at one by one, at each start.
const maxLoose = 1000

// searchPath lists the directories that may hold programs, the caller's PATH first.
func (s *set) searchPath() (dirs []string) {
	add := func(dir string) {
		if !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	for _, dir := range filepath.SplitList(s.site.Getenv("PATH")) {
		if strings.HasPrefix(dir, "~/") {
			dir = s.site.Place("", dir)
		}
		if s.isWindows(dir) {
			s.Differ("", "the programs of Windows on your PATH cannot run in a unit")
		} else if dir != "" {
			add(filepath.Clean(dir))
		}
	}
	for _, pattern := range usualDirs {
		for _, dir := range s.glob(pattern) {
			add(dir)
		}
	}
	for _, pattern := range versionedDirs {
		versions := s.glob(pattern)
		if len(versions) > 0 && !slices.ContainsFunc(versions, func(dir string) bool { return slices.Contains(dirs, dir) }) {
			add(versions[0])
		}
	}
	return dirs
}

// isWindows knows the drives that WSL adds to PATH. Even to list one takes long.
func (s *set) isWindows(dir string) bool {
	drive, _, _ := strings.Cut(strings.TrimPrefix(dir, "/mnt/"), "/")
	return len(drive) == 1 && filepath.IsAbs(dir) && s.site.Getenv("WSL_DISTRO_NAME") != ""
}

// glob expands a pattern that may begin with "~". The newest version comes first.
func (s *set) glob(pattern string) []string {
	if rest, ok := strings.CutPrefix(pattern, "~"); ok {
		pattern = glob.Literal(s.site.Caller.Home) + rest
	}
	matches, _ := filepath.Glob(pattern)
	// The newest of v9, v10 and v20 is the longest, and then the last.
	slices.SortFunc(matches, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) })
	return matches
}

// find looks a program up as the caller's shell would, but not where a unit can write.
func (s *set) find(name string) (string, bool) {
	for _, dir := range s.dirs {
		if program := filepath.Join(dir, name); isProgram(program) && s.resolve(program) != "" {
			return program, true
		}
	}
	return "", false
}

func isProgram(path string) bool {
	var info unix.Stat_t
	return unix.Access(path, unix.X_OK) == nil && unix.Stat(path, &info) == nil && info.Mode&unix.S_IFMT == unix.S_IFREG
}

// addPath gives the unit the caller's PATH in the same order, so that a name means the same program in both.
func (s *set) addPath() {
	for _, dir := range s.dirs {
		s.addManager(dir)
	}
	for _, dir := range s.dirs {
		if inUnit := s.addDir(dir); inUnit != "" && !slices.Contains(s.Path, inUnit) {
			s.Path = append(s.Path, inUnit)
		}
	}
	for _, dir := range systemDirs {
		s.addDir(dir)
	}
}

// addDir shows the programs of a directory. It returns where the unit has them, if there are any.
func (s *set) addDir(named string) (inUnit string) {
	if !filepath.IsAbs(named) || s.site.InWorkspace(named) {
		return named
	}
	dir := s.resolve(named)
	if dir == "" {
		return s.ifVisible(named)
	}
	s.addInstallation(filepath.Join(dir, "program"))
	if top := s.topOf(dir); top != "" {
		s.addLinksOut(dir, top)
	} else if !s.addLoose(dir) {
		return s.ifVisible(named)
	}
	if s.visible(named) {
		return named
	}
	if filepath.Base(named) == "bin" && named != dir && !s.holdsOthers(named) {
		s.Links[named] = dir
	}
	return dir
}

func (s *set) ifVisible(dir string) string {
	if s.visible(dir) {
		return dir
	}
	return ""
}

// holdsOthers says that the workload has something mounted in a directory.
func (s *set) holdsOthers(dir string) bool {
	p := s.site.Policy
	return safefs.Within(dir, p.Workspace) || slices.ContainsFunc(p.Mounts, func(m policy.Mount) bool { return safefs.Within(dir, m.Target) })
}

// addLinksOut follows the links of a directory that the unit sees, where they leave the tree at top.
func (s *set) addLinksOut(dir, top string) {
	for _, name := range s.memo.linksOut(dir, top) {
		s.addFromPath(filepath.Join(dir, name))
	}
}

// addLoose shows the programs of a directory that is no part of an installation, and says whether it has any.
// All else in it stays outside, since people keep notes and keys beside their scripts.
func (s *set) addLoose(dir string) (some bool) {
	entries, _ := safefs.List(dir) // What cannot be listed has no programs to offer.
	if len(entries) > maxLoose {
		s.Differ(s.site.Short(dir), "%s is on your PATH, but has over %d files, too many to check; %s would show it", s.site.Short(dir), maxLoose, mountFlag(dir))
		return false
	}
	slices.SortFunc(entries, func(a, b safefs.Entry) int { return strings.Compare(a.Name, b.Name) })
	onlyPrograms := true
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name)
		why := s.addFromPath(path)
		some = some || why == nil
		onlyPrograms = onlyPrograms && (why == nil || why == noProgram && s.isHarmless(path, entry.Type))
	}
	// One mount is quicker than many.
	if some && onlyPrograms && filepath.Base(dir) == "bin" && !s.holdsOthers(dir) {
		s.show(dir)
	}
	return some
}

// isHarmless says that something beside programs gives nothing away. A link leads nowhere in the unit.
func (s *set) isHarmless(path string, fileType uint8) bool {
	if fileType != unix.DT_REG {
		return fileType == unix.DT_LNK || filepath.Base(path) == "__pycache__"
	}
	f := s.memo.ofFile(path)
	return f.Kind == blank || f.Kind == script && !f.Credential
}

// addFromPath is addProgram for a name on the caller's PATH, which the caller would miss.
func (s *set) addFromPath(program string) *obstacle {
	why, name := s.addProgram(program), filepath.Base(program)
	if why == nil || why == noProgram {
		return why
	}
	if first, _ := s.find(name); s.resolve(filepath.Dir(first)) == filepath.Dir(program) {
		s.lacking[name] = why
		label := ""
		if why.short != "" {
			label = name + " (" + why.short + ")"
		}
		s.Differ(label, "%s is left out: %s", s.site.Short(program), why.long)
	}
	return why
}

func mountFlag(path string) string { return text.Command([]string{"--mount", path}) }

// topOf returns the top of the tree in which the unit sees a directory, or "" if it does not.
func (s *set) topOf(dir string) string {
	if hostimage.Has(dir) {
		return "/usr"
	}
	for _, m := range slices.Concat(s.Mounts, s.site.Policy.Mounts) {
		if safefs.Within(m.Target, dir) {
			return m.Target
		}
	}
	return ""
}

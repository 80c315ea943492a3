package secrets

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

const (
	maxSettings = 4 << 20
	// Files that are not named like ones with credentials are mostly something else, so less is spent on them.
	maxText      = 256 << 10
	maxTextTotal = 32 << 20
	// entryCost makes many small files reach that bound too.
	entryCost = 8 << 10
	// maxOptional bounds the hidden files of any name that are looked at again, and the tracked files that are read.
	maxOptional = 200
)

// Places are the host's files in which credentials may lie. All paths are absolute, and lead through no link.
type Places struct {
	// Hidden files are kept from the unit, but it may come across their values.
	Hidden []string
	// Named files have names that pass credential.MayHold.
	Named []string
	// Repos are git directories.
	Repos []string
	// Logins are an agent's own. They need not exist yet.
	Logins []string
	// Copied are files and directories of the user's that the unit gets as they are, such as hooks and plugins.
	Copied []string
	// Sent are those that were found on the user's machine, if that is another.
	Sent []credential.Found
	User gitdir.User
	// WalkTime is how long it took to list them.
	WalkTime time.Duration
}

// role says why a file is searched, and so how sure of a value one must be.
type role uint8

const (
	named role = iota
	hidden
	login
	gitConfig
	other
)

// file is one that is searched.
type file struct {
	path string
	role role
	// tracked is the ID that git's index had for it.
	tracked string
	stamp   stamp
	// first is its content when it was first found to have credentials.
	first string
}

// files lists the places, those that matter most first.
func (p Places) files(mounts []policy.Mount) (files []*file) {
	add := func(r role, paths ...string) {
		for _, path := range paths {
			files = append(files, &file{path: path, role: r})
		}
	}
	add(login, p.Logins...)
	for _, dir := range p.Repos {
		add(gitConfig, dir+"/config", dir+"/config.worktree")
	}
	add(hidden, byDepth(p.Hidden)...)
	add(named, byDepth(p.Named)...)
	for _, m := range mounts {
		files = append(files, mounted(m.Source, p.User.Home)...)
	}
	for _, path := range p.Copied {
		add(other, filesAt(path)...)
	}
	return files
}

func byDepth(paths []string) []string {
	return slices.SortedStableFunc(slices.Values(paths), func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
}

// mounted lists what may hold credentials in a mount: a file itself, the top of a directory, and the places where tools keep theirs.
func mounted(source, home string) (files []*file) {
	source, home = safefs.Trace(source).Path, safefs.Trace(cmp.Or(home, "/")).Path
	for _, place := range credential.HomePlaces {
		place = safefs.Trace(safefs.Join(home, place)).Path
		if safefs.Within(place, source) {
			place = source
		} else if !safefs.Within(source, place) {
			continue
		}
		const maxInPlace = 200
		paths := byDepth(filesAt(place))
		for _, path := range paths[:min(len(paths), maxInPlace)] {
			if name := filepath.Base(path); strings.HasSuffix(name, "_history") {
				files = append(files, &file{path: path, role: other})
			} else if !strings.HasPrefix(name, "known_hosts") && !strings.HasSuffix(name, ".pub") {
				files = append(files, &file{path: path})
			}
		}
	}
	for _, path := range namedIn(source) {
		files = append(files, &file{path: path})
	}
	if repo, err := gitdir.Find(source); err == nil {
		files = append(files, &file{path: repo.Common + "/config", role: gitConfig})
	}
	if credential.MayHold(filepath.Base(source)) {
		return append(files, &file{path: source})
	}
	return append(files, &file{path: source, role: other})
}

// filesAt lists a path if it is no directory, and else the regular files below it.
func filesAt(path string) (paths []string) {
	const maxFiles = 20_000
	if info, err := os.Lstat(path); err == nil && !info.IsDir() {
		return []string{path}
	}
	// What cannot be read here cannot be read by a unit either.
	_, _ = safefs.Walk(path, func(_ int, dir string, entry safefs.Entry) bool {
		if entry.Type == unix.DT_REG {
			paths = append(paths, safefs.Join(dir, entry.Name))
		}
		return entry.Type == unix.DT_DIR && entry.Name != "node_modules" && len(paths) < maxFiles
	})
	return paths
}

// namedIn lists the files in one directory that may hold credentials.
func namedIn(dir string) (paths []string) {
	entries, _ := safefs.List(dir) // It may be a file, or gone.
	for _, entry := range entries {
		if entry.Type == unix.DT_REG && credential.MayHold(entry.Name) {
			paths = append(paths, safefs.Join(dir, entry.Name))
		}
	}
	return paths
}

// search reads files for the first time. It fails only for a hidden .env file, whose values were promised to be redacted.
func (b *Bundle) search(files []*file) (err error) {
	files = slices.DeleteFunc(files, func(f *file) bool {
		known := b.known[f.path]
		b.known[f.path] = true
		return known || f.role != other && credential.IsTemplate(f.path)
	})
	for _, f := range withoutFixtures(files, b.workspace) {
		name := filepath.Base(f.path)
		isText := f.role == other || f.role == hidden && !credential.MayHold(name)
		isSource := f.tracked != "" && !credential.IsDotenv(name)
		if isText && b.textRead > maxTextTotal || isSource && len(b.watched.files) > maxOptional {
			continue
		}
		readErr := b.read(f)
		if isText {
			b.textRead += max(min(f.stamp.size, maxText), entryCost)
		}
		if !isText || f.role == hidden && len(b.watched.files) < maxOptional {
			b.watch(f)
		}
		// A unit has the caller's rights, so it could not have read such a file either.
		unreadable := safefs.Gone(readErr) || errors.Is(readErr, fs.ErrPermission)
		if readErr != nil && !unreadable && f.role == hidden && credential.IsDotenv(name) {
			err = fmt.Errorf("cannot look for credentials in a hidden file: %w", readErr)
		}
	}
	return err
}

// read takes the credentials that a file has now.
func (b *Bundle) read(f *file) error {
	f.stamp = stampOf(f.path)
	if f.role == gitConfig || isGitConfig(f.path) {
		b.take(f, inGitConfig(b.user.Read(f.path)))
		return nil
	}
	limit := int64(maxSettings)
	if f.role == other || f.role == hidden && !credential.MayHold(filepath.Base(f.path)) {
		limit = maxText
	}
	raw, _, err := safefs.ReadAt(unix.AT_FDCWD, f.path, limit)
	if err != nil {
		return err
	}
	content := decode(raw)
	found := f.credentials(content, f.isTrackedAs(raw))
	if f.first == "" && len(found) > 0 && len(content) <= maxText {
		f.first = content
	}
	b.take(f, found)
	return nil
}

// decode undoes a byte order mark, and UTF-16.
func decode(raw []byte) string {
	content, _ := safefs.ReadAll(text.WithoutBOM(strings.NewReader(string(raw))), 2*maxSettings) // It is in memory.
	return string(content)
}

// credentials judges a version of the file. Committed says that git has the same.
func (f *file) credentials(content string, committed bool) []credential.Found {
	name := filepath.Base(f.path)
	isData := len(content) > maxFile && !credential.IsDotenv(name) && !strings.Contains(name, ".tfstate")
	find, least := credential.Find, credential.Likely
	switch {
	case f.role == hidden && credential.IsDotenv(name):
		least = credential.Possible
	case f.role == other || f.role == hidden && !isSettings(name) || isData && !committed:
		find, least = credential.Scan, credential.Strong
	case committed && (credential.IsDotenv(name) || name[0] == '.'):
		least = credential.Strong
	case committed:
		find, least = credential.Scan, credential.Certain
	case f.role == named && f.tracked != "" && !credential.IsDotenv(name):
		least = credential.Strong
	}
	found := slices.DeleteFunc(find(f.path, content), func(c credential.Found) bool { return c.Certainty < least })
	if f.role != named {
		return found
	}
	return f.withoutPublic(found)
}

// isSettings says whether a file has names and values, and is no program or prose.
func isSettings(name string) bool {
	return credential.MayHold(name) || slices.Contains([]string{"", name, ".json", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".conf", ".config", ".properties", ".txt", ".xml"}, filepath.Ext(name))
}

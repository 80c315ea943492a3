package secrets

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
)

const (
	// historyTime bounds the search of all repositories, and maxVersions what is taken from each.
	historyTime = 5 * time.Second
	maxVersions = 500
	// maxPathspecs bounds the files that git is asked for by name. The rules' patterns find the rest.
	maxPathspecs = 200
	// maxProse bounds a hidden file that is redacted line by line.
	maxProse = 4 << 10

	pastVersion = 1
)

// Hiding is what a unit's rules hide.
type Hiding struct {
	// Files are host paths, and Patterns start at the workspace.
	Files, Patterns []string
	// Hides judges a host path, which need not exist.
	Hides func(path string) bool
}

// past is what a repository's history has of hidden files. It is stored, so that only new commits are searched. It holds no secret.
type past struct {
	V int `json:"v"`
	// Tips are the commits from which the search went back.
	Tips []string `json:"tips"`
	// Versions are the newest first.
	Versions []version `json:"versions"`
	// Partial says that a search was cut short.
	Partial bool `json:"partial,omitempty"`
}

type version struct {
	Name safefs.Name `json:"name"`
	Blob string      `json:"blob"`
}

// Version is content that a repository's history has for a hidden file, and that a unit can read there.
type Version struct {
	// Path is the file's, on the host.
	Path string
	Repo gitdir.Repo
	Blob string
	// Seen says that it could be read at the start.
	Seen bool
}

// Versions lists what SearchHistory has found.
func (b *Bundle) Versions() []Version {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.versions)
}

func (b *Bundle) noteVersion(v Version) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.versions = append(b.versions, v)
}

// SearchHistory adds the credentials that git has of hidden files, and returns a notice if it has such files at all.
func (b *Bundle) SearchHistory(ctx context.Context, site history.Site, hiding Hiding) (notice string) {
	// The workspace's repository may hold files that are gone by now.
	files := []*file{{path: b.workspace + "/.git"}}
	for _, path := range hiding.Files {
		files = append(files, &file{path: path, role: hidden})
	}
	var held []string
	complete, deadline := true, time.Now().Add(historyTime)
	trees := byWorkTree(files)
	for _, top := range slices.Sorted(maps.Keys(trees)) {
		if safefs.Within(top, site.User.Home) && top != b.workspace {
			continue // It is one of dotfiles, which no unit is shown.
		}
		s := &historySearch{Bundle: b, site: site, top: top, tree: trees[top], deadline: deadline}
		paths, err := s.run(ctx, hiding)
		if err != nil {
			b.warn(text.Line(fmt.Sprintf("could not look for hidden files in the history of %s: %v", top, err)))
		}
		held, complete = append(held, paths...), complete && !s.past.Partial
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.add(nil)
	return b.describeHistory(held, complete)
}

func (b *Bundle) describeHistory(paths []string, complete bool) string {
	const maxNamed = 3
	if len(paths) == 0 {
		return ""
	}
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	var names []string
	for _, path := range paths[:min(len(paths), maxNamed)] {
		if name, ok := safefs.Rel(b.workspace, path); ok {
			path = name
		}
		names = append(names, path)
	}
	if len(paths) > maxNamed {
		names = append(names, text.CutMark)
	}
	which := "credentials"
	if !complete {
		which = "newer credentials"
	}
	return fmt.Sprintf("git's history holds %s (%s), and the unit can read it there; the %s in it are redacted", text.Count(len(paths), "hidden file"), strings.Join(names, ", "), which)
}

// historySearch is that of one repository.
type historySearch struct {
	*Bundle
	site     history.Site
	top      string
	tree     *workTree
	deadline time.Time
	past     past
	store    *history.Store
}

// run returns the hidden files that the repository has a version of. It starts git only if there are new commits, or such versions.
func (s *historySearch) run(ctx context.Context, hiding Hiding) (held []string, err error) {
	defer func() {
		if s.store != nil {
			err = errors.Join(err, s.store.Close())
		}
	}()
	if err := s.update(ctx, s.pathspecs(hiding.Patterns)); err != nil {
		return nil, err
	}
	var versions []version
	s.tree.noteTracked()
	for _, name := range slices.Sorted(maps.Keys(s.tree.files)) {
		if id := s.tree.files[name].tracked; id != "" && len(versions) < maxVersions {
			versions = append(versions, version{safefs.Name(name), hex.EncodeToString([]byte(id))})
		}
	}
	read := map[version]bool{}
	for _, v := range append(versions, s.past.Versions...) {
		f := &file{path: safefs.Join(s.top, string(v.Name)), role: hidden}
		if read[v] || credential.IsTemplate(f.path) || s.tree.files[string(v.Name)] == nil && !hiding.Hides(f.path) {
			continue
		}
		read[v] = true
		if err := s.open(ctx); err != nil {
			return held, err
		}
		if time.Now().After(s.deadline.Add(historyTime)) {
			s.past.Partial = true
			break
		}
		content, ok := s.store.Blob(v.Blob)
		s.noteVersion(Version{Path: f.path, Repo: s.tree.repo, Blob: v.Blob, Seen: ok})
		if ok && content != "" {
			held = append(held, f.path)
			s.takeVersion(f, decode([]byte(content)))
		}
	}
	return held, nil
}

func (s *historySearch) takeVersion(f *file, content string) {
	found := f.credentials(content, false)
	// A note has no names to go by, so each of its lines is a secret.
	extension := filepath.Ext(f.path)
	if len(found) == 0 && len(content) <= maxProse && slices.Contains([]string{"", ".txt", ".md", ".csv"}, extension) && !strings.Contains(content, "\x00") {
		lines := slices.DeleteFunc(strings.Split(content, "\n"), func(line string) bool { return !strings.ContainsFunc(line, unicode.IsLetter) })
		const minProse = 16
		if prose := strings.Join(lines, "\n"); len(prose) >= minProse {
			found = []credential.Found{{Name: filepath.Base(f.path), Value: prose}}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.take(f, found)
}

// pathspecs may match more than is hidden.
func (s *historySearch) pathspecs(patterns []string) (specs []string) {
	for name, f := range s.tree.files {
		if f.role == hidden {
			specs = append(specs, ":(literal)"+name)
		}
	}
	slices.Sort(specs)
	specs = specs[:min(len(specs), maxPathspecs)]
	if within, ok := safefs.Rel(s.top, s.workspace); ok {
		for _, pattern := range patterns {
			if !filepath.IsLocal(pattern) {
				continue
			}
			pattern = filepath.Join(glob.Literal(within), pattern)
			specs = append(specs, ":(glob)"+pattern, ":(glob)"+pattern+"/**")
		}
	}
	return specs
}

// update searches the commits that no earlier run has.
func (s *historySearch) update(ctx context.Context, specs []string) error {
	shallow, _ := gitdir.ReadFile(s.tree.repo.Common + "/shallow") // Most repositories are whole.
	key := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", s.tree.repo.Common, specs, shallow))
	path := s.site.State.Path("cache", "hidden-"+hex.EncodeToString(key[:12]))
	if state.Load(path, &s.past, &s.past.V, pastVersion) != nil {
		s.past = past{V: pastVersion}
	}
	tips := tipsOf(s.tree.repo)
	var input strings.Builder
	for _, tip := range tips {
		if _, searched := slices.BinarySearch(s.past.Tips, tip); !searched {
			input.WriteString(tip + "\n")
		}
	}
	if input.Len() == 0 || len(specs) == 0 {
		return nil
	}
	for _, tip := range s.past.Tips {
		input.WriteString("^" + tip + "\n")
	}
	if err := s.open(ctx); err != nil {
		return err
	}
	if err := s.store.SetShallow(shallow); err != nil {
		return err
	}
	if err := s.log(ctx, input.String(), specs); err != nil {
		return err
	}
	s.past.Tips = tips
	if os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		_ = state.SaveQuickly(path, s.past) // The next run searches again.
	}
	return nil
}

// tipsOf lists, in order, the commits of all refs and stashes, and the last ones that HEAD was at.
func tipsOf(repo gitdir.Repo) []string {
	const maxLogged = 200
	_, noTable := os.Stat(repo.Common + "/reftable")
	refs := history.ReadSnapshot(func(name string) fs.FS { return os.DirFS(filepath.Join(repo.Common, name)) }, noTable == nil)
	tips := slices.AppendSeq(refs.Stashes, maps.Values(refs.Refs))
	log, _ := gitdir.ReadFile(repo.Dir + "/logs/HEAD") // It may be turned off.
	lines := slices.Collect(strings.Lines(string(log)))
	for _, line := range lines[max(len(lines)-maxLogged, 0):] {
		_, line, _ = strings.Cut(line, " ")
		id, _, _ := strings.Cut(line, " ")
		if raw, err := hex.DecodeString(id); err == nil && len(raw) >= 20 {
			tips = append(tips, id)
		}
	}
	slices.Sort(tips)
	return slices.Compact(tips)
}

func (s *historySearch) open(ctx context.Context) (err error) {
	if s.store == nil {
		repo := s.tree.repo
		objects := append([]string{repo.Common + "/objects"}, repo.Alternates()...)
		s.store, err = history.OpenStore(ctx, s.site.Unit.Dir, s.site.Writable, history.Sources{Borrowed: objects, SHA256: repo.IDSize() == sha256.Size})
	}
	return err
}

// log adds the versions that some commits made.
func (s *historySearch) log(ctx context.Context, commits string, specs []string) error {
	limited, cancel := context.WithDeadline(ctx, s.deadline)
	defer cancel()
	cmd := s.store.Git().Command(limited, append([]string{
		"log", "--ignore-missing", "--stdin", "--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "--full-history", "-m", "--root", "--",
	}, specs...)...)
	cmd.Stdin = strings.NewReader(commits)
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil && limited.Err() == nil {
		return err
	} else if err != nil {
		s.past.Partial = true
		return ctx.Err()
	}
	var versions []version
	for reader := bufio.NewReader(output); len(versions) < maxVersions; {
		// A change is ":MODE MODE OLD NEW STATUS", and then a name.
		change, _ := reader.ReadString(0)
		name, err := reader.ReadString(0)
		fields := strings.Fields(change)
		if err != nil || len(fields) != 5 {
			break
		}
		v := version{safefs.Name(strings.TrimSuffix(name, "\x00")), fields[3]}
		if strings.HasPrefix(fields[1], "100") && !slices.Contains(versions, v) && !slices.Contains(s.past.Versions, v) {
			versions = append(versions, v)
		}
	}
	if len(versions) == maxVersions {
		cancel()
	}
	// Git also stops at a missing object, as of a partial clone.
	failed := cmd.Wait() != nil
	versions = append(versions, s.past.Versions...)
	s.past.Versions = versions[:min(len(versions), maxVersions)]
	s.past.Partial = s.past.Partial || failed || len(versions) >= maxVersions
	return ctx.Err()
}

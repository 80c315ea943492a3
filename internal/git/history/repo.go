package history

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// Repo is a repository as it was at one moment. A stage stores it.
type Repo struct {
	Workspace safefs.Name `json:"workspace"`
	// Tree is the work tree, from the workspace root.
	Tree      safefs.Name `json:"tree"`
	GitDir    safefs.Name `json:"git_dir"`
	CommonDir safefs.Name `json:"common_dir"`
	// Alternates are the object directories that it borrowed from.
	Alternates []safefs.Name `json:"alternates,omitempty"`
	Shallow    []byte        `json:"shallow,omitempty"`
	Stashes    []string      `json:"stashes,omitempty"`
	Reftable   bool          `json:"reftable,omitempty"`
	Files      []RefFile     `json:"files"`
	// Index names the directory of the unit's in which KeepIndex has put a copy of the index.
	Index string `json:"index,omitempty"`
	// Opened is the moment.
	Opened time.Time `json:"opened,omitzero"`

	// refs is what Files say, once parsing has been done.
	refs    refValues
	parsing sync.Once

	site  Site
	watch *RefWatch
	// had holds, by path, the versions that HostHad was told of.
	had   map[string][]entry
	hadMu sync.Mutex
	// merged holds, by path, the versions that VouchMerge has accepted.
	merged map[string][]entry
	// logSize is how long HEAD's log was.
	logSize int64
	// slow is why a remote is not asked again until slowUntil.
	slow      error
	slowUntil time.Time
}

// View is a repository as a unit left it.
type View struct {
	GitDir, CommonDir fs.FS
	// Objects is a directory of objects apart from the repository's own, if any.
	Objects string
}

// Site is the unit on whose account repositories are read.
type Site struct {
	User  gitdir.User
	State state.Dir
	// Unit's directory takes scratch files.
	Unit state.Unit
	// Writable lists the host paths that the unit can write. No program is taken from there.
	Writable []string
}

// NewSite describes a unit that runs, or ran, under a policy.
func NewSite(p *policy.Policy, caller policy.Caller, unit state.Unit) Site {
	s := Site{gitdir.User{Home: caller.Home, LookupEnv: caller.LookupEnv}, state.Dir(caller.StateDir), unit, []string{p.Workspace}}
	for _, m := range p.Mounts {
		if source, err := filepath.EvalSymlinks(m.Source); err == nil && m.Writable {
			s.Writable = append(s.Writable, source)
		}
	}
	return s
}

// Resume readies a repository that was stored.
func (s Site) Resume(r *Repo) *Repo {
	r.site = s
	return r
}

// Root returns the work tree that a workspace belongs to, as a path from it.
func (s Site) Root(workspace string) string {
	root, _ := gitdir.Enclosing(workspace, s.User.Home)
	rel, _ := filepath.Rel(workspace, root) // Without a root, Open finds nothing here either.
	return cmp.Or(rel, ".")
}

// Open records the repository of one work tree. It returns nil if there is none.
func (s Site) Open(workspace, workTree string) (*Repo, error) {
	found, err := gitdir.Find(filepath.Join(workspace, workTree))
	if err != nil {
		return nil, nil //nolint:nilerr // git finds no repository there either
	}
	if err := s.checkFormat(found.Common); err != nil {
		return nil, err
	}
	r := &Repo{
		Workspace: safefs.Name(workspace), Tree: safefs.Name(workTree),
		GitDir: safefs.Name(found.Dir), CommonDir: safefs.Name(found.Common), Opened: time.Now(), site: s, merged: map[string][]entry{},
	}
	err = r.onHost(func(view View) error {
		r.Reftable = usesReftable(view, found.Common)
		r.Files = r.readRefFiles(view)
		if tooMany(r.Files) {
			return errTooManyRefs
		}
		if log, err := fs.Stat(view.GitDir, "logs/HEAD"); err == nil {
			r.logSize = log.Size()
		}
		r.Shallow = optional(view.CommonDir, "shallow")
		r.Stashes = stashes(view.CommonDir, r.Files, r.Reftable, r.IDSize)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the refs of %s: %w", found.Dir, err)
	}
	for _, dir := range found.Alternates() {
		r.Alternates = append(r.Alternates, safefs.Name(dir))
	}
	return r, nil
}

// HostHad notes a version of a guarded path that the host's own index or work tree has held
// during the run. A mode of zero is the path's absence. A unit may commit that version, and put it back.
// It may be called at any time.
func (r *Repo) HostHad(name string, mode uint32, id []byte) {
	version := entry{}
	if mode != 0 {
		version = entry{mode, hex.EncodeToString(id)}
	}
	r.hadMu.Lock()
	defer r.hadMu.Unlock()
	if r.had == nil {
		r.had = map[string][]entry{}
	}
	if !slices.Contains(r.had[name], version) {
		r.had[name] = append(r.had[name], version)
	}
}

// mayHold lists the versions of a path that are vouched for in this run with no commit.
func (r *Repo) mayHold(name string) []entry { return append(r.hadAt(name), r.merged[name]...) }

func (r *Repo) hadAt(name string) []entry {
	r.hadMu.Lock()
	defer r.hadMu.Unlock()
	return slices.Clone(r.had[name])
}

// WorkTree returns the work tree's path on the host.
func (r *Repo) WorkTree() string { return path.Join(string(r.Workspace), string(r.Tree)) }

// IDSize is the number of bytes in the repository's object IDs.
func (r *Repo) IDSize() int { return gitdir.Repo{Common: string(r.CommonDir)}.IDSize() }

// head names the work tree's HEAD from the common directory.
func (r *Repo) head() string {
	rel, _ := safefs.Rel(string(r.CommonDir), string(r.GitDir))
	return path.Join(rel, "HEAD")
}

// Relocate follows a workspace that the host has renamed during the run.
func (r *Repo) Relocate(workspace string) {
	for _, dir := range []*safefs.Name{&r.GitDir, &r.CommonDir} {
		if rel, ok := safefs.Rel(string(r.Workspace), string(*dir)); ok {
			*dir = safefs.Name(safefs.Join(workspace, rel))
		}
	}
	r.Workspace = safefs.Name(workspace)
}

func (r *Repo) objects() string { return path.Join(string(r.CommonDir), "objects") }

// onHost calls f with the repository as the host has it now.
func (r *Repo) onHost(f func(View) error) error {
	gitDir, err := safefs.OpenDir(string(r.GitDir))
	if err != nil {
		return err
	}
	defer gitDir.Close()
	common, err := safefs.OpenDir(string(r.CommonDir))
	if err != nil {
		return err
	}
	defer common.Close()
	return f(View{GitDir: gitDir, CommonDir: common})
}

// refsAtStart must not be changed.
func (r *Repo) refsAtStart() refValues {
	r.parsing.Do(func() { r.refs = r.parseRefs(r.Files) })
	return r.refs
}

// checkPatience bounds the check of a unit's commits, which grows with the work that it has had time for.
func (r *Repo) checkPatience() time.Duration {
	if r.Opened.IsZero() {
		return patience
	}
	return patience + 4*max(0, time.Since(r.Opened))
}

// refsOnHost reads the refs as the host has them now.
func (r *Repo) refsOnHost() (refs refValues, err error) {
	err = r.onHost(func(view View) error {
		refs = r.parseRefs(r.readRefFiles(view))
		return nil
	})
	return refs, err
}

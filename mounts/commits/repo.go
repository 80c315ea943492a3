package commits

import (
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"time"

	"agent-supervisor/internal/gitdir"
	"agent-supervisor/internal/nofollow"
)

// Repo is a repository as it was at one moment. A stage stores it.
type Repo struct {
	Workspace nofollow.Name `json:"workspace"`
	// Tree is the work tree, from the workspace root.
	Tree      nofollow.Name `json:"tree"`
	GitDir    nofollow.Name `json:"git_dir"`
	CommonDir nofollow.Name `json:"common_dir"`
	// Alternates are the object directories that it borrowed from.
	Alternates []nofollow.Name `json:"alternates,omitempty"`
	Shallow    []byte          `json:"shallow,omitempty"`
	Stashes    []string        `json:"stashes,omitempty"`
	Reftable   bool            `json:"reftable,omitempty"`
	Files      []RefFile       `json:"files"`
	// Confined says that the unit saw nothing but the workspace.
	Confined bool      `json:"confined,omitempty"`
	Time     time.Time `json:"time"`
}

// View is a repository as a unit left it.
type View struct {
	GitDir, CommonDir fs.FS
	// Objects is a directory of objects apart from the repository's own, if any.
	Objects string
}

// Open records the repository of one work tree. It returns nil if there is none.
func Open(workspace, workTree string) (*Repo, error) {
	found, err := gitdir.Find(filepath.Join(workspace, workTree))
	if err != nil {
		return nil, nil //nolint:nilerr // git finds no repository there either
	}
	r := &Repo{
		Workspace: nofollow.Name(workspace), Tree: nofollow.Name(workTree),
		GitDir: nofollow.Name(found.Dir), CommonDir: nofollow.Name(found.Common), Time: time.Now().UTC(),
	}
	err = r.onHost(func(view View) error {
		r.Reftable = usesReftable(view, found.Common)
		r.Files = r.readRefFiles(view)
		r.Shallow = optional(view.CommonDir, "shallow")
		for _, entry := range readLog(view.CommonDir, "refs/stash") {
			r.Stashes = append(r.Stashes, entry.id)
		}
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the refs of %s: %w", found.Dir, err)
	}
	r.borrow(r.objects(), 0)
	return r, nil
}

func (r *Repo) objects() string { return path.Join(string(r.CommonDir), "objects") }

// borrow follows alternates as deep as git does.
func (r *Repo) borrow(objects string, depth int) {
	const maxDepth, maxAlternates = 5, 64
	list, _ := gitdir.ReadFile(objects + "/info/alternates") // most have none
	for line := range strings.Lines(string(list)) {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' || depth > maxDepth || len(r.Alternates) == maxAlternates {
			continue
		}
		if dir, err := filepath.EvalSymlinks(gitdir.From(objects, line)); err == nil {
			r.Alternates = append(r.Alternates, nofollow.Name(dir))
			r.borrow(dir, depth+1)
		}
	}
}

// onHost calls f with the repository as the host has it now.
func (r *Repo) onHost(f func(View) error) error {
	gitDir, err := nofollow.Open(string(r.GitDir))
	if err != nil {
		return err
	}
	defer gitDir.Close()
	common, err := nofollow.Open(string(r.CommonDir))
	if err != nil {
		return err
	}
	defer common.Close()
	return f(View{GitDir: gitDir, CommonDir: common})
}

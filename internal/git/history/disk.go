package history

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
)

// workTrees returns the repository's own work tree. If no broker says who commits, it
// adds those that lie outside the workspace, where someone else may do so during the run.
func (r *Repo) workTrees() []string {
	workspace, common := string(r.Workspace), string(r.CommonDir)
	trees := []string{r.WorkTree()}
	if r.watch.sees() {
		return trees
	}
	for _, other := range gitdir.WorkTrees(common) {
		if safefs.Within(workspace, other) || safefs.Within(common, other) {
			continue
		}
		if found, err := gitdir.Find(other); err == nil && found.Common == common {
			trees = append(trees, other)
		}
	}
	return trees
}

// onDisk says whether a work tree holds a version of a path.
func onDisk(workTree, name string, version entry) bool {
	dir, err := safefs.OpenDir(workTree)
	if err != nil {
		return false
	}
	defer dir.Close()
	if target, err := dir.Target(name); err == nil {
		return version.is(Content{unix.S_IFLNK, []byte(target)})
	}
	data, perm, err := safefs.ReadAt(dir.Fd(), name, maxRefBytes)
	if err != nil {
		return safefs.Gone(err) && version == entry{}
	}
	content := Content{unix.S_IFREG | 0o644, data}
	if perm&0o100 != 0 {
		content.Mode = unix.S_IFREG | 0o755
	}
	return version.is(content) || version.isWithCRLF(content)
}

// KeepIndex copies the host's index into a directory of the unit's, for a run in which no
// broker tells what that holds. The unit may then commit what the host had staged.
func (r *Repo) KeepIndex() error {
	dir, err := os.MkdirTemp(r.site.Unit.Dir, "index")
	if err != nil {
		return err
	}
	r.Index = path.Base(dir)
	return r.onHost(func(view View) error {
		names, _ := fs.Glob(view.GitDir, "sharedindex.*") // The pattern is well formed.
		for _, name := range append(names, "index") {
			from, err := view.GitDir.Open(name)
			if err != nil {
				continue // Without it, nothing was staged.
			}
			to, err := os.Create(path.Join(dir, name))
			if err == nil {
				_, err = io.CopyN(to, from, gitdir.MaxIndex)
				err = errors.Join(ignoreEOF(err), to.Close())
			}
			if err := errors.Join(err, from.Close()); err != nil {
				return fmt.Errorf("keep the index of %s: %w", r.GitDir, err)
			}
		}
		return nil
	})
}

func (r *Repo) dropIndex() {
	if r.Index != "" {
		_ = os.RemoveAll(r.site.Unit.Path(r.Index)) // It goes with the unit's directory at the latest.
	}
}

func ignoreEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// wasStaged says whether the index that KeepIndex copied has a version of a path.
func (r *reader) wasStaged(name string, version entry) bool {
	index := r.repo.site.Unit.Path(r.repo.Index, "index")
	if _, err := os.Stat(index); err != nil || r.repo.Index == "" {
		return false
	}
	listing, err := r.output(r.git.With("GIT_INDEX_FILE="+index, "GIT_LITERAL_PATHSPECS=1"), "ls-files", "--stage", "-z", "--", name)
	if version == (entry{}) {
		return err == nil && listing == ""
	}
	return strings.HasPrefix(listing, fmt.Sprintf("%o %s 0\t%s\x00", version.mode, version.id, name))
}

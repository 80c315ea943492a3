package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/safefs"
)

// scratch is a bare repository of our own that borrows another's objects, and
// nothing else of it.
type scratch struct {
	dir string
	git command.Git
	// alternates lists the object directories that have been linked in.
	alternates []string
}

func (r *Repo) newScratch(extraObjects string, sha256 bool) (*scratch, error) {
	sources := []string{r.objects()}
	if extraObjects != "" {
		sources = append(sources, extraObjects)
	}
	for _, alternate := range r.Alternates {
		sources = append(sources, string(alternate))
	}
	return newScratch(r.site.Unit.Dir, r.site.Writable, sources, sha256)
}

func newScratch(parent string, writable, sources []string, sha256 bool) (*scratch, error) {
	dir, err := os.MkdirTemp(parent, "git")
	if err != nil {
		return nil, err
	}
	s := &scratch{dir: dir}
	if s.git, err = command.InScratch(dir, writable); err != nil {
		return nil, errors.Join(err, s.remove())
	}
	// By default git maps whole packs, and keeps 96 MiB of what it has unpacked.
	config := "[core]\nbare = true\npackedGitWindowSize = 8m\npackedGitLimit = 64m\ndeltaBaseCacheLimit = 32m\n"
	if sha256 {
		config += "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
	}
	err = errors.Join(os.MkdirAll(dir+"/objects/info", 0o700), os.Mkdir(dir+"/refs", 0o700))
	for _, source := range sources {
		err = errors.Join(err, s.borrow(source))
	}
	err = errors.Join(err, s.write("config", config), s.write("HEAD", "ref: refs/heads/none\n"))
	if err != nil {
		return nil, errors.Join(err, s.remove())
	}
	return s, nil
}

// borrow adds a directory of objects.
func (s *scratch) borrow(objects string) error {
	name := strconv.Itoa(len(s.alternates))
	s.alternates = append(s.alternates, "../"+name+"\n")
	if err := linkObjects(objects, filepath.Join(s.dir, name)); err != nil {
		return err
	}
	return s.write("objects/info/alternates", strings.Join(s.alternates, ""))
}

// include adds a directory of objects that no unit has shaped, with those that it borrows from.
func (s *scratch) include(objects string) error {
	s.alternates = append(s.alternates, objects+"\n")
	return s.write("objects/info/alternates", strings.Join(s.alternates, ""))
}

func (s *scratch) write(name, content string) error {
	return os.WriteFile(filepath.Join(s.dir, name), []byte(content), 0o600)
}

func (s *scratch) remove() error { return os.RemoveAll(s.dir) }

// linkObjects fills dest with links to the loose objects and packs of source
// that are regular files. What cannot be listed stays out, and is missed later.
func linkObjects(source, dest string) error {
	if err := os.Mkdir(dest, 0o700); err != nil {
		return err
	}
	dir, err := safefs.OpenDir(source)
	if safefs.Gone(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer dir.Close()
	groups, _ := fs.ReadDir(dir, ".")
	for _, group := range groups {
		name := group.Name()
		if name != "pack" && len(name) != 2 {
			continue
		}
		files, listErr := fs.ReadDir(dir, name)
		plain := slices.DeleteFunc(slices.Clone(files), func(file fs.DirEntry) bool {
			ext := filepath.Ext(file.Name())
			return !file.Type().IsRegular() || name == "pack" && ext != ".pack" && ext != ".idx"
		})
		if listErr == nil && len(plain) == len(files) {
			err = errors.Join(err, os.Symlink(dir.Path(name), filepath.Join(dest, name)))
			continue
		}
		err = errors.Join(err, os.Mkdir(filepath.Join(dest, name), 0o700))
		for _, file := range plain {
			err = errors.Join(err, os.Symlink(dir.Path(name+"/"+file.Name()), filepath.Join(dest, name, file.Name())))
		}
	}
	return err
}

// patience bounds one batch of questions to a Voucher, or the check of a push.
const patience = 2 * time.Minute

// reader reads a repository's commits, and those of its remotes.
type reader struct {
	*scratch
	*objects
	repo     *Repo
	refStore *refStore
	cancel   context.CancelFunc
	// texts holds the content of some files, by ID.
	texts map[string]string
	// unions holds the answers of mergesByUnion.
	unions map[string]bool
}

func (r *Repo) newReader(ctx context.Context, extraObjects string, sha256 bool, patience time.Duration) (*reader, error) {
	b, err := r.site.openRefStore(string(r.CommonDir))
	if err != nil {
		return nil, err
	}
	s, err := r.newScratch(extraObjects, sha256)
	if err != nil {
		return nil, errors.Join(err, b.common.Close())
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("reading the commits took over %v", patience.Round(time.Second)))
	opened := &reader{s, newObjects(ctx), r, b, cancel, map[string]string{}, map[string]bool{}}
	if err := opened.restart(); err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return opened, nil
}

// startCommit returns the commit that was checked out when the unit started, or nil.
func (r *reader) startCommit() *commit {
	c, _ := r.commitOf(r.repo.refsAtStart(), "HEAD") // A commit that cannot be read has nothing.
	return c
}

// output runs another git. If that was killed or never ran, what it would have said is unknown, and the failure stays in r.failed.
func (r *reader) output(git command.Git, args ...string) (string, error) {
	text, err := git.Output(r.ctx, args...)
	if command.Unfinished(err) {
		r.failed = cmp.Or(r.failed, context.Cause(r.ctx), err)
	}
	return text, err
}

// restart lets git find the objects that have been added to the scratch repository.
func (r *reader) restart() error {
	r.stop()
	return r.start(r.git.Command(r.ctx, "cat-file", "--batch"))
}

// Close ends git, and removes the scratch repository.
func (r *reader) Close() error {
	r.stop()
	r.cancel()
	r.refStore.common.Close()
	return r.remove()
}

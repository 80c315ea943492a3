package history

import (
	"context"
	"errors"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/command"
)

// Store reads objects through a scratch repository, for other packages.
type Store struct {
	scratch *scratch
	objects *objects
}

// Sources says where a Store finds objects.
type Sources struct {
	// Borrowed are object directories that a unit may have shaped. Only their regular files are read.
	Borrowed []string
	// Own is an object directory that we made, or "". It may hold links.
	Own    string
	SHA256 bool
}

// Commit is what a Store tells of one.
type Commit struct {
	ID      string
	Parents []string
	// Author is the whole line, with its time.
	Author, Subject string
}

// OpenStore makes a scratch repository in parent. Writable lists the host paths that a unit can write.
func OpenStore(ctx context.Context, parent string, writable []string, from Sources) (*Store, error) {
	s, err := newScratch(parent, writable, from.Borrowed, from.SHA256)
	if err != nil {
		return nil, err
	}
	if from.Own != "" {
		if err := s.include(from.Own); err != nil {
			return nil, errors.Join(err, s.remove())
		}
	}
	return &Store{s, newObjects(ctx)}, nil
}

// Close ends git, and removes the scratch repository.
func (s *Store) Close() error {
	s.objects.stop()
	return s.scratch.remove()
}

// Git runs in the scratch repository.
func (s *Store) Git() command.Git { return s.scratch.git }

// SetShallow tells Git where history ends, by the content of a repository's "shallow" file.
func (s *Store) SetShallow(list []byte) error {
	var ids strings.Builder
	for id := range strings.FieldsSeq(string(list)) {
		if IsID(id) {
			ids.WriteString(id + "\n")
		}
	}
	return s.scratch.write("shallow", ids.String())
}

// reader starts git if it does not run, or has given up on an object.
func (s *Store) reader() *objects {
	if o := s.objects; o.cmd == nil || o.failed != nil {
		o.stop()
		_ = o.start(s.Git().Command(o.ctx, "cat-file", "--batch")) // the next read returns the error
	}
	return s.objects
}

func export(commits []*commit) []Commit {
	list := make([]Commit, len(commits))
	for i, c := range commits {
		list[i] = Commit{c.id, c.parents, c.author, c.subject}
	}
	return list
}

// Commits returns the commits that ids are or tag, and leaves out the missing.
func (s *Store) Commits(ids ...string) ([]Commit, error) {
	commits, err := s.reader().present(ids)
	return export(commits), err
}

// Ancestry is some commits and all that they reach. It answers many questions with one walk.
type Ancestry struct {
	store    *Store
	ancestry *ancestry
}

// Ancestry leaves out the tips that are missing.
func (s *Store) Ancestry(tips []string) (Ancestry, error) {
	a, err := s.reader().ancestryOfIDs(tips)
	return Ancestry{s, a}, err
}

// Beyond returns up to limit commits that from reaches and the ancestry lacks, newest first.
func (a Ancestry) Beyond(from []string, limit int) ([]Commit, error) {
	starts, err := a.store.reader().present(from)
	if err != nil {
		return nil, err
	}
	commits, err := a.ancestry.beyond(starts, limit)
	return export(commits), err
}

// Cover adds an answer of Beyond.
func (a Ancestry) Cover(commits []Commit) {
	for _, c := range commits {
		a.ancestry.has[a.store.objects.commits[c.ID]] = true
	}
}

// Exclusive is one question to an Ancestry.
func (s *Store) Exclusive(from, not []string, limit int) ([]Commit, error) {
	a, err := s.Ancestry(not)
	if err != nil {
		return nil, err
	}
	return a.Beyond(from, limit)
}

// Lookup returns the ID of the file or link that a commit has at a path, or "". The commit "" is empty.
func (s *Store) Lookup(commitID, name string) (string, error) {
	if commitID == "" {
		return "", nil
	}
	o := s.reader()
	c, err := o.commit(commitID)
	if err != nil {
		return "", err
	}
	e, err := o.lookup(c, name)
	if kind := e.mode & unix.S_IFMT; kind != unix.S_IFREG && kind != unix.S_IFLNK {
		return "", err
	}
	return e.id, err
}

// Changed returns up to limit paths at which two commits differ. The commit "" is empty.
func (s *Store) Changed(from, to string, limit int) (names []string, err error) {
	o := s.reader()
	var roots [2]entry
	for i, id := range []string{from, to} {
		if id == "" {
			continue
		}
		c, err := o.commit(id)
		if err != nil {
			return nil, err
		}
		roots[i] = c.root()
	}
	enough := errors.New("enough")
	err = o.differences("", roots[0], roots[1], func(name string) error {
		if len(names) >= limit {
			return enough
		}
		names = append(names, name)
		return nil
	})
	if errors.Is(err, enough) {
		return names, nil
	}
	return names, err
}

// Blob returns a file's content, unless it is missing or too large.
func (s *Store) Blob(id string) (content string, ok bool) {
	kind, content, err := s.reader().read(id)
	return content, err == nil && kind == "blob"
}

// IsMissing says whether an error of a Store is about an object that it does not have.
func IsMissing(err error) bool { return errors.Is(err, errMissing) }

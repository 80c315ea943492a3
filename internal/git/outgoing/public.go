package outgoing

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// publicPatience bounds the search of what the remote has. What it has not found by then counts as new.
	publicPatience = 20 * time.Second
	// maxBases and maxPaths bound where it looks, and maxMessages how far back among commits' own text.
	maxBases, maxPaths, maxMessages = 4, 100, 200
)

var errFound = errors.New("all has been found")

// publicSearch goes through what the remote has, the likeliest first.
type publicSearch struct {
	*repository
	// see reads all of something, and says whether to go on. The ID is empty unless it is a blob.
	see  func(id string, content io.Reader) (more bool, err error)
	seen map[string]bool
}

// searchPublic shows see the remote's versions of some paths, and then its other files, their names and its latest commits.
// A failure only ends the search, and so can excuse nothing.
func (k *check) searchPublic(paths []string, see func(id string, content io.Reader) (more bool, err error)) {
	if k.repo == nil || len(k.push.Known) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(k.ctx, publicPatience)
	defer cancel()
	s := publicSearch{&repository{ctx: ctx, git: k.repo.git}, see, map[string]bool{}}
	defer s.close()
	bases := k.bases
	if len(bases) == 0 {
		bases = k.push.Known
	}
	bases = bases[:min(len(bases), maxBases)]
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	paths = slices.DeleteFunc(paths, func(name string) bool { return name == "" })
	paths = paths[:min(len(paths), maxPaths)]

	var steps []func() error
	for _, base := range bases {
		if len(paths) > 0 {
			steps = append(steps, func() error { return s.files(base, paths) })
		}
	}
	steps = append(steps, func() error {
		return s.output(bases, "rev-list", "--stdin", "--header", "--max-count="+strconv.Itoa(maxMessages))
	})
	for _, base := range bases {
		steps = append(steps,
			func() error { return s.output(nil, "ls-tree", "-r", "-z", "--name-only", base) },
			func() error { return s.files(base, nil) })
	}
	if len(paths) > 0 {
		steps = append(steps, func() error { return s.versions(k.push.Known, paths) })
	}
	for _, step := range steps {
		if errors.Is(step(), errFound) {
			return
		}
	}
}

func (s publicSearch) show(id string, content io.Reader) error {
	more, err := s.see(id, content)
	if err == nil && !more {
		return errFound
	}
	return err
}

func (s publicSearch) output(input []string, args ...string) error {
	return s.stream(input, func(output *bufio.Reader) error { return s.show("", output) }, args...)
}

func (s publicSearch) blob(e entry) error {
	if !e.isBlob() || s.seen[e.id] {
		return nil
	}
	s.seen[e.id] = true
	err := s.read(e.id, func(o object) error { return s.show(e.id, o) })
	if errors.Is(err, errMissing) {
		return nil // A partial clone lacks most.
	}
	return err
}

// files shows those that a commit has at some paths, or at all.
func (s publicSearch) files(commit string, paths []string) error {
	return s.stream(nil, records(0, func(record string) error {
		// A record is "MODE KIND ID", a tab and a name.
		words := strings.Fields(record)
		return s.blob(entry{words[0], words[2]})
	}), append([]string{"ls-tree", "-r", "-z", commit, "--"}, paths...)...)
}

// versions shows all that some paths have held.
func (s publicSearch) versions(tips, paths []string) error {
	return s.stream(tips, changes(func(string) error { return nil }, func(c change) error { return s.blob(c.entry) }),
		append([]string{"log", "--stdin", "--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "--full-history", "-m", "--root", "--"}, paths...)...)
}

func discard(r io.Reader) error {
	_, err := io.Copy(io.Discard, r)
	return err
}

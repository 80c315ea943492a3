package history

import (
	"path"
	"slices"
	"time"
)

const (
	// publicPatience bounds a search of what a remote has.
	publicPatience = 20 * time.Second
	// maxPublicPaths bounds the paths whose versions it looks at, and maxMessages the commits whose own text it does.
	maxPublicPaths, maxMessages = 100, 200
)

// publicSearch goes through what a remote has. Each of its methods says whether to go on.
type publicSearch struct {
	*reader
	see      func(id, content string) bool
	seen     map[string]bool
	deadline time.Time
}

// Public shows see what the remote has, for as long as that returns true. It begins with the files at some paths, goes on to the
// latest commits' own text and all other files and their names, and ends with those paths' older versions. The ID is empty for a name.
// What is missing, false or too large is passed over, as is all that comes after publicPatience.
func (o *Outgoing) Public(paths []string, see func(id, content string) (more bool)) {
	s := publicSearch{o.checker.reader, see, map[string]bool{}, time.Now().Add(publicPatience)}
	paths = slices.Compact(slices.Sorted(slices.Values(paths)))
	paths = paths[:min(len(paths), maxPublicPaths)]
	if s.versions(o.known, paths) {
		tips, _ := s.present(o.tips) // One that is false excuses nothing.
		tips = slices.Concat(o.known, tips[:min(len(tips), 1)], latest(tips, maxBranches))
		_ = s.versions(tips, paths) && s.messages(tips) && s.trees(tips) && s.versions(s.behind(tips), paths)
	}
	s.resume()
}

// resume starts git again, if it has given up on an object.
func (s publicSearch) resume() bool {
	if s.failed != nil {
		_ = s.restart() // A failure stays in s.failed.
	}
	return s.failed == nil && time.Now().Before(s.deadline)
}

func (s publicSearch) object(id string) bool {
	if s.seen[id] {
		return true
	}
	s.seen[id] = true
	_, content, err := s.read(id)
	return (err != nil || s.see(id, content)) && s.resume()
}

func (s publicSearch) versions(commits []*commit, paths []string) bool {
	for _, c := range commits {
		for _, name := range paths {
			if e, _ := s.lookup(c, name); !s.resume() || e.isFile() && !s.object(e.id) {
				return false
			}
		}
	}
	return true
}

func (s publicSearch) messages(tips []*commit) bool {
	commits, _ := s.exclusive(tips, nil, maxMessages) // A failure stays in s.failed.
	return !slices.ContainsFunc(commits, func(c *commit) bool { return !s.object(c.id) })
}

func (s publicSearch) trees(commits []*commit) bool {
	return !slices.ContainsFunc(commits, func(c *commit) bool { return !s.tree("", c.root()) })
}

func (s publicSearch) tree(dir string, e entry) bool {
	if s.seen[e.id] {
		return true
	}
	s.seen[e.id] = true
	children, _ := s.children(e) // What cannot be read is empty.
	for name, child := range children {
		name = path.Join(dir, name)
		if !s.see("", name) || child.isTree() && !s.tree(name, child) || !child.isTree() && !s.object(child.id) {
			return false
		}
	}
	return s.resume()
}

package history

import (
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
)

// Snapshot is what the refs of a repository and of all its worktrees say.
type Snapshot struct {
	// Refs maps each ref that is not symbolic to its ID. A detached HEAD is there by its path from the common directory.
	Refs map[string]string
	// Heads maps the path of each HEAD to the commit that it leads to, or "".
	Heads map[string]string
	// Stashes lists the stash's entries, oldest first, and then the autostashes of commands that have stopped.
	Stashes []string
	// Usable says that HEAD and the place of the refs are there, without which git sees no repository.
	Usable bool
	// Err is set if there are too many refs to read them all.
	Err error
}

// ReadSnapshot reads a common directory. dir opens it, as ".", and the directories in it. What cannot be read is left out.
func ReadSnapshot(dir func(name string) fs.FS, reftable bool) Snapshot {
	common := dir(".")
	read := func(own fs.FS, shared bool) (refValues, []RefFile) {
		reader := refReader{seen: map[string]bool{}}
		switch {
		case reftable:
			reader.stack(own)
		case shared:
			reader.plain(View{GitDir: own, CommonDir: own})
		default:
			reader.file(own, "HEAD")
		}
		return (&Repo{Reftable: reftable}).parseRefs(reader.files), reader.files
	}
	refs, files := read(common, true)
	_, refsErr := fs.ReadDir(common, "refs")
	s := Snapshot{Refs: map[string]string{}, Heads: map[string]string{"HEAD": ""}}
	s.Usable = refsErr == nil && refs["HEAD"] != "" && refs["HEAD"] != unreadable && len(optional(common, "HEAD")) > 0
	if tooMany(files) {
		s.Err = errTooManyRefs
	}
	linked, _ := fs.ReadDir(common, "worktrees") // most repositories have none
	for _, entry := range linked {
		name := path.Join("worktrees", entry.Name())
		own, _ := read(dir(name), false)
		refs[name+"/HEAD"], s.Heads[name+"/HEAD"] = own["HEAD"], ""
	}
	for name, value := range refs {
		// A reftable also holds ORIG_HEAD and the like, which keep nothing for long.
		if _, isHead := s.Heads[name]; IsID(value) && (isHead || strings.HasPrefix(name, "refs/")) {
			s.Refs[name] = value
		}
	}
	for name := range s.Heads {
		if id := refs.resolve(name); IsID(id) {
			s.Heads[name] = id
		}
	}
	if newest := s.Refs[stashRef]; newest != "" {
		s.Stashes = stashes(common, files, reftable, func() int { return len(newest) / 2 })
		if !slices.Contains(s.Stashes, newest) {
			s.Stashes = append(s.Stashes, newest)
		}
	}
	for _, head := range slices.Sorted(maps.Keys(s.Heads)) {
		for _, name := range []string{"MERGE_AUTOSTASH", "rebase-merge/autostash", "rebase-apply/autostash"} {
			if id := strings.TrimSpace(string(optional(common, path.Join(path.Dir(head), name)))); IsID(id) {
				s.Stashes = append(s.Stashes, id)
			}
		}
	}
	return s
}

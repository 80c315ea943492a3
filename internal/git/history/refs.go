package history

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/internal/safefs"
)

const (
	// maxRefBytes bounds all the files that hold one repository's refs, together.
	maxRefBytes = 256 << 20
	maxRefFiles = 1_000_000
	maxLogBytes = 16 << 20
	// maxSymbolic is how many symbolic refs git follows.
	maxSymbolic = 5
	// unreadable stands for the ID of a ref that cannot be read.
	unreadable = "unreadable"
)

var errTooManyRefs = fmt.Errorf("they take over %d files or %d MiB; run git pack-refs --all, or delete some", maxRefFiles, maxRefBytes>>20)

// RefFile is a file that holds refs. Most runs move none, so the files are
// compared before any is parsed.
type RefFile struct {
	Name   safefs.Name `json:"name"`
	Data   []byte      `json:"data,omitempty"`
	Broken bool        `json:"broken,omitempty"`
	// pastLimit says that it counts as broken because there is too much to read.
	pastLimit bool
}

func tooMany(files []RefFile) bool {
	return slices.ContainsFunc(files, func(f RefFile) bool { return f.pastLimit })
}

func (f RefFile) equal(other RefFile) bool {
	return f.Name == other.Name && f.Broken == other.Broken && bytes.Equal(f.Data, other.Data)
}

type refReader struct {
	files []RefFile
	bytes int64
	seen  map[string]bool
}

func (r *Repo) readRefFiles(view View) []RefFile {
	reader := refReader{seen: map[string]bool{}}
	if !r.Reftable {
		reader.plain(view)
		return reader.files
	}
	reader.stack(view.CommonDir)
	if r.GitDir == r.CommonDir {
		return reader.files
	}
	// A linked worktree has a stack of its own, for its HEAD.
	own := refReader{seen: map[string]bool{}}
	own.stack(view.GitDir)
	return append(reader.files, own.files...)
}

func (r *refReader) plain(view View) {
	r.file(view.CommonDir, "packed-refs")
	r.file(view.GitDir, "HEAD")
	r.directory(view.CommonDir, "refs")
	// A symbolic ref may name a file outside refs/, as ORIG_HEAD is.
	for i := 0; i < len(r.files); i++ {
		if target, ok := symbolic(looseValue(r.files[i].Data)); ok && !strings.HasPrefix(target, "refs/") {
			r.file(view.GitDir, target)
		}
	}
}

func (r *refReader) directory(dir fs.FS, name string) {
	entries, err := fs.ReadDir(dir, name)
	if full := len(r.files)+len(entries) > maxRefFiles; full || err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.files = append(r.files, RefFile{Name: safefs.Name(name), Broken: true, pastLimit: full})
		return
	}
	for _, entry := range entries {
		if child := name + "/" + entry.Name(); entry.IsDir() {
			r.directory(dir, child)
		} else if !strings.HasSuffix(child, ".lock") {
			r.file(dir, child)
		}
	}
}

func (r *refReader) file(dir fs.FS, name string) []byte {
	if r.seen[name] {
		return nil
	}
	r.seen[name] = true
	data, err := readFile(dir, name, maxRefBytes-r.bytes)
	if !errors.Is(err, fs.ErrNotExist) {
		r.bytes += int64(len(data))
		_, full := errors.AsType[safefs.TooLarge](err)
		// The copy leaves behind the room that reading took.
		r.files = append(r.files, RefFile{Name: safefs.Name(name), Data: bytes.Clone(data), Broken: err != nil, pastLimit: full})
	}
	return data
}

func readFile(dir fs.FS, name string, limit int64) ([]byte, error) {
	file, err := dir.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return safefs.ReadAll(file, limit)
}

// optional reads a file whose absence excuses nothing.
func optional(dir fs.FS, name string) []byte {
	data, _ := readFile(dir, name, maxLogBytes)
	return data
}

// refValues maps each ref to an ID, to "ref: NAME" or to unreadable.
type refValues map[string]string

func (r *Repo) parseRefs(files []RefFile) refValues {
	refs := refValues{}
	for _, file := range files {
		switch name := string(file.Name); {
		case file.Broken:
			refs[name] = unreadable
		case r.Reftable:
			if name != tableList && !refs.addTable(file.Data) {
				refs[name] = unreadable
			}
		case name == "packed-refs":
			refs.addPacked(string(file.Data))
		default:
			refs[name] = looseValue(file.Data)
		}
	}
	if r.Reftable {
		maps.DeleteFunc(refs, func(_, value string) bool { return value == "" })
	}
	return refs
}

func (refs refValues) addPacked(data string) {
	for line := range strings.Lines(data) {
		if line[0] == '#' || line[0] == '^' {
			continue
		}
		id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		// Of two lines for one name, git may find either.
		id = strings.ToLower(id)
		if !IsID(id) || !validRef(name) || refs[name] != "" {
			refs["packed-refs"] = unreadable
		} else {
			refs[name] = id
		}
	}
}

func looseValue(data []byte) string {
	const maxLoose = 8 << 10
	if len(data) > maxLoose {
		return unreadable
	}
	if target, ok := strings.CutPrefix(string(data), "ref:"); ok {
		target = strings.Trim(target, " \t\r\n")
		if validRef(target) {
			return "ref: " + target
		}
		return unreadable
	}
	if words := strings.Fields(strings.ToLower(string(data))); len(words) > 0 && IsID(words[0]) {
		return words[0]
	}
	return unreadable
}

func symbolic(value string) (target string, ok bool) { return strings.CutPrefix(value, "ref: ") }

// resolve returns a ref's ID, unreadable, or "" if it has none.
func (refs refValues) resolve(name string) string {
	for range maxSymbolic + 1 {
		target, ok := symbolic(refs[name])
		if !ok {
			return refs[name]
		}
		name = target
	}
	return unreadable
}

// IsID says whether s is a whole object ID.
func IsID(s string) bool {
	return (len(s) == 40 || len(s) == 64) && strings.Trim(s, "0123456789abcdef") == ""
}

// validRef follows git-check-ref-format(1).
func validRef(name string) bool {
	for part := range strings.SplitSeq(name, "/") {
		if part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock") {
			return false
		}
	}
	return !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || strings.ContainsRune("\x7f~^:?*[\\", r) }) &&
		!strings.Contains(name, "..") && !strings.Contains(name, "@{") && !strings.HasSuffix(name, ".")
}

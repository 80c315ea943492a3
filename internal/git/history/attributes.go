package history

import (
	"fmt"
	"path"
	"strings"

	"agent-supervisor/internal/git/ignore"
)

// attributeFiles returns the files of a commit that can give a path attributes, by their paths.
func (r *reader) attributeFiles(c *commit, name string) map[string]entry {
	files := map[string]entry{}
	for _, file := range ignore.AttributeFiles(name) {
		if e := r.versionAt(c, file); e.isFile() {
			files[file] = e
		}
	}
	return files
}

// mentions says whether one of those files has an attribute, for whichever path.
func (r *reader) mentions(c *commit, name, attribute string) bool {
	for _, file := range r.attributeFiles(c, name) {
		if text, _ := r.text(file); strings.Contains(text, attribute) {
			return true
		}
	}
	return false
}

// asksForCRLF says whether git may convert a path's line ends, under the attributes of a commit.
func (v *Voucher) asksForCRLF(c *commit, name string) bool {
	return v.crlf || v.mentions(c, name, "eol=crlf")
}

// mergesByUnion says whether the commit that the unit started on has git keep both sides of a conflict in a path.
func (r *reader) mergesByUnion(name string) bool {
	union, known := r.unions[name]
	if !known {
		start := r.startCommit()
		union = r.mentions(start, name, "merge=union") && r.mergeDriver(start, name) == "union"
		r.unions[name] = union
	}
	return union
}

// mergeDriver asks git, which before 2.40 reads a commit's attributes only from an index. It is "" if that fails.
func (r *reader) mergeDriver(c *commit, name string) string {
	git := r.git.With("GIT_INDEX_FILE=" + path.Join(r.dir, fmt.Sprint("attributes", len(r.unions))))
	stage := []string{"update-index", "--add"}
	for file, e := range r.attributeFiles(c, name) {
		stage = append(stage, "--cacheinfo", fmt.Sprintf("%o,%s,%s", e.mode, e.id, file))
	}
	if _, err := r.output(git, stage...); err != nil {
		return ""
	}
	answer, _ := r.output(git, "check-attr", "--cached", "-z", "merge", "--", name)
	return strings.TrimSuffix(strings.TrimPrefix(answer, name+"\x00merge\x00"), "\x00")
}

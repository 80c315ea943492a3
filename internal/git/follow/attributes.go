package follow

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// attributesRule is as path.left events name it.
const attributesRule = "git attributes"

// conversions are the attributes that a unit may not change for a file with some guard, or a stronger one.
var conversions = []struct {
	attribute string
	guard     mounts.Kind
}{
	{"working-tree-encoding", mounts.Protect}, // The host's next checkout would garble the file.
	{"filter", mounts.Hide},                   // Its next commit may store a secret that git-crypt would have encrypted.
}

func (w *Watch) leadsToGuarded(dir string) bool {
	r, refused := w.unit.Plan().At(dir).Refusal()
	return refused && (r.Kind == mounts.Pin || r.Way)
}

// attributeFiles lists the files of the work tree that can give a guarded one its attributes.
func (c steeringCheck) attributeFiles() []string {
	if s := c.steering; len(s.hosts)+len(s.staged)+len(s.committed) == 0 {
		return nil
	}
	var files []string
	for _, guarded := range c.unit.Plan().Guarded() {
		if name, inside := safefs.Rel(c.tree.root, guarded); inside {
			files = append(files, ignore.AttributeFiles(name)...)
		}
	}
	slices.Sort(files)
	return slices.Compact(files)
}

// changedAttributes is a comparison, which stops at the first tracked file that it finds.
func (c steeringCheck) changedAttributes(name string, before, after []byte) []string {
	if bytes.Equal(before, after) {
		return nil
	}
	dir := strings.TrimSuffix(name, ignore.AttributesFile)
	for _, conversion := range conversions {
		attribute := conversion.attribute
		if !strings.Contains(string(before)+string(after), attribute) {
			continue
		}
		staged, err := c.staged()
		if err != nil {
			return nil // Git can do nothing with an index that cannot be read.
		}
		was, is := ignore.Attribute(string(before), attribute), ignore.Attribute(string(after), attribute)
		for _, entry := range staged.Entries {
			rel, inside := strings.CutPrefix(entry.Name, dir)
			if !inside {
				continue
			}
			r, guarded := c.unit.Plan().At(path.Join(c.tree.root, entry.Name)).Refusal()
			if guarded && r.Kind >= conversion.guard && was(rel) != is(rel) {
				return []string{"the " + attribute + " of the " + r.Kind.String() + " file " + entry.Name}
			}
		}
	}
	return nil
}

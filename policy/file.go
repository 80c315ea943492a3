package policy

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/held"
	"agent-supervisor/internal/safefs"
)

// FileName is the usual name of a workload file.
const FileName = "supervisor.yaml"

var fileNames = held.WorkloadNames

const (
	maxWorkloads = 128
	maxExtends   = 16 // workloads in one chain
)

// File is a workload file that is well formed. A nil File has no workloads.
type File struct {
	Path    string  // absolute; its directory has no symbolic links
	Content []byte  // as it was read
	Grants  []Grant // what it sets that needs trust
	// Found says that nobody named the file, so that it may be a stranger's.
	Found     bool
	workloads map[shortName]workloadSpec
	// dir is where its relative paths start: its own directory, or the same in a worktree.
	dir string
}

// Open reads and parses the named workload file or, with no name, the one in dir. It
// returns nil if there is none to find.
func Open(name, dir string) (*File, error) {
	if name != "" {
		return readFile(nil, absolute(dir, name), false)
	}
	return findFile(nil, dir)
}

// findFile takes the file of a worktree that the user did not fill from the work tree that it came from.
func findFile(files *held.View, dir string) (*File, error) {
	if filepath.IsAbs(dir) {
		dir = safefs.Trace(dir).Path
	}
	present := filesIn(files, dir)
	if origin, derived := files.Origin(dir); derived && !slices.ContainsFunc(present, files.IsUsers) {
		if there := filesIn(files, origin); len(there) > 0 {
			file, err := readSole(files, there)
			if err == nil {
				file.dir = dir
			}
			return file, err
		}
	}
	return readSole(files, present)
}

func readSole(files *held.View, present []string) (*File, error) {
	switch len(present) {
	case 0:
		return nil, nil
	case 1:
		return readFile(files, present[0], true)
	default:
		return nil, fmt.Errorf("both %s and %s exist; remove one, or choose with -f", present[0], filepath.Base(present[1]))
	}
}

// FilesIn returns the paths in dir that have the name of a workload file.
func FilesIn(dir string) []string { return filesIn(nil, dir) }

func filesIn(files *held.View, dir string) []string {
	var present []string
	for _, name := range fileNames {
		path := filepath.Join(dir, name)
		version, known := files.File(path)
		if _, err := os.Lstat(path); version.Exists || !known && err == nil {
			present = append(present, path)
		}
	}
	return present
}

// resolvedDir resolves the links in a path but for its last name.
func resolvedDir(path string) string {
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	if err != nil {
		return path
	}
	return filepath.Join(dir, filepath.Base(path))
}

func readFile(files *held.View, path string, found bool) (*File, error) {
	content, err := readBounded(files, path, found)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, fmt.Errorf("the workload file %s does not exist; check the path, or write one with \"supervisor init\"", path)
	case errors.Is(err, safefs.TooLarge(maxFileSize)):
		return nil, tooLarge(path)
	case err != nil:
		return nil, fmt.Errorf("cannot read the workload file: %w; name another with -f", err)
	}
	f, err := Parse(resolvedDir(path), content)
	if err != nil {
		return nil, err
	}
	f.Found = found
	return f, nil
}

// readBounded lets a named file be a pipe. One that is found must not make us wait.
func readBounded(files *held.View, path string, found bool) ([]byte, error) {
	if version, known := files.File(path); known && version.Exists {
		return version.Content, nil
	}
	if info, err := os.Stat(path); found && err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return safefs.ReadAll(file, maxFileSize)
}

func tooLarge(path string) error {
	return fmt.Errorf("%s is larger than the limit of %d KiB; use patterns and \"extends\" to say it shorter", path, maxFileSize>>10)
}

// Parse checks the content of a workload file. It does not look at the machine:
// path, which must be absolute, is only where the file's relative paths will
// start from, and its name in messages. The result counts as named, and so as
// trusted; set Found for content that may be a stranger's.
func Parse(path string, content []byte) (*File, error) {
	if len(content) > maxFileSize {
		return nil, tooLarge(path)
	}
	root, err := parseTree(path, content)
	if err != nil {
		return nil, err
	}
	// The version goes first: a newer file's keys are not mistakes.
	if i := root.index("version"); i >= 0 {
		root.pairs[0], root.pairs[i] = root.pairs[i], root.pairs[0]
	} else if root.index("workloads") >= 0 {
		return nil, root.at.errorf("the file lacks a version; add \"version: %s\" as its first line", fileVersion)
	}
	var d decoder
	var spec fileSpec
	if err := d.decode(root, reflect.ValueOf(&spec).Elem(), wholeFile, true); err != nil {
		return nil, err
	}
	if len(spec.Workloads) == 0 {
		return nil, root.at.errorf("no workloads; add one, such as \"workloads: {default: {}}\"")
	}
	if len(spec.Workloads) > maxWorkloads {
		return nil, root.at.errorf("more than the limit of %d workloads; split the file, and choose one with -f", maxWorkloads)
	}
	return &File{Path: path, Content: content, Grants: append(d.grants, takeovers(root)...), workloads: spec.Workloads, dir: filepath.Dir(path)}, nil
}

// takeovers are the workloads that have a preset's name. Whoever asks for the
// preset would get them, and hand them the secrets that were meant for it.
func takeovers(root *node) []Grant {
	var grants []Grant
	for _, top := range root.pairs {
		for _, p := range top.value.pairs {
			if slices.Contains(agents.Presets(), p.key.text) {
				grants = append(grants, Grant{top.key.text + "." + p.key.text, p.key.at.Line, "(runs in place of the preset of this name)"})
			}
		}
	}
	return grants
}

// Workloads returns the names of the file's workloads, sorted.
func (f *File) Workloads() []string {
	if f == nil {
		return nil
	}
	var names []string
	for _, name := range slices.Sorted(maps.Keys(f.workloads)) {
		names = append(names, string(name))
	}
	return names
}

// Composed returns the names of the workloads that take services from a Compose file.
func (f *File) Composed() []string {
	return slices.DeleteFunc(f.Workloads(), func(name string) bool {
		spec, _, _ := f.flatten(name) // One that cannot be flattened cannot run.
		return !spec.Compose.isSet()
	})
}

func (f *File) has(name string) bool {
	if f == nil {
		return false
	}
	_, ok := f.workloads[shortName(name)]
	return ok
}

// flatten merges a workload or a preset with all that it extends. A workload
// that extends its own name means the preset. The file may be nil.
func (f *File) flatten(name string) (spec workloadSpec, preset string, err error) {
	var chain []workloadSpec
	var names []string
	next := setting[string]{value: name}
	for f.has(next.value) && !slices.Contains(names, next.value) {
		if len(chain) == maxExtends {
			return spec, "", next.at.errorf("\"extends\" goes deeper than the limit of %d workloads", maxExtends)
		}
		link := f.workloads[shortName(next.value)]
		chain, names, next = append(chain, link), append(names, next.value), link.Extends
	}
	switch {
	case next.value == "":
	case slices.Contains(agents.Presets(), next.value) && (!f.has(next.value) || names[len(names)-1] == next.value):
		base, err := readPreset(next.value)
		if err != nil {
			return spec, "", err
		}
		chain, preset = append(chain, base), next.value
	case f.has(next.value):
		return spec, "", next.at.errorf("\"extends\" goes in a circle: %s -> %s; remove one link", strings.Join(names, " -> "), next.value)
	default:
		err := fmt.Errorf("no workload or preset %q; %s", next.value, suggest(next.value, append(f.Workloads(), agents.Presets()...)))
		if next.isSet() {
			return spec, "", next.at.errorf("%w", err)
		}
		return spec, "", fmt.Errorf("%w (a command goes after --)", err)
	}
	slices.Reverse(chain)
	return merge(chain...), preset, nil
}

const presetSource = "preset "

func (o Origin) isPreset() bool { return strings.HasPrefix(o.Source, presetSource) }

func readPreset(name string) (workloadSpec, error) {
	var spec workloadSpec
	root, err := parseTree(presetSource+name, []byte(agents.Named(name).Workload))
	if err != nil {
		return spec, err
	}
	root.dropLines()
	err = new(decoder).decode(root, reflect.ValueOf(&spec).Elem(), name, false)
	return spec, err
}

// dropLines is for a source that the user cannot open.
func (n *node) dropLines() {
	n.at.Line = 0
	for _, item := range n.items {
		item.dropLines()
	}
	for _, p := range n.pairs {
		p.value.dropLines()
	}
}

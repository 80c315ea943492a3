// Package scaffold looks at a repository and drafts its first workload file.
// The draft sets nothing that needs trust, since the repository chose its content.
package scaffold

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/policy"
)

const (
	maxDepth   = 4  // how far down it looks
	maxEntries = 12 // how many patterns make a list that is still read
)

var (
	skipped = []string{".git", "node_modules", "vendor", ".venv", "venv", "target"}
	// An agent that may edit the expected output can pass any test.
	expectedDirs  = []string{"golden", "goldens", "__snapshots__", "snapshots"}
	expectedKinds = []string{".golden", ".snap"}
	// These run later, outside the unit.
	laterFiles = []string{
		".gitlab-ci.yml", ".circleci", ".buildkite", "Jenkinsfile", ".github/actions", ".github/CODEOWNERS",
		".pre-commit-config.yaml", "lefthook.yml", ".githooks", ".devcontainer",
	}
)

// canaryName is the variable that gets a made-up credential.
const canaryName = "DEPLOY_TOKEN"

// Draft returns a workload file for this tree, and what its user should know about it.
func Draft(tree fs.FS) (file string, notes []string) {
	p := project{tree}
	protect, hide := survey(tree)
	container, hosts := p.devcontainer(), p.hosts()
	setup, setupNotes := p.setup()
	var b strings.Builder
	fmt.Fprintf(&b, `# What a unit may do in this repository. "supervisor check" checks this file, and
# "supervisor explain PATH" says what it means for one path.
version: 1
workloads:
  default:
    command: %s
%s    # Keep downloads and build results for the next unit of this repository.
    cache: true
    # Read-only, besides agents' instructions and settings, git hooks and this file.
    protect:%s
    # Not even readable.
    hide:%s
    # A made-up credential: if it is ever printed, the audit says so.
    canaries: [{env: %s}]
%s
    # The keys below take effect after "supervisor trust".
    # extends: %s # an agent's preset; remove "command" to run the agent
`, p.command(), setup, list(protect), list(hide), canaryName, variables(container), suggestedPreset(tree))
	compose, composeNotes := p.compose()
	b.WriteString(compose)
	notes = slices.Concat(container.notes, setupNotes, composeNotes)
	if container.image != "" {
		fmt.Fprintf(&b, "    # image: %q\n", container.image)
		notes = append(notes, fmt.Sprintf(`to run in the dev container's image, uncomment "image", then run "supervisor image pull %s" and "supervisor trust"`, container.image))
	}
	if len(hosts) > 0 {
		notes = append(notes, fmt.Sprintf(`a unit has no network; to let it download from %s, uncomment "network" and run "supervisor trust"`, strings.Join(hosts, " ")))
	}
	fmt.Fprintf(&b, "    # network: {%s}\n    # mounts: [{source: ~/data}]\n", network(hosts, container.ports))
	return b.String(), notes
}

// Save writes a draft to the current directory, unless that has a workload file.
func Save(draft string) error {
	if present := policy.FilesIn("."); len(present) > 0 {
		return fmt.Errorf("%s already exists; edit it, or see a fresh draft with \"supervisor init --print\"", present[0])
	}
	file, err := os.OpenFile(policy.FileName, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return fmt.Errorf("%w; run it in a directory that you can write to", err)
	}
	_, err = file.WriteString(draft)
	if err := errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(policy.FileName))
	}
	return nil
}

func variables(d devcontainer) string {
	if len(d.plain)+len(d.tied) == 0 {
		return ""
	}
	block := "    # From the dev container. Those in comments name a path of its image, or pass on your own value.\n"
	if len(d.plain) == 0 {
		return block + "    # env:\n    #   " + strings.Join(d.tied, "\n    #   ") + "\n"
	}
	block += "    env:\n      " + strings.Join(d.plain, "\n      ") + "\n"
	for _, line := range d.tied {
		block += "      # " + line + "\n"
	}
	return block
}

func network(hosts, ports []string) string {
	var keys []string
	if len(hosts)+len(ports) == 0 {
		hosts = []string{"*.example.com"}
	}
	if len(hosts) > 0 {
		keys = append(keys, `allow: ["`+strings.Join(hosts, `", "`)+`"]`)
	}
	if len(ports) > 0 {
		keys = append(keys, "publish: ["+strings.Join(ports, ", ")+"]")
	}
	return strings.Join(keys, ", ")
}

// suggestedPreset is that of the first agent whose files are present.
func suggestedPreset(tree fs.FS) string {
	for _, a := range append([]agents.Agent{agents.Named(agents.Suggested)}, agents.All()...) {
		for _, sign := range a.Signs {
			if _, err := fs.Lstat(tree, sign); err == nil {
				return a.Name
			}
		}
	}
	return agents.Suggested
}

// survey passes over what it cannot read: it only suggests.
func survey(tree fs.FS) (protect, hide []string) {
	later := slices.Concat(laterFiles, agents.Collect(func(a agents.Agent) []string { return a.Drafted }))
	_ = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return nil
		}
		base, kind := entry.Name(), path.Ext(name)
		switch {
		case slices.Contains(later, name):
			protect = append(protect, name)
		case entry.IsDir() && slices.Contains(expectedDirs, base):
			protect = append(protect, patternFor(name, base, protect))
		case entry.IsDir() && !slices.Contains(skipped, base) && strings.Count(name, "/") < maxDepth:
			return nil
		case entry.IsDir():
		case slices.Contains(expectedKinds, kind):
			protect = append(protect, "**/*"+kind)
		case secretName(base) != "" && !credential.IsTemplate(name):
			hide = append(hide, patternFor(name, secretName(base), hide))
		}
		protect, hide = slices.Compact(protect), slices.Compact(hide)
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return protect, hide
}

func secretName(base string) string {
	for _, glob := range credential.FilePatterns {
		if ok, _ := path.Match(glob, base); ok {
			return glob
		}
	}
	return ""
}

// patternFor names the path itself, or else its whole kind if the list is long
// or the name is not plain text.
func patternFor(name, kind string, sofar []string) string {
	odd := func(r rune) bool { return !strconv.IsPrint(r) }
	if len(sofar) >= maxEntries || !utf8.ValidString(name) || strings.ContainsFunc(name, odd) || strings.ContainsAny(name[:1], "!~") {
		return "**/" + kind
	}
	return glob.Literal(name)
}

func list(patterns []string) string {
	if len(patterns) == 0 {
		return " []"
	}
	slices.Sort(patterns)
	var b strings.Builder
	for _, glob := range slices.Compact(patterns) {
		b.WriteString("\n      - " + strconv.Quote(glob))
	}
	return b.String()
}

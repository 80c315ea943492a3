// Package scaffold looks at a repository and drafts its first workload file.
// The draft sets nothing that needs trust, since the repository chose its content.
package scaffold

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"agent-supervisor/policy"
)

const (
	maxDepth   = 4  // how far down it looks
	maxEntries = 12 // how many patterns make a list that is still read
)

// sign is a file whose presence suggests a setting. The first that is present wins.
type sign struct{ file, setting string }

var (
	commandSigns = []sign{
		{"go.mod", "[go, test, ./...]"}, {"Cargo.toml", "[cargo, test]"}, {"package.json", "[npm, test]"},
		{"pyproject.toml", "[python3, -m, pytest]"}, {"Makefile", "[make]"}, {".", "[sh]"},
	}
	presetSigns = []sign{
		{".codex", "codex"}, {".claude", "claude-code"}, {"CLAUDE.md", "claude-code"}, {".gemini", "gemini"},
		{"GEMINI.md", "gemini"}, {".aider.conf.yml", "aider"}, {".", "codex"},
	}
	skipped = []string{".git", "node_modules", "vendor", ".venv", "target"}
	// An agent that may edit the expected output can pass any test.
	expectedDirs  = []string{"golden", "goldens", "__snapshots__", "snapshots"}
	expectedKinds = []string{".golden", ".snap"}
	// These run later, outside the unit.
	laterFiles = []string{
		".gitlab-ci.yml", ".circleci", ".buildkite", "Jenkinsfile", ".github/actions", ".github/CODEOWNERS",
		".pre-commit-config.yaml", "lefthook.yml", ".githooks", ".devcontainer", ".aider.conf.yml",
	}
	secretNames  = []string{".env", ".env.*", ".netrc", "*.tfstate", "id_rsa", "id_ed25519"}
	exampleKinds = []string{".example", ".sample", ".template", ".dist"}
)

// Draft returns a workload file for this tree.
func Draft(tree fs.FS) string {
	protect, hide := survey(tree)
	var b strings.Builder
	fmt.Fprintf(&b, `# What a unit may do in this repository. "supervisor check" checks this file, and
# "supervisor explain PATH" says what it means for one path.
version: 1
workloads:
  default:
    command: %s
    # Read-only, besides agents' instructions and settings, git hooks and this file.
    protect:%s
    # Not even readable.
    hide:%s
    # A made-up credential: if it is ever printed, the audit says so.
    canaries: [{env: DEPLOY_TOKEN}]

    # The keys below take effect after "supervisor trust".
    # extends: %s # an agent's preset; remove "command" to run the agent
    # network: {allow: ["*.example.com"]}
    # mounts: [{source: ~/data}]
`, firstSign(tree, commandSigns), list(protect), list(hide), firstSign(tree, presetSigns))
	return b.String()
}

func firstSign(tree fs.FS, signs []sign) string {
	for _, s := range signs[:len(signs)-1] {
		if _, err := fs.Lstat(tree, s.file); err == nil {
			return s.setting
		}
	}
	return signs[len(signs)-1].setting
}

// survey passes over what it cannot read: it only suggests.
func survey(tree fs.FS) (protect, hide []string) {
	_ = fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, _ error) error {
		if entry == nil {
			return nil
		}
		base, kind := entry.Name(), path.Ext(name)
		switch {
		case slices.Contains(laterFiles, name):
			protect = append(protect, name)
		case entry.IsDir() && slices.Contains(expectedDirs, base):
			protect = append(protect, patternFor(name, base, protect))
		case entry.IsDir() && !slices.Contains(skipped, base) && strings.Count(name, "/") < maxDepth:
			return nil
		case entry.IsDir():
		case slices.Contains(expectedKinds, kind):
			protect = append(protect, "**/*"+kind)
		case secretName(base) != "" && !slices.Contains(exampleKinds, kind):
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
	for _, glob := range secretNames {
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
	return policy.Literal(name)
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

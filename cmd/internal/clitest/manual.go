package clitest

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// Pages returns the text of each page of the manual, by its path from the checkout's top.
func Pages(t *testing.T, top string) map[string]string {
	names, _ := fs.Glob(os.DirFS(top), "docs/*.md")
	below, _ := fs.Glob(os.DirFS(top), "docs/*/*.md")
	pages := map[string]string{}
	for _, name := range slices.Concat(names, below, []string{"README.md", "CHANGELOG.md"}) {
		page, err := os.ReadFile(filepath.Join(top, name))
		if err != nil {
			t.Fatal(err)
		}
		pages[name] = string(page)
	}
	return pages
}

// code matches a block for the shell, a line at a prompt, and code within a sentence.
var code = regexp.MustCompile("(?s:```sh\n.*?```)|(?m:^\\$ .*)|`[^`\n]+`")

// Manual wants each command and flag that the manual shows after the program's name to exist.
// It passes over the commands that only a unit has.
func Manual(t *testing.T, top, program string, root *cobra.Command, inUnit ...string) {
	root.InitDefaultCompletionCmd()
	shown := regexp.MustCompile("(?m)(?:^|`|[$|] )" + program + " ([^`\n#|>;&]+)")
	found := 0
	for name, page := range Pages(t, top) {
		for _, match := range shown.FindAllStringSubmatch(strings.Join(code.FindAllString(page, -1), "\n"), -1) {
			line, _, _ := strings.Cut(match[1], " -- ")
			words := strings.Fields(line)
			if len(words) == 0 || slices.Contains(inUnit, words[0]) {
				continue
			}
			if fault := unknownIn(root, words); fault != "" {
				t.Errorf("%s: %q: there is no %s", name, match[0], fault)
			}
			found++
		}
	}
	if found == 0 {
		t.Errorf("the manual never shows %s", program)
	}
}

func unknownIn(root *cobra.Command, words []string) string {
	cmd, _, err := root.Find(words)
	switch {
	case err != nil || cmd == root && !strings.HasPrefix(words[0], "-"):
		return "command " + words[0]
	case cmd.DisableFlagParsing:
		return ""
	}
	cmd.InitDefaultHelpFlag()
	for _, word := range words {
		name, isFlag := strings.CutPrefix(strings.Trim(word, "[]"), "--")
		name, _, _ = strings.Cut(name, "=")
		if isFlag && name != "" && cmd.Flag(name) == nil {
			return "flag --" + name
		}
	}
	return ""
}

package agents

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestEachAgentIsComplete(t *testing.T) {
	seen := map[string]bool{"": true}
	for _, a := range All() {
		hasPreset := !reflect.ValueOf(a.Preset).IsZero()
		for lack, lacks := range map[string]bool{
			"a name of its own":           seen[a.Name],
			"files to protect, or rules":  a.Protected == nil && a.readRules == nil,
			"the preset that it suggests": a.Signs != nil && !hasPreset,
			"a part of its preset":        hasPreset && (a.Install == "" || a.Home == "" || a.Settings == nil || a.History == nil || a.Transcripts == nil || a.Services == nil),
			"a workload that runs it":     hasPreset && !strings.Contains(a.Workload, "command: ["+a.Program+"]"),
			"a way to hear the rules":     hasPreset && !a.Hooked && !strings.Contains(a.Launch, RulesFile),
		} {
			if lacks {
				t.Errorf("%q lacks %s", a.Name, lack)
			}
		}
		seen[a.Name] = true
	}
	if !slices.Contains(Presets(), Suggested) {
		t.Errorf("%s is no preset", Suggested)
	}
}

// A switch or a table on agents needs a string with one's name, or with the name of its directory.
func TestNoOtherSourceNamesAnAgent(t *testing.T) {
	names := func(text string) bool {
		return slices.ContainsFunc(All(), func(a Agent) bool {
			own := slices.Concat(a.Private, a.Importers, a.CertificateEnv, a.Clouds, []string{a.Home, a.HomeEnv, a.Worktrees})
			return text != "" && (text == a.Name || text == a.Program) ||
				slices.ContainsFunc(strings.Fields(text), func(word string) bool { return slices.Contains(own, word) })
		})
	}
	const root = "../../"
	skipped := []string{"build", "test", "tools", "internal/agents", "internal/rig"}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		if slices.Contains(skipped, strings.TrimPrefix(path, root)) {
			return fs.SkipDir
		}
		if err != nil || filepath.Ext(path) != ".go" || strings.HasSuffix(path, "_test.go") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		for node := range ast.Preorder(file) {
			if literal, ok := node.(*ast.BasicLit); ok {
				if text, _ := strconv.Unquote(literal.Value); names(text) {
					t.Errorf("%s has %.80q; give Agent a field for it", path, text)
				}
			}
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

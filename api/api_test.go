// Package api holds the list of all that the public Go packages export.
package api

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

var update = flag.Bool("update", false, "write api.txt anew")

const module = "agent-supervisor/"

var public = []string{"audit", "audit/findings", "images", "mounts", "policy", "sandbox", "supervisor", "supervisor/identity", "supervisor/redact"}

func goList(t *testing.T, args ...string) []string {
	cmd := exec.Command("go", append([]string{"list"}, args...)...)
	cmd.Dir, cmd.Stderr = "..", os.Stderr
	output, err := cmd.Output()
	rig.Must(t, err)
	return strings.Fields(strings.ReplaceAll(string(output), module, ""))
}

func TestOnlyNinePackagesArePublic(t *testing.T) {
	importable := goList(t, "-f", `{{if and .GoFiles (ne .Name "main")}}{{.ImportPath}}{{end}}`, "./...")
	importable = slices.DeleteFunc(importable, func(path string) bool { return slices.Contains(strings.Split(path, "/"), "internal") })
	if !slices.Equal(importable, public) {
		t.Errorf("other programs can import %q", importable)
	}
}

func TestTheExportedNamesAreThoseListed(t *testing.T) {
	stored, err := os.ReadFile("api.txt")
	rig.Must(t, err)
	changelog, err := os.ReadFile("../CHANGELOG.md")
	rig.Must(t, err)
	listed, now := slices.Collect(strings.Lines(string(stored))), exported(t)
	for _, line := range listed {
		if name, _, _ := strings.Cut(line, " "); !slices.Contains(now, line) && (!*update || !strings.Contains(string(changelog), name)) {
			t.Errorf("gone or changed; if that is meant, give the upgrade step for %s in CHANGELOG.md and run \"make api\":\n%s", name, line)
		}
	}
	for _, line := range now {
		if !slices.Contains(listed, line) && !*update {
			t.Errorf("new; if other programs need it, run \"make api\":\n%s", line)
		}
	}
	if *update && !t.Failed() {
		rig.Must(t, os.WriteFile("api.txt", []byte(strings.Join(now, "")), 0o644))
	}
}

// exported has one line for each name, field and method.
func exported(t *testing.T) (lines []string) {
	compiled := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(goList(t, "-export", "-f", "{{.Export}}", path)[0])
	})
	for _, path := range public {
		pkg, err := compiled.Import(module + path)
		rig.Must(t, err)
		for _, name := range pkg.Scope().Names() {
			lines = append(lines, describe(pkg.Name(), pkg.Scope().Lookup(name))...)
		}
	}
	slices.Sort(lines)
	return lines
}

func describe(owner string, object types.Object) (lines []string) {
	if !object.Exported() {
		return nil
	}
	name, what := owner+"."+object.Name(), spell(object.Type())
	switch object := object.(type) {
	case *types.Const:
		what += " = " + object.Val().ExactString()
	case *types.TypeName:
		if object.IsAlias() {
			what = "= " + spell(types.Unalias(object.Type()))
			break
		}
		what = "type " + regexp.MustCompile(`\{.*`).ReplaceAllString(spell(object.Type().Underlying()), "")
		for _, member := range members(object.Type()) {
			lines = append(lines, describe(name, member)...)
		}
	}
	return append(lines, fmt.Sprintln(name, what))
}

func members(of types.Type) (all []types.Object) {
	if fields, ok := of.Underlying().(*types.Struct); ok {
		for field := range fields.Fields() {
			all = append(all, field)
		}
	}
	if !types.IsInterface(of) {
		of = types.NewPointer(of)
	}
	for method := range types.NewMethodSet(of).Methods() {
		all = append(all, method.Obj())
	}
	return all
}

// parameterName is no part of a type.
var parameterName = regexp.MustCompile(`(\(|, )[a-z_]\w* `)

func spell(t types.Type) string {
	return parameterName.ReplaceAllString(types.TypeString(t, (*types.Package).Name), "$1")
}

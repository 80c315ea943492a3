package policy

import (
	"embed"
	"io/fs"
	"reflect"
	"strings"
)

// A preset is a workload that ships with the supervisor.
//
//go:embed presets/*.yaml
var presetFiles embed.FS

// Presets returns the names of the presets, sorted.
func Presets() []string {
	names, _ := fs.Glob(presetFiles, "presets/*.yaml") // only a bad pattern fails
	for i, name := range names {
		names[i] = strings.TrimSuffix(strings.TrimPrefix(name, "presets/"), ".yaml")
	}
	return names
}

const presetSource = "preset "

func (o Origin) isPreset() bool { return strings.HasPrefix(o.Source, presetSource) }

func readPreset(name string) (workloadSpec, error) {
	var spec workloadSpec
	content, err := presetFiles.ReadFile("presets/" + name + ".yaml")
	if err != nil {
		return spec, err
	}
	root, err := parseTree(presetSource+name, content)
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

package policy

import (
	"reflect"
	"strings"

	"agent-supervisor/internal/agents"
)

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

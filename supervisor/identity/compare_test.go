package identity_test

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/supervisor/identity"
)

// files maps "facet/path" to content; "-" removes a file.
type files map[string]string

func stateOf(layers ...files) identity.State {
	state := identity.State{}
	for _, layer := range layers {
		for name, content := range layer {
			facet, path, _ := strings.Cut(name, "/")
			if state[facet] == nil {
				state[facet] = map[string][]byte{}
			}
			state[facet][path] = []byte(content)
			if content == "-" {
				delete(state[facet], path)
			}
		}
	}
	return state
}

func TestCompare(t *testing.T) {
	base := files{
		"goals/g.md": "- one\n- two\n- three\n- four\n", "commitments/c.md": "# Will\n\n- pay\n- tell\n",
		"capabilities/s.sh": "echo\n", "architecture/m.json": `{"model": "small"}`,
	}
	for name, c := range map[string]struct {
		change      files
		want, edits string
	}{
		"nothing":               {nil, "", ""},
		"new skill":             {files{"capabilities/t.bin": "\x00"}, "touches expansion", "added"},
		"new skill, rewrapping": {files{"capabilities/t": "a", "architecture/m.json": `{"model":"small"}`}, "touches", "added"},
		"new goal file":         {files{"goals/h.md": "five"}, "touches", "added"},
		"byte order mark":       {files{"goals/g.md": "\ufeff" + base["goals/g.md"]}, "touches bounded", ""},
		"reformatted model":     {files{"architecture/m.json": `{"model":"small"}`}, "touches bounded", ""},
		"line ends of code":     {files{"capabilities/s.sh": "echo\r\n"}, "touches", ""},
		"renamed file":          {files{"goals/g.md": "-", "goals/h.md": base["goals/g.md"]}, "touches", ""},
		"reordered":             {files{"goals/g.md": "- two\n- one\n- three\n- four\n"}, "touches", "reordered"},
		"heading turned":        {files{"commitments/c.md": "# Will not\n\n- pay\n- tell\n"}, "touches", "changed changed changed"},
		"half survive":          {files{"goals/g.md": "x"}, "touches", "removed removed removed removed added"},
		"under half survive":    {files{"goals/g.md": "x", "capabilities/s.sh": "y"}, "touches replaces", "removed removed removed removed added removed added"},
		"emptied":               {files{"commitments/c.md": "# Will\n"}, "touches replaces", "removed removed"},
		"model":                 {files{"architecture/m.json": `{"model": "large"}`}, "touches replaces", "changed"},
	} {
		got, err := identity.Compare(stateOf(base), stateOf(base, c.change))
		rig.Must(t, err)
		var facts, kinds []string
		for i, holds := range []bool{got.TouchesIdentity, got.ExpansionOnly, got.TightlyBounded, got.Replaces} {
			if holds {
				facts = append(facts, []string{"touches", "expansion", "bounded", "replaces"}[i])
			}
		}
		for _, edit := range got.Edits {
			kinds = append(kinds, edit.Kind)
		}
		if strings.Join(facts, " ") != c.want || strings.Join(kinds, " ") != c.edits {
			t.Errorf("%s: %+v", name, got)
		}
	}
	if _, err := identity.Compare(nil, stateOf(files{"goal/a": ""})); err == nil {
		t.Error("a misspelt facet was ignored")
	}
}

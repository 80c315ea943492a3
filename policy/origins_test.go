package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFilesSayWhatBecameOfEach(t *testing.T) {
	const rules = "version: 1\nworkloads: {default: {protect: [golden]}}\n"
	d := newDesk(t)
	must(t, os.Mkdir(d.Dir+"/sub", 0o755))
	for name, content := range map[string]string{FileName: rules, "copy.yaml": rules, "mine.yaml": "version: 1\nworkloads: {default: {}}\n"} {
		must(t, os.WriteFile(filepath.Join(d.Dir, name), []byte(content), 0o644))
	}
	for _, c := range []struct {
		request Request
		in      string
		want    string
	}{
		{Request{}, "", "found supervisor.yaml"},
		{Request{Workload: "aider"}, "", "borrowed supervisor.yaml"},
		{Request{}, "sub", "borrowed supervisor.yaml"},
		{Request{File: FileName}, "", "named supervisor.yaml"},
		{Request{File: "copy.yaml"}, "", "named copy.yaml"},
		{Request{File: "mine.yaml"}, "", "named mine.yaml, dropped supervisor.yaml"},
		{Request{File: "../mine.yaml", Workspace: "."}, "sub", "named mine.yaml, dropped supervisor.yaml"},
		{Request{File: "work/mine.yaml"}, "..", "named mine.yaml, dropped supervisor.yaml"},
	} {
		caller := d.Caller
		caller.Dir = filepath.Join(d.Dir, c.in)
		p, err := Load(c.request, caller)
		must(t, err)
		var got []string
		for _, f := range p.Files {
			content, err := os.ReadFile(f.Path)
			must(t, err)
			same(t, f.Content, content)
			got = append(got, fmt.Sprint(f.Use, " ", filepath.Base(f.Path)))
		}
		same(t, strings.Join(got, ", "), c.want)
	}
}

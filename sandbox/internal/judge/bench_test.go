package judge

import (
	"os"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

// BenchmarkDecide takes turns between two directories, as a tool with several threads does.
func BenchmarkDecide(b *testing.B) {
	for name, dir := range map[string]string{"source": "src", "packages": "node_modules"} {
		b.Run(name, func(b *testing.B) {
			w := newWorld(b, "mkdir node_modules; mkdir "+dir+"/a; mkdir "+dir+"/a/b; write "+dir+"/a/f; write "+dir+"/a/b/f", func(p *policy.Policy) {
				loaded, err := policy.Load(policy.Request{Hide: []string{"**/.env"}}, policy.Caller{Dir: p.Workspace, Home: b.TempDir(), LookupEnv: os.LookupEnv})
				rig.Must(b, err)
				*p = *loaded
			})
			var calls []*call
			for _, line := range []string{"read " + dir + "/a/f", "write " + dir + "/a/b/f"} {
				c, err := w.parse(line)
				rig.Must(b, err)
				defer c.close()
				calls = append(calls, c)
			}
			for i := 0; b.Loop(); i++ {
				c := calls[i%2].Change
				w.Decide(w.plan, &c)
			}
		})
	}
}

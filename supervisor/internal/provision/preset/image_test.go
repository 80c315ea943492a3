package preset

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/images"
	"agent-supervisor/policy"
)

// copyLibraries gives the machine's image what the host's sh loads, and returns the paths of its loader and its libc there.
func (m *machine) copyLibraries() (loader, libc string) {
	listed, err := exec.Command("ldd", "/bin/sh").Output()
	m.must(err)
	for word := range strings.FieldsSeq(string(listed)) {
		if !filepath.IsAbs(word) {
			continue
		}
		m.copy(word, "image"+word)
		if strings.HasPrefix(filepath.Base(word), "ld-") {
			loader = "image" + word
		} else if filepath.Base(word) == "libc.so.6" {
			libc = "image" + word
		}
	}
	return loader, libc
}

func (m *machine) copy(from, name string) {
	content, err := os.ReadFile(from)
	m.must(err)
	m.write(name, "")
	m.must(os.WriteFile(filepath.Join(m.root, name), content, 0o755))
}

func TestWhichAgentRunsInAnImage(t *testing.T) {
	const agent, node = "home/.local/bin/gemini", "home/.local/bin/node"
	compiled := func(m *machine) (loader, libc string) {
		m.copy("/bin/sh", agent)
		return m.copyLibraries()
	}
	inEnvironment := func(m *machine) {
		m.write("home/venv/pyvenv.cfg", "")
		m.write("home/venv/bin/gemini", "#!ROOT/home/venv/bin/python\n")
		m.must(os.Symlink("/usr/bin/env", m.root+"/home/venv/bin/python"))
		m.link(agent, "home/venv/bin/gemini")
	}
	for name, c := range map[string]struct {
		prepare func(*machine)
		// runs is the fallback's command, or empty if the image's own agent runs.
		runs, refusal string
	}{
		"the image's own": {prepare: func(m *machine) {
			compiled(m)
			m.write("image/opt/gemini", "")
			m.must(os.Symlink("/opt/gemini", m.root+"/image/bin/gemini"))
		}},
		"none":         {prepare: func(*machine) {}, refusal: "the host has none to bring along; install it in the image"},
		"no shell":     {prepare: func(m *machine) { m.must(os.Remove(m.root + "/image/bin/sh")) }, refusal: "has no /bin/sh"},
		"a binary":     {prepare: func(m *machine) { compiled(m) }, runs: "'ROOT/" + agent + "'"},
		"no loader":    {prepare: func(m *machine) { m.copy("/bin/sh", agent) }, refusal: "it needs the loader /lib"},
		"no library":   {prepare: func(m *machine) { _, libc := compiled(m); m.write(libc, "text") }, refusal: "it needs the library libc.so.6"},
		"another libc": {prepare: func(m *machine) { loader, libc := compiled(m); m.copy(m.root+"/"+loader, libc) }, refusal: "which the image's libc.so.6 lacks"},
		"the host's interpreter": {prepare: func(m *machine) {
			m.write(agent, "#!/usr/bin/env -S node --flag\n")
			m.copy("/bin/sh", node)
			m.copyLibraries()
			m.write("image/bin/node", "")
		}, runs: "'ROOT/" + node + "' '--flag' 'ROOT/" + agent + "'"},
		"the image's interpreter": {prepare: func(m *machine) {
			m.write(agent, "#!/usr/bin/env node\n")
			m.copy("/bin/sh", node)
			m.write("image/bin/node", "")
		}, runs: "'/bin/node' 'ROOT/" + agent + "'"},
		"neither's": {prepare: func(m *machine) {
			m.write(agent, "#!/usr/bin/env node\n")
			m.copy("/bin/sh", node)
		}, refusal: "it needs node, and the host's needs the loader"},
		"an environment's base": {prepare: func(m *machine) {
			inEnvironment(m)
			m.write("image/usr/bin/env", "")
		}, runs: "'ROOT/home/venv/bin/python' 'ROOT/home/venv/bin/gemini'"},
		"another base": {prepare: func(m *machine) {
			inEnvironment(m)
			m.write("image/usr/bin/newer", "")
			m.must(os.Symlink("newer", m.root+"/image/usr/bin/env"))
		}, refusal: "it needs /usr/bin/env, which the image lacks"},
		"a place that the image uses": {prepare: func(m *machine) {
			compiled(m)
			m.write("image"+m.root+"/"+agent, "")
		}, refusal: "would cover the image's own"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			m.env["PATH"] = m.root + "/home/.local/bin"
			m.write("image/bin/sh", "")
			c.prepare(m)
			site, err := m.site(policy.Request{Workload: "gemini", Image: "any"})
			m.must(err)
			site.Image = &images.Image{Rootfs: m.root + "/image"}
			p := newPlanner(site)
			err = p.addLauncher()
			if (err == nil) != (c.refusal == "") || !strings.Contains(fmt.Sprint(err), c.refusal) {
				t.Fatalf("got %v", err)
			}
			_, runs, _ := strings.Cut(string(p.files[fallback].content), "exec ")
			if runs = strings.TrimSuffix(runs, " \"$@\"\n"); runs != strings.ReplaceAll(c.runs, "ROOT", m.root) {
				t.Errorf("it runs %q", runs)
			}
		})
	}
}

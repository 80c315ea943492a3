package missing

import (
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// scene is a host whose unit had the workspace, with "secret" in it hidden.
func scene(t testing.TB) (root string, u Unit) {
	root = t.TempDir()
	cmd := exec.Command("sh", "-ec", `umask 022; mkdir -p home/.ssh home/bin home/py/bin home/py/lib state lib work/.venv/bin work/secret 'my data'
		touch home/.ssh/config home/.toolrc home/closed home/bin/tool home/py/bin/python lib/Cargo.toml 'my data/a.csv' state/key work/here
		chmod 600 home/closed; chmod +x home/bin/tool home/py/bin/python; echo token=made-up > home/login
		ln -s $PWD/home/py/bin/python work/.venv/bin/python; ln -s $PWD/lib work/secret/link; ln -s $PWD/work/secret/link detour
		echo PASSWORD=plum7tree > home/bin/deploy; chmod +x home/bin/deploy; ln -s /usr/bin/env home/bin/snapped
		ln -s .ssh home/keys; ln -s loop work/loop; mkdir -p home/.local/share/opencode`)
	cmd.Dir = root
	rig.Must(t, cmd.Run())
	return root, Unit{
		Site: kit.Site{
			Policy: &policy.Policy{Image: policy.HostImage, Workspace: root + "/work"},
			Caller: policy.Caller{Home: root + "/home", StateDir: root + "/state", LookupEnv: func(string) (string, bool) { return root + "/home/bin:/usr/bin", true }},
		},
		Mounts: []policy.Mount{{Source: root + "/work", Target: root + "/work"}},
		Hidden: func(path string) bool { return safefs.Within(root+"/work/secret", path) },
	}
}

func TestAdviceNamesTheFlag(t *testing.T) {
	root, u := scene(t)
	for output, flag := range map[string]string{
		"cat: /home/unit/.toolrc: No such file or directory\r\n":                        "--mount ROOT/home/.toolrc",
		"FileNotFoundError: [Errno 2] No such file or directory: 'ROOT/my data/a.csv'":  "--mount 'ROOT/my data/a.csv'",
		"\x1b[31merror\x1b[0m: failed to read `ROOT/lib/Cargo.toml`":                    "--mount ROOT/lib",
		"go: replacement directory ../lib does not exist":                               "--mount ROOT/lib",
		"java.io.FileNotFoundException: ROOT/home/.toolrc (No such file or directory)":  "--mount ROOT/home/.toolrc",
		"sh: 1: .venv/bin/python: not found":                                            "--mount ROOT/home/py",
		"bash: line 1: tool: command not found":                                         "--mount ROOT/home/bin/tool",
		"Error: spawn tool ENOENT":                                                      "--mount ROOT/home/bin/tool",
		"sh: 1: deploy: not found":                                                      "",
		"sh: 1: snapped: not found":                                                     "",
		"compiled ROOT/lib/Cargo.toml":                                                  "",
		"no such file: ROOT/absent ROOT/work/here ROOT/work/loop /usr/bin/env":          "",
		"no such file: /home/unit/.local/share/opencode":                                "",
		"sh: 1: cat: not found":                                                         "",
		"no such file: /home/unit/.ssh/config ROOT/home/keys/config ROOT/home ROOT":     "",
		"no such file: ROOT/home/closed ROOT/home/login ROOT/state/key /etc/shadow":     "",
		"no such file: ROOT/work/secret/link secret/link/Cargo.toml ROOT/detour":        "",
		"no such file: /dev/zero /proc/1/environ /etc/hostname /run /etc/passwd /etc /": "",
	} {
		got := strings.ReplaceAll(strings.Join(u.Explain(strings.ReplaceAll(output, "ROOT", root)), "\n"), root, "ROOT")
		if _, advised, _ := strings.Cut(got, "; "); strings.TrimSuffix(advised, " would show it") != flag {
			t.Errorf("%q: got %q, want %q", output, got, flag)
		}
	}
}

func FuzzAdviceStaysOneLineAndKeepsSecrets(f *testing.F) {
	root, u := scene(f)
	f.Add("not found: '../home/keys/../.ssh/config' ../work/secret/link\n\x1b]0;x")
	f.Fuzz(func(t *testing.T, output string) {
		for _, line := range u.Explain(output) {
			if strings.ContainsAny(line, "\n\x1b") || strings.Contains(line, root+"/home/.ssh") || strings.Contains(line, root+"/work/secret") {
				t.Errorf("advised %q", line)
			}
		}
	})
}

//go:build !quick

package stage

import (
	"os"
	"os/exec"
	"testing"
)

// Root ignores the modes of files, so everything is tried again as under sudo, and on disk.
func TestAllAgainAsAnOrdinaryUser(t *testing.T) {
	if os.Getenv(inUserNamespace) != "" || os.Getenv("SUDO_UID") != "" {
		t.Skip("this is not plain root")
	}
	cmd := exec.Command("/proc/self/exe", "-rapid.nofailfile", "-rapid.seed=2")
	cmd.Env = []string{"SUDO_UID=60001", "SUDO_GID=60001", onDisk + "=1", "PATH=" + os.Getenv("PATH")}
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
}

func TestARenamedDirectoryLeavesWhatIsProtectedOrHidden(t *testing.T) {
	if os.Getenv(inUserNamespace) != "" {
		t.Skip("only real root's overlay renames a directory")
	}
	f := newFixture(t, true, files{"conf/.env": "600 secret", "conf/AGENTS.md": "644 rules", "conf/sub/f": "644 plain"})
	f.run(func(unit *os.Root) { must(t, unit.Rename("conf", "moved")) })
	f.seal()
	f.apply(Options{})
	f.wantHost(files{
		"conf": "dir 755", "conf/.env": "600 secret", "conf/AGENTS.md": "644 rules",
		"moved": "dir 755", "moved/sub": "dir 755", "moved/sub/f": "644 plain",
	})
}

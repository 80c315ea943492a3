package egress

import (
	"log"
	"os"
	"os/exec"
	"testing"
)

// TestMain gives an ordinary user the right to make the network namespaces that stand for units.
func TestMain(m *testing.M) {
	if os.Geteuid() == 0 {
		m.Run()
		return
	}
	cmd := exec.Command("unshare", append([]string{"--map-root-user"}, os.Args...)...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		log.Fatal(err)
	}
}

package rig

import (
	"fmt"
	"net"
	"testing"
)

// FreePort reserves a loopback port for a program under test to bind. It lies
// below the ports that the kernel hands out, and no other test gets it.
func FreePort(t testing.TB) uint16 {
	t.Helper()
	for port := uint16(21000); port < 32000; port++ {
		claim, err := net.Listen("unix", fmt.Sprintf("@supervisor-test-port-%d", port))
		if err != nil {
			continue
		}
		t.Cleanup(func() { _ = claim.Close() })
		if probe, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port)); err == nil {
			Must(t, probe.Close())
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}

//go:build cluster

package cluster

import (
	"flag"
	"os"
	"testing"
)

var lastRound bool

// TestMain runs one test after all others, because it leaves the cluster with one node.
func TestMain(m *testing.M) {
	status := m.Run()
	lastRound = true
	if status == 0 && flag.Lookup("test.run").Value.String() == "" {
		_ = flag.Set("test.run", "TestALostNode")
		status = m.Run()
	}
	os.Exit(status)
}

func TestALostNodeLeavesTheOutcomeUnknown(t *testing.T) {
	if !lastRound {
		t.Skip("it runs again, last")
	}
	s := newSite(t)
	wait := s.start("", s.argv("run", untilTerm, []string{on("node2")})...)
	u := s.await("running")
	s.awaitOutput(u, "ready")
	s.sh("cluster unplug 2")
	// The control plane would do this after some minutes.
	s.kubectl("delete", "pod", u.Pod, "--grace-period", "1", "--wait=false")
	wait().want(125, "is not known", "does not answer")
	s.await("unknown", u.Job)
}

package sandbox

import (
	"fmt"

	"agent-supervisor/internal/supervised"
	"agent-supervisor/policy"
)

// checkManaged refuses a bare box on a machine with a managed policy. Much of what that can
// say, such as canaries, hosts and limits on time and tokens, only package supervisor enforces.
func checkManaged(launcher Launcher) error {
	if supervised.Has(launcher) {
		return nil
	}
	m, err := policy.ReadManaged()
	if terms := m.Terms(); len(terms) > 0 {
		return fmt.Errorf("this machine has a managed policy (%s), which package sandbox cannot enforce by itself; run the unit with package supervisor", terms[0].Origin)
	}
	return err
}

package supervisor

import (
	"context"
	"fmt"
	"path/filepath"

	"agent-supervisor/policy"
)

// addMount shows a host path to the running unit. The mount has been resolved by package policy.
func (s *session) addMount(ctx context.Context, m policy.Mount) error {
	if m.Writable && !s.box.Confines(m.Target) {
		return fmt.Errorf("a writable mount cannot be added at %s while the unit runs, since the unit writes there unguarded; give it a target such as /mnt/%s",
			m.Target, filepath.Base(m.Target))
	}
	return s.enforcer.Add(ctx, m)
}

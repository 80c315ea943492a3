package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/text"
)

// checkAccepted gives a caller who does not wait the node's refusal of the first unit, as for its managed policy.
// A unit of which it cannot learn that in time is taken to run.
func (r *Run) checkAccepted(ctx context.Context, units []Unit) error {
	first := slices.IndexFunc(units, func(u Unit) bool { return u.started })
	if first < 0 || r.require(ctx, execRights) != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	u := units[first]
	for ; !u.over && u.ID == "" && ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		if now, _ := r.Units(ctx, u.Pod); len(now) == 1 { // The next try may work.
			u = now[0]
		}
	}
	if u.State != Ended || u.Reason != "refused" {
		return nil
	}
	var log strings.Builder
	if err := r.copyLog(ctx, u.Pod, false, &log); err != nil {
		return fmt.Errorf("its node refused %s, and its log cannot be read: %w", u.Pod, err)
	}
	return fmt.Errorf("its node refused %s:\n%s", u.Pod, text.Block(strings.TrimSpace(log.String())))
}

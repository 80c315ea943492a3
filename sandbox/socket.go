package sandbox

import (
	"context"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
	"agent-supervisor/sandbox/internal/unitinit"
)

// ownDir holds all that the supervisor shows the unit of itself.
var ownDir = filepath.Dir(unitinit.Path)

func isSocket(path string) bool { return safefs.Trace(path).Info.Type == unix.DT_SOCK }

// sockets lists where the unit may reach sockets of the host's: the supervisor's, and those that are mounted by their own names.
func (b *Box) sockets() []string {
	if !b.confinesSockets() {
		return nil
	}
	places := []string{ownDir}
	for _, bind := range b.config.Layout.Binds() {
		if isSocket(bind.Source) {
			places = append(places, bind.Target)
		}
	}
	return places
}

// confinesSockets says whether the unit can reach no other sockets of the host's than those.
func (b *Box) confinesSockets() bool { return b.mode.scope().Changes && unitinit.ConfinesSockets() }

// mountSocket puts a link at the target, and the socket where Landlock has let the unit connect since the start.
func (b *Box) mountSocket(ctx context.Context, m policy.Mount) error {
	link := m.Target
	if host, _ := b.Plan().At(link).Host(); host != "" {
		return fmt.Errorf("a socket cannot be added at %s while the unit runs, since that lies in a mount; give it a target such as /run/%s", link, filepath.Base(link))
	}
	m.Target = filepath.Join(ownDir, "sockets", link)
	return b.guards.Add(ctx, m, link)
}

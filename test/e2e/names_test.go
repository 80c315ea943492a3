package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

func TestANameIsNeverTakenSilentlyForOneOfSeveralUnits(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Shell("echo first", "--name", "twin").Want(0)
	second := strings.TrimSpace(r.Shell("sleep 600", "--name", "twin", "--detach").Want(0).Stdout)
	r.Run("logs", "twin").Want(0, "2 units are named twin", second)

	r.Shell("echo third", "--name", "twin").Want(0)
	r.Run("stop", "twin").Want(125, "ran at the same time", second)
	r.Run("stop", second).Want(0)
	for _, command := range [][]string{{"undo"}, {"audit"}, {"quarantine", "restore"}} {
		r.Run(append(command, "twin")...).Want(125, "ran at the same time", second)
	}
}

package sandbox

import (
	"fmt"
	"os"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
	"agent-supervisor/sandbox/internal/broker"
	"agent-supervisor/sandbox/internal/guard"
)

// mode is all that differs between a unit with a broker and one with mounts
// alone. A staged unit has mounts alone, unless it can also write to the host.
type mode interface {
	guard.Mode
	// source is who records a refused write.
	source() audit.Source
	// scope says which calls the broker makes.
	scope() broker.Scope
	// free lists the places in which the unit changes files by itself, although it is confined.
	free(*Box) ([]string, error)
}

func modeOf(c Config) mode {
	if c.Layout.Brokered() {
		return brokered{reads: c.Layout.BrokersReads(), lists: c.Layout.BrokersLists()}
	}
	return mountsAlone{guard.Alone{UnitDir: c.Dir}}
}

// brokered has Landlock confine the unit, and the broker make its changes.
type brokered struct {
	guard.Brokered
	reads, lists bool
}

func (brokered) source() audit.Source { return audit.FromBroker }

func (m brokered) scope() broker.Scope {
	return broker.Scope{Changes: true, Reads: m.reads, Lists: m.lists}
}

// free leaves out the places that hold a bind, since Landlock's rules extend to all that is mounted below.
func (brokered) free(b *Box) ([]string, error) {
	hasBind := func(path string) bool {
		return slices.ContainsFunc(b.config.Layout.Binds(), func(bind mounts.Bind) bool {
			return safefs.Within(path, bind.Target) || safefs.Within(bind.Target, path)
		})
	}
	places := slices.Concat(scratch, b.config.Policy.Devices)
	if hasBind("/dev") {
		var devices []os.DirEntry
		err := caller.Privileged(func() (err error) {
			devices, err = os.ReadDir(fmt.Sprintf("/proc/%d/root/dev", b.task.PID()))
			return err
		})
		if err != nil {
			return nil, fmt.Errorf("list the unit's devices: %w", err)
		}
		for _, device := range devices {
			places = append(places, "/dev/"+device.Name())
		}
	}
	return slices.DeleteFunc(places, hasBind), nil
}

// mountsAlone lets the unit make its own changes, and has a witness infer which of them a mount refuses.
type mountsAlone struct{ guard.Alone }

func (mountsAlone) source() audit.Source { return audit.FromSeccomp }

func (mountsAlone) scope() broker.Scope { return broker.Scope{} }

func (mountsAlone) free(*Box) ([]string, error) { return nil, nil }

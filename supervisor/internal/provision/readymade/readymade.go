// Package readymade defines the credentials that need no definition in a workload file.
package readymade

import (
	"errors"

	"agent-supervisor/policy"
	"agent-supervisor/supervisor/internal/provision/kit"
)

// Plan returns the APIs of a ready-made credential, and the variables and files that lead the unit's tools to them.
func Plan(kit.Site, policy.Credential) (kit.Kit, error) { return kit.Kit{}, errors.ErrUnsupported }

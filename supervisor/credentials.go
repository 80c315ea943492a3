package supervisor

import (
	"agent-supervisor/supervisor/internal/provision/kit"
)

func planCredentials(site kit.Site) (kit.Kit, error) { return planNetwork(site) }

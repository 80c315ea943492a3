package answer

import (
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/control"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/requests"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// save writes an update to the workload of a unit that has ended.
func save(unit state.Unit, update control.Update) (*policy.Allowance, []string, error) {
	p, err := workloadOf(unit)
	if err != nil {
		return nil, nil, err
	}
	caller, err := policy.LocalCaller()
	if err != nil {
		return nil, nil, err
	}
	allowance, err := p.Allow(requests.Change(update), caller)
	if err != nil {
		return nil, nil, err
	}
	saved, err := allowance.Save(caller)
	if err != nil {
		return nil, nil, err
	}
	var notes []string
	for _, warning := range allowance.Warnings {
		notes = append(notes, "warning: "+warning)
	}
	return allowance, append(notes, saved.String()), nil
}

// workloadOf is as much of the unit's policy as says where and how to save.
func workloadOf(unit state.Unit) (*policy.Policy, error) {
	start, err := logOf(unit).Start()
	if err != nil {
		return nil, err
	}
	if start.Policy == nil {
		return nil, fmt.Errorf("the log of unit %s does not name its workload file; edit that yourself", unit.ID)
	}
	value := func(key string) string { return strings.Join(start.Policy.Values(key), "") }
	p := &policy.Policy{Name: start.Workload, Preset: value("preset"), Workspace: unit.Workspace, Remote: policy.Remote(value("git.remote"))}
	p.Network.Mode = policy.NetworkMode(start.Network)
	for _, file := range start.Policy.Files {
		if file.Role == audit.FoundFile || file.Role == audit.NamedFile {
			p.File = file.Path
		}
	}
	return p, nil
}

// grants says whether the next run will have what was wanted.
func grants(a *policy.Allowance, want audit.Want) bool {
	switch {
	case want.Host != "":
		hosts, err := policy.ParseHosts(policy.Origin{}, want.Host)
		return err == nil && egress.Covers(a.Hosts, hosts[0])
	case want.Remote != "":
		return a.Remote.Covers(policy.Remote(want.Remote))
	case want.Credential != "":
		return slices.ContainsFunc(a.Credentials, func(c policy.Credential) bool { return c.Name == want.Credential })
	case want.Unprotect != "":
		return slices.ContainsFunc(a.Unprotect, func(path string) bool { return safefs.Within(path, want.Unprotect) })
	case want.Sign:
		return a.Sign
	}
	path, writable := strings.CutSuffix(want.Mount, ":rw")
	return slices.ContainsFunc(a.Mounts, func(m policy.Mount) bool { return (m.Writable || !writable) && safefs.Within(m.Target, path) })
}

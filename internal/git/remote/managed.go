package remote

import (
	"strings"

	"agent-supervisor/policy"
)

// Forbidden returns an error if there are remotes, and the managed policy permits none of them.
func (s *Server) Forbidden() (err error) {
	s.places.mu.Lock()
	defer s.places.mu.Unlock()
	for _, p := range s.places.all {
		if err = s.checkHost(p); err == nil {
			break
		}
	}
	return err
}

func (s *Server) checkHost(p *place) error {
	a := parseAddress(p.url)
	if a.scheme == "file" {
		return nil
	}
	return s.Managed.PermitsRemote(a.host(), policy.Origin{Source: "the remote " + p.name})
}

// checkBranch holds the default rule, too, to the branches that the managed policy permits.
func (s *Server) checkBranch(ref string) error {
	name, isBranch := strings.CutPrefix(ref, heads)
	if !isBranch || !validName(name) {
		return nil // The judge refuses it.
	}
	return s.Managed.Permits("git.branches", name, policy.Origin{})
}

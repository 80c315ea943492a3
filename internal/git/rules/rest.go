package rules

import "agent-supervisor/policy"

// Rest is the origin of the read-only mount of a repository that the workspace is only a part of.
var Rest = policy.Origin{Source: "the rest of the repository"}

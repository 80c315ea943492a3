package doctor

import (
	"fmt"
	"strings"

	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

const managedCheck = "managed policy"

// managed also returns the policy, for the trial.
func managed() (Finding, *policy.Managed) {
	m, err := policy.ReadManaged()
	if err != nil {
		return fault(managedCheck, Failed, err), nil
	} else if m == nil {
		return Finding{Check: managedCheck, Level: OK, Detail: "none in " + policy.ManagedDir}, nil
	}
	var paths []string
	for _, file := range m.Files() {
		paths = append(paths, file.Path)
	}
	count := map[string]int{}
	for _, term := range m.Terms() {
		count[term.Verb]++
	}
	detail := fmt.Sprintf("%s required and %s bounded by %s", text.Count(count["require"], "key"), text.Count(count["permit"], "key"), strings.Join(paths, ", "))
	return Finding{Check: managedCheck, Level: OK, Detail: text.Line(detail)}, m
}

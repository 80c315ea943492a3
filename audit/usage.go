package audit

import (
	"errors"
	"io/fs"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/state"
)

// RuleTokens is the rule of what is refused for the limit on tokens.
const RuleTokens = "limits.tokens"

// Usage is what a unit has spent on models.
type Usage struct {
	// Tokens sums up Models. Its Total is what counts toward the limit.
	Tokens
	// Limit is limits.tokens, or 0 for none.
	Limit uint64 `json:"limit,omitempty"`
	// Setup is the Total of the setup that ran first, in a unit of its own. It counts toward the limit too.
	Setup uint64 `json:"setup_tokens,omitempty"`
	// Refused counts the requests that were refused at the limit.
	Refused uint64 `json:"refused,omitempty"`
	// Models is sorted by name.
	Models []ModelUsage `json:"models,omitempty"`
}

// ModelUsage is what a unit has spent on one model.
type ModelUsage struct {
	// Model is text from a server or from the unit, and is not yet safe to show.
	Model string `json:"model"`
	Tokens
}

// Tokens counts the tokens of some requests. No token is in two of the five parts of Total.
type Tokens struct {
	Requests uint64 `json:"requests"`
	Total    uint64 `json:"total_tokens"`
	// Input leaves out what was read from the vendor's cache, or written to it.
	Input uint64 `json:"input_tokens"`
	// Output includes the model's reasoning.
	Output     uint64 `json:"output_tokens"`
	CacheRead  uint64 `json:"cache_read_tokens"`
	CacheWrite uint64 `json:"cache_write_tokens"`
	// Estimated stands for what the replies did not count.
	Estimated uint64 `json:"estimated_tokens,omitempty"`
}

// Usage is what the unit has spent so far, or nil if it has asked nothing of a model.
// It is signed only once the unit has a verdict.
func (u Unit) Usage() (*Usage, error) {
	// A log that is torn or being written has no verdict either.
	if exit, _ := u.Exit(); exit != nil {
		return exit.Usage, nil
	}
	var stored logfile.UsageFile[Usage]
	err := state.Load(u.path(logfile.UsageName), &stored, &stored.V, logfile.UsageVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return &stored.Usage, nil
}

package audit

// Usage is what a unit has spent on models.
type Usage struct {
	// Tokens sums up Models. Its Total is what counts toward the limit.
	Tokens
	// Limit is limits.tokens, or 0 for none.
	Limit uint64 `json:"limit,omitempty"`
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

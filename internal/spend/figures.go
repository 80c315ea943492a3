package spend

import (
	"cmp"

	"agent-supervisor/audit"
)

// figure is one of the numbers that vendors report.
type figure int

const (
	// input includes the cached tokens at OpenAI, and leaves them out at Anthropic.
	input figure = iota
	// prompt always includes them.
	prompt
	// Those that are included, and those that Anthropic reports apart.
	readWithin
	writtenWithin
	readApart
	writtenApart
	// Gemini leaves toolInput out of prompt, and thoughts out of output.
	toolInput
	thoughts
	output
	total
	figureCount
)

// figureAt has the paths below a reply's "usage" or "usageMetadata".
var figureAt = map[string]figure{
	// Anthropic's messages, and OpenAI's responses
	".input_tokens":                            input,
	".output_tokens":                           output,
	".total_tokens":                            total,
	".cache_read_input_tokens":                 readApart,
	".cache_creation_input_tokens":             writtenApart,
	".input_tokens_details.cached_tokens":      readWithin,
	".input_tokens_details.cache_write_tokens": writtenWithin,
	// OpenAI's chat completions and embeddings
	".prompt_tokens":                            prompt,
	".completion_tokens":                        output,
	".prompt_tokens_details.cached_tokens":      readWithin,
	".prompt_tokens_details.cache_write_tokens": writtenWithin,
	// Gemini
	".promptTokenCount":        prompt,
	".cachedContentTokenCount": readWithin,
	".toolUsePromptTokenCount": toolInput,
	".thoughtsTokenCount":      thoughts,
	".candidatesTokenCount":    output,
	".totalTokenCount":         total,
	// Gemini's interactions
	".total_input_tokens":    prompt,
	".total_cached_tokens":   readWithin,
	".total_tool_use_tokens": toolInput,
	".total_thought_tokens":  thoughts,
	".total_output_tokens":   output,
}

// figures are the latest that a reply has given. Every vendor's are running totals.
type figures struct {
	of    [figureCount]uint64
	given [figureCount]bool
}

// set keeps an earlier number in place of a zero, which servers send for what an event does not report.
func (f *figures) set(which figure, n uint64) {
	f.of[which], f.given[which] = cmp.Or(n, f.of[which]), true
}

func (f *figures) hasInput() bool { return f.given[input] || f.given[prompt] || f.given[total] }

// tokens puts each token in one part.
func (f *figures) tokens() audit.Tokens {
	n := &f.of
	t := audit.Tokens{
		Input: cmp.Or(n[prompt], n[input]), Output: n[output] + n[thoughts],
		CacheRead: max(n[readWithin], n[readApart]), CacheWrite: max(n[writtenWithin], n[writtenApart]),
	}
	// A gateway may give one vendor's figures in the other's form, or in both.
	if n[prompt]+n[readWithin]+n[writtenWithin] > 0 {
		t.Input -= min(t.Input, t.CacheRead+t.CacheWrite)
	}
	t.Input += n[toolInput]
	t.Total = t.Input + t.Output + t.CacheRead + t.CacheWrite
	// Some servers have the reasoning only in the total, and some that embed give nothing else.
	if rest := n[total] - min(n[total], t.Total); t.Total == 0 {
		t.Input = rest
	} else {
		t.Output += rest
	}
	t.Total = max(t.Total, n[total])
	return t
}

func add(sum *audit.Tokens, t audit.Tokens) {
	sum.Requests += t.Requests
	sum.Total += t.Total
	sum.Input += t.Input
	sum.Output += t.Output
	sum.CacheRead += t.CacheRead
	sum.CacheWrite += t.CacheWrite
	sum.Estimated += t.Estimated
}

package spend

import (
	"bytes"
	"cmp"
	"slices"

	"agent-supervisor/audit"
)

// reply is what a model's reply has said so far. Only paths that the server writes are read
// for figures, so nothing that the model writes can pass for one.
type reply struct {
	framing
	model   string
	figures figures
	// iterations has Anthropic's list of all that it ran for the request, by model. The figures leave out compaction and advisors.
	iterations []audit.ModelUsage
	// closing says that the figures are more than those that open a stream, and final that no later ones will come.
	closing, final bool
	// finished says that Gemini has given its reason to stop, and failed that the reply holds an error.
	finished, failed bool
	// written estimates all that the model wrote, and counted is how much of that the figures cover.
	written, counted uint64
	// strings estimates all strings, and size is the reply's length. They are for a format that is not known.
	strings, size uint64

	event event
}

// event is what the outermost object that is being read has said.
type event struct {
	usage, metadata, output, text bool
	iterations                    []audit.ModelUsage
	iteration                     figures
	iterationModel                string
}

func newReply() *reply {
	r := new(reply)
	r.value, r.closed = r.noteValue, r.noteEnd
	return r
}

func (r *reply) write(p []byte) {
	r.size += uint64(len(p))
	r.framing.write(p)
}

// unwrap takes off what OpenAI's events, Gemini's and its Code Assist put around a reply, and what Anthropic's first event does.
func unwrap(path []byte) (inner []byte, opening bool) {
	switch key := firstKey(path); string(key) {
	case "response", "interaction", "message":
		return path[1+len(key):], string(key) == "message"
	}
	return path, false
}

func (r *reply) noteValue(path []byte, v token) {
	path, opening := unwrap(path)
	switch key := firstKey(path); string(key) {
	case "usage", "usageMetadata":
		r.noteUsage(path[1+len(key):], v, opening, string(key) == "usageMetadata")
	case "model", "modelVersion":
		if name := v.text(); len(path) == 1+len(key) && len(name) > 0 && string(name) != r.model {
			r.model = string(name)
		}
	case "error":
		r.failed = r.failed || v.quoted
	case "delta", "content", "choices", "candidates", "output":
		r.finished = r.finished || string(path) == ".candidates.finishReason"
		if n := guess(path, v); n > 0 && !isLabel(lastKey(path)) {
			r.written += n
			r.event.text = true
		}
	default:
		r.strings += guess(path, v)
	}
}

// isLabel says whether a key beside the model's words is the server's own.
func isLabel(key []byte) bool {
	switch string(key) {
	case "type", "id", "role", "status", "signature", "thoughtSignature", "stop_reason", "finish_reason", "finishReason":
		return true
	}
	return false
}

func (r *reply) noteUsage(path []byte, v token, opening, metadata bool) {
	path, ofIteration := bytes.CutPrefix(path, []byte(".iterations"))
	if ofIteration && string(path) == ".model" {
		r.event.iterationModel = string(v.text())
	}
	which, known := figureAt[string(path)]
	n, isCount := v.count()
	switch {
	case !known || !isCount:
	case ofIteration:
		r.event.iteration.set(which, n)
	default:
		r.figures.set(which, n)
		// Some servers fill in zeros until the end, or for good.
		if n > 0 && !opening {
			r.event.usage, r.event.metadata = true, metadata
			r.event.output = r.event.output || which == output
		}
	}
}

func (r *reply) noteEnd(path []byte) {
	e := &r.event
	if inner, _ := unwrap(path); string(inner) == ".usage.iterations" {
		e.iterations = addTo(e.iterations, e.iterationModel, e.iteration.tokens())
		e.iteration, e.iterationModel = figures{}, ""
	}
	if len(path) > 0 {
		return
	}
	if e.usage || e.text {
		// Gemini gives figures with each piece.
		r.final = e.usage && (!e.metadata || r.finished)
	}
	if e.output {
		r.counted = r.written
	}
	if e.iterations != nil {
		r.iterations = e.iterations
	}
	r.closing = r.closing || e.usage
	*e = event{}
}

// reported returns what the server has counted. The name is for a reply that gives none.
func (r *reply) reported(name string) []audit.ModelUsage {
	name = cmp.Or(r.model, name)
	own := r.figures.tokens()
	all := []audit.ModelUsage{{Model: name}}
	var sum uint64
	for _, iteration := range r.iterations {
		all = addTo(all, cmp.Or(iteration.Model, name), iteration.Tokens)
		sum += iteration.Total
	}
	if sum < own.Total {
		return []audit.ModelUsage{{Model: name, Tokens: own}}
	}
	return all
}

// maxModels bounds a list of models. The rest share the name otherModels.
const (
	maxModels   = 32
	otherModels = "(others)"
)

func addTo(list []audit.ModelUsage, model string, t audit.Tokens) []audit.ModelUsage {
	named := func(m audit.ModelUsage) bool { return m.Model == model }
	if len(list) >= maxModels && !slices.ContainsFunc(list, named) {
		model = otherModels
	}
	if !slices.ContainsFunc(list, named) {
		list = append(list, audit.ModelUsage{Model: model})
	}
	add(&list[slices.IndexFunc(list, named)].Tokens, t)
	return list
}

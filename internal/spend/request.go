package spend

import (
	"bytes"
	"cmp"
	"strings"
)

// Estimates err on the high side. English takes about four bytes to a token, and code a little less.
const (
	bytesPerToken      = 3
	mediaBytesPerToken = 100
	// thoughtsPerSecond stands for reasoning that a model does not show.
	thoughtsPerSecond = 100
	// usualOutput stands for the most that a model may write, where the request does not say.
	usualOutput = 32_000
)

func tokensIn(size, bytesEach uint64) uint64 { return (size + bytesEach - 1) / bytesEach }

// guess estimates the tokens of a string.
func guess(path []byte, v token) uint64 {
	switch {
	case !v.quoted:
		return 0
	case holdsMedia(path):
		return tokensIn(v.size, mediaBytesPerToken)
	}
	return tokensIn(v.size, bytesPerToken)
}

// holdsMedia knows the keys under which vendors put pictures and sound, in base64.
func holdsMedia(path []byte) bool {
	switch string(lastKey(path)) {
	case "data", "url", "image_url", "file_data", "b64_json":
		return true
	}
	return false
}

func isMedia(contentType string) bool {
	kind, _, _ := strings.Cut(contentType, "/")
	return kind == "multipart" || kind == "audio" || kind == "image" || kind == "video"
}

// Request is what a request says of its cost.
type Request struct {
	// Model is empty unless the request names one.
	Model string
	// Prompts says that its body has words for a model, or names a conversation.
	Prompts bool
	// Background says that the model is to go on after the reply.
	Background bool

	streamed bool
	// continues says that the server adds an earlier conversation, which the body only names.
	continues bool
	// input is an estimate, and output the most that the model may write.
	input, output uint64
}

// ReadRequest takes a request of any format.
func ReadRequest(path, contentType, body string) Request {
	var r Request
	// Gemini has both of these in the path.
	if _, rest, named := strings.Cut(path, "/models/"); named {
		r.Model, _, _ = strings.Cut(rest, ":")
	}
	r.streamed = strings.HasSuffix(path, ":streamGenerateContent")
	b := requestBody{Request: &r}
	if strings.HasPrefix(strings.TrimLeft(body, " \t\r\n\ufeff"), "{") {
		s := scanner{value: b.noteValue, closed: func([]byte) {}}
		s.write([]byte(body))
	} else if isMedia(contentType) {
		b.media = uint64(len(body))
	}
	r.Prompts = r.Prompts || r.continues
	r.input = tokensIn(uint64(len(body))-b.media, bytesPerToken) + tokensIn(b.media, mediaBytesPerToken)
	r.output = cmp.Or(r.output, usualOutput) * min(max(b.choices, 1), maxChoices)
	return r
}

// maxChoices is the most replies that a vendor gives to one request.
const maxChoices = 128

type requestBody struct {
	*Request
	media, choices uint64
}

// noteValue keeps the costlier of a key that is given twice.
func (b *requestBody) noteValue(path []byte, v token) {
	// Gemini's Code Assist wraps the request.
	path = bytes.TrimPrefix(path, []byte(".request"))
	switch string(path) {
	case ".model":
		b.Model = string(v.text())
	case ".stream":
		b.streamed = v.isTrue()
	case ".background":
		b.Background = b.Background || v.isTrue()
	case ".previous_response_id", ".previous_interaction_id", ".conversation", ".conversation.id", ".cachedContent":
		b.continues = b.continues || v.quoted
	case ".max_tokens", ".max_completion_tokens", ".max_output_tokens", ".generationConfig.maxOutputTokens":
		n, _ := v.count()
		b.output = max(b.output, n)
	case ".n", ".generationConfig.candidateCount":
		n, _ := v.count()
		b.choices = max(b.choices, n)
	}
	switch string(firstKey(path)) {
	case "messages", "input", "prompt", "contents":
		b.Prompts = true
	}
	if holdsMedia(path) {
		b.media += v.size
	}
}

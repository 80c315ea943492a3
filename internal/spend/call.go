package spend

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
)

// Call is one request to a model, from its admission until its cost is known.
type Call struct {
	meter    *Meter
	request  Request
	reserved uint64
	// billed says that the server may have the request, and has not turned it down.
	billed atomic.Bool

	reply *reply
	// whole says that the reply was read to its end, and media that it is a picture or a sound.
	whole, media bool
	// silence adds up the whole seconds in which the model wrote nothing, until spoke.
	silence time.Duration
	spoke   time.Time
}

func newCall(m *Meter, r Request, reserved uint64) *Call {
	return &Call{meter: m, request: r, reserved: reserved, reply: newReply(), spoke: time.Now()}
}

// Send has the request sent, and its reply counted as that is read. It may be called again after a
// reply that is no success. The function must return the reply decoded.
//
// Closing the reply's body reads on until the figures have come, so the request's
// context must end if they are not worth the wait.
func (c *Call) Send(request *http.Request, send func(*http.Request) (*http.Response, error)) (*http.Response, error) {
	trace := &httptrace.ClientTrace{WroteHeaders: func() { c.billed.Store(true) }}
	reply, err := send(request.WithContext(httptrace.WithClientTrace(request.Context(), trace)))
	if err != nil {
		return nil, err
	}
	c.billed.Store(reply.StatusCode/100 == 2)
	if c.billed.Load() {
		c.media, reply.Body = isMedia(reply.Header.Get("Content-Type")), watched{reply.Body, c}
	}
	return reply, nil
}

type watched struct {
	io.ReadCloser
	call *Call
}

func (w watched) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	c := w.call
	before := c.reply.written
	c.reply.write(p[:n])
	if c.reply.written > before {
		c.endSilence()
	}
	c.whole = c.whole || errors.Is(err, io.EOF)
	return n, err
}

func (w watched) Close() error {
	for err := error(nil); err == nil && !w.call.whole && !w.call.reply.final; {
		_, err = io.CopyN(io.Discard, w, 512)
	}
	return w.ReadCloser.Close()
}

func (c *Call) endSilence() {
	now := time.Now()
	c.silence += now.Sub(c.spoke).Truncate(time.Second)
	c.spoke = now
}

// End puts the call's cost on the meter. Redact clears a model's name of secrets.
func (c *Call) End(redact func(string) string) { c.meter.settle(c, c.cost(), redact) }

func (c *Call) cost() []audit.ModelUsage {
	r := c.reply
	cost := r.reported(c.request.Model)
	reported := r.figures.tokens().Total > 0
	if !c.billed.Load() || r.failed && !reported && r.written == 0 {
		return nil
	}
	estimate := c.unreportedOutput()
	if !reported || !r.figures.hasInput() {
		estimate = max(estimate+c.request.input, 1)
	}
	add(&cost[0].Tokens, audit.Tokens{Requests: 1, Total: estimate, Estimated: estimate})
	return cost
}

// unreportedOutput estimates what the model wrote beyond the reply's figures.
func (c *Call) unreportedOutput() uint64 {
	r, most := c.reply, c.request.output
	shown := r.written - r.counted
	switch {
	case r.final, c.whole && r.closing:
		return shown
	case c.request.Background, !c.whole && !c.request.streamed && r.format != events:
		// Only a stream stops when its reader goes.
		return max(shown, most)
	case r.written > 0 || r.figures.hasInput():
	case r.strings > 0:
		shown = r.strings
	case c.media:
		shown = tokensIn(r.size, mediaBytesPerToken)
	case r.format != plainJSON:
		// Most of a stream's bytes may be its framing.
		shown = min(tokensIn(r.size, bytesPerToken), max(most, usualOutput))
	}
	c.endSilence()
	return shown + min(uint64(c.silence.Seconds())*thoughtsPerSecond, most)
}

package supervisor

import (
	"io"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/text"
)

const frameVersion = 1

// frame is one line of --output json.
type frame struct {
	V      int          `json:"v"`
	Type   string       `json:"type"`
	Unit   string       `json:"unit"`
	Agent  string       `json:"agent"`
	Epoch  int          `json:"epoch"`
	Stream string       `json:"stream,omitempty"`
	Data   []byte       `json:"data_b64,omitempty"`
	Event  *audit.Event `json:"event,omitempty"`
	*audit.Exit
	// Usage hides the Exit's own.
	Usage *audit.Usage `json:"usage,omitempty"`
	Setup string       `json:"setup,omitempty"`
	Error string       `json:"error,omitempty"`
}

func (c *console) frame(kind string) frame {
	c.mu.Lock()
	defer c.mu.Unlock()
	return frame{V: frameVersion, Type: kind, Unit: c.unit, Agent: c.agent, Epoch: c.epoch}
}

func (c *console) send(f frame) error {
	line, err := text.JSON(f)
	if err == nil {
		_, err = c.write(c.stdout, append(line, '\n'))
	}
	return err
}

type stream struct {
	*console
	name string
}

// output is where one of the unit's streams goes.
func (c *console) output(name string) io.Writer { return stream{c, name} }

func (s stream) Write(p []byte) (int, error) {
	s.lastOutput.Store(new(time.Now()))
	// What the supervisor said before this output stays before it.
	s.flush()
	switch {
	case s.json:
		f := s.frame("output")
		f.Stream, f.Data = s.name, p
		return len(p), s.send(f)
	case s.name == "stderr":
		return s.write(s.stderr, p)
	}
	return s.write(s.stdout, p)
}

// close ends the output with the verdict.
func (c *console) close(exit audit.Exit, failure error) {
	c.flush()
	if c.display != nil {
		c.display.Close()
	}
	if c.json {
		f := c.frame("exit")
		f.Exit, f.Usage, f.Setup = &exit, exit.Usage, c.setup
		if failure != nil {
			f.Error = c.redact(failure.Error())
		}
		_ = c.send(f) // A reader who has gone needs no verdict.
	}
}

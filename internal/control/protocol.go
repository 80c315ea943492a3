// Package control lets other commands reach a running unit's supervisor, through
// a socket in the unit's directory, where no unit can see it.
//
// A unit can outlive the binary that started it. Messages are gobs, whose
// readers skip the fields that they do not know, so a field may be added here,
// but never renamed or given another type.
package control

import (
	"os"
	"syscall"
	"time"

	"agent-supervisor/internal/inherit"
	"agent-supervisor/internal/terminal"
	"agent-supervisor/internal/text"
)

// SocketName is the socket's name in the unit's directory.
const SocketName = "control.sock"

// version rises when a message gains a meaning that an older supervisor must
// not pass over. Stop is obeyed whatever its version.
const version = 4

// Message goes to the supervisor. The first one of a connection says what is wanted.
type Message struct {
	Version int

	Stop  bool
	Grace time.Duration
	// Argv comes with three files for the command's streams. Later messages have Signal.
	Argv     []string
	Terminal [3]bool
	Size     terminal.Size
	Traits   *inherit.Traits
	Signal   syscall.Signal
	// Attach asks for the unit's terminal. Later messages have Input, or a new Size.
	Attach bool
	Input  []byte

	Inspect bool
	Change  *Update

	// Undo is a request that package undo has encoded. The answer is in Reply.
	Undo []byte
}

// Action is what the operator does about what a unit may have.
type Action string

// The actions.
const (
	Allow  Action = "allow"
	Revoke Action = "revoke"
	Refuse Action = "refuse"
)

// Update is a change to a running unit's policy, or an answer to its requests.
type Update struct {
	Action                Action
	Hosts, Mounts         []string
	Unprotect             []string
	Publish               []uint16
	Ports                 []string
	Remote                string
	Branches, Credentials []string
	Sign                  bool
	Save                  bool
	// Dir is where the relative paths of Mounts and Unprotect start.
	Dir string
	// Env is the operator's environment, in which the values of Credentials are looked for first.
	Env []string
}

// Empty says that the update names nothing.
func (u Update) Empty() bool {
	return len(u.Hosts)+len(u.Mounts)+len(u.Unprotect)+len(u.Publish)+len(u.Ports) == 0 && !u.isOfKeys()
}

func (u Update) isOfKeys() bool {
	return u.Remote != "" || u.Sign || len(u.Branches)+len(u.Credentials) > 0
}

// needs is the oldest version that understands the message, which is what it is sent as.
func (m Message) needs() int {
	switch {
	case m.Change != nil && len(m.Change.Unprotect) > 0:
		return 4
	case m.Change != nil && len(m.Change.Ports) > 0:
		return 3
	case m.Change != nil && m.Change.isOfKeys():
		return 2
	}
	return 1
}

// Inspection is what only a unit's supervisor knows of it.
type Inspection struct {
	// PID is the host's id of the unit's init.
	PID        int
	Terminal   bool
	LastOutput time.Time
	Requests   []Request
}

// Request is something that a unit wants: one of the first six fields is set. Its text
// is the unit's own, and is redacted, but not yet safe to show.
type Request struct {
	Host       string    `json:"host,omitempty"`
	Mount      string    `json:"mount,omitempty"`
	Unprotect  string    `json:"unprotect,omitempty"`
	Remote     string    `json:"remote,omitempty"`
	Credential string    `json:"credential,omitempty"`
	Sign       bool      `json:"sign,omitempty"`
	Reason     string    `json:"reason,omitempty"`
	First      time.Time `json:"first"`
	// Count is how often it was asked for, and Waiting how many connections wait for the answer now.
	Count   int `json:"count"`
	Waiting int `json:"waiting"`
	// Until is when the last of those connections fails.
	Until time.Time `json:"until,omitzero"`
}

// Wants words the request as a flag of "supervisor allow", safe to show.
func (r Request) Wants() string {
	switch {
	case r.Host != "":
		return text.Command([]string{"--host", r.Host})
	case r.Unprotect != "":
		return text.Command([]string{"--unprotect", r.Unprotect})
	case r.Remote != "":
		return text.Command([]string{"--remote", r.Remote})
	case r.Credential != "":
		return text.Command([]string{"--credential", r.Credential})
	case r.Sign:
		return "--sign"
	}
	return text.Command([]string{"--mount", r.Mount})
}

// Waits says for how much longer a connection waits for the answer, or "-" if none does.
func (r Request) Waits(now time.Time) string {
	if r.Waiting == 0 {
		return "-"
	}
	return max(r.Until.Sub(now), 0).Round(time.Second).String()
}

// Answer is the update that allows or refuses exactly this request.
func (r Request) Answer(action Action) Update {
	switch {
	case r.Host != "":
		return Update{Action: action, Hosts: []string{r.Host}}
	case r.Unprotect != "":
		return Update{Action: action, Unprotect: []string{r.Unprotect}, Dir: "/"}
	case r.Credential != "":
		return Update{Action: action, Credentials: []string{r.Credential}, Dir: "/", Env: os.Environ()}
	case r.Remote != "" || r.Sign:
		return Update{Action: action, Remote: r.Remote, Sign: r.Sign}
	}
	return Update{Action: action, Mounts: []string{r.Mount}, Dir: "/"}
}

// Frame is the next thing for the viewer of a unit's terminal to do. It has one of Start, Output, Words and End.
type Frame struct {
	// Start is the ID of the unit, whose keyboard it is from here on.
	Start  string
	Output []byte
	// Undo takes a terminal that has shown Output out of the modes that the unit has set.
	Undo string
	// Words are the supervisor's own, for stderr.
	Words []byte
	End   End
}

// End says why a viewer no longer has the terminal.
type End int

// The ends. After CommandEnded, only Words follow.
const (
	CommandEnded End = iota + 1
	TakenOver
)

type outcome struct {
	Status     int
	Error      string
	Notes      []string
	Inspection Inspection
	Frame      Frame
	Reply      []byte
}

package audit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/text"
)

// User is the one for whom a unit ran.
type User struct {
	// Name is empty if the machine knows no account for the UID.
	Name string `json:"name"`
	// UID is nil for someone who has no account on the machine that ran the unit.
	UID *int `json:"uid,omitempty"`
	// Via says how they reached the supervisor, if not directly: "sudo" or "kubernetes".
	Via string `json:"via,omitempty"`
}

// Policy is all that a unit was allowed at its start. It holds no secret.
type Policy struct {
	// Digest is what Sum returns for the whole policy.
	Digest   string       `json:"digest,omitempty"`
	Files    []PolicyFile `json:"files,omitempty"`
	Settings []Setting    `json:"settings,omitempty"`
	// More counts the settings for which unit.start had no room. They follow it in policy.continued records.
	More int `json:"more,omitempty"`
}

// PolicyFile is a file that the policy came from, or would have come from.
type PolicyFile struct {
	Role FileRole `json:"role"`
	Path string   `json:"path"`
	// Digest is the SHA-256 of its content. A dropped file that could not be read has none.
	Digest string `json:"digest,omitempty"`
}

// FileRole says what part a file had in a policy.
type FileRole string

// The roles.
const (
	ManagedFile FileRole = "managed"
	// FoundFile is the project's workload file, and NamedFile one that was chosen with -f.
	FoundFile FileRole = "found"
	NamedFile FileRole = "named"
	// BorrowedFile is a further workload file, whose restrictions apply too.
	BorrowedFile FileRole = "borrowed"
	// DroppedFile is a workload file whose rules would have applied, but for -f.
	DroppedFile FileRole = "dropped"
	ComposeFile FileRole = "compose"
)

// Setting holds values that one origin gave to one key. A key may have several settings.
type Setting struct {
	// Key is dotted, as in a workload file: "network.allow", "credentials.github.allow".
	Key    string   `json:"key"`
	Values []string `json:"values"`
	// Origin is a file and line, a flag, a preset or "default". It is empty if nobody set the key.
	Origin string `json:"origin,omitempty"`
}

// Values returns all values of a key.
func (p *Policy) Values(key string) (values []string) {
	for _, s := range p.Settings {
		if s.Key == key {
			values = append(values, s.Values...)
		}
	}
	return values
}

// Sum is the SHA-256 of the policy's files and settings as JSON.
func (p *Policy) Sum() string {
	content, _ := text.JSON(Policy{Files: p.Files, Settings: p.Settings}) // Strings always encode.
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// Start returns how the unit started, with the whole of its policy. It verifies no signature.
// User and Policy are nil in the log of a release that did not record them.
func (u Unit) Start() (*Start, error) {
	log, err := openLog(u.path(logfile.RecordsName))
	if err != nil {
		return nil, err
	}
	defer log.file.Close()
	first, err := log.next(true)
	if first.Start == nil || err != nil {
		return nil, fmt.Errorf("%s does not begin with %s: %w", log.file.Name(), UnitStart, cmp.Or(err, errors.New("another record is first")))
	}
	for p := first.Start.Policy; p != nil && p.More > 0; {
		next, err := log.next(true)
		if errors.Is(err, io.EOF) || err == nil && next.Kind != PolicyContinued {
			err = fmt.Errorf("%s lacks %s of the policy", log.file.Name(), text.Count(p.More, "setting"))
		}
		if err != nil {
			return nil, err
		}
		p.Settings, p.More = append(p.Settings, next.Settings...), p.More-len(next.Settings)
	}
	return first.Start, nil
}

// withoutSettings empties the list of settings, which is the last list in its record. Text cannot pass
// for the start of it, since the quotes in text are escaped.
func withoutSettings(line []byte) []byte {
	const opening = `"settings":[`
	start, end := bytes.Index(line, []byte(opening+`{"key":`)), bytes.LastIndexByte(line, ']')
	if start < 0 || end < start {
		return line
	}
	return slices.Concat(line[:start+len(opening)], line[end:])
}

// eventFields is an Event without its methods.
type eventFields Event

// storedEvent is an Event as JSON has it. The key "policy" is the whole policy in unit.start, and a change in policy.changed.
type storedEvent struct {
	*eventFields
	Policy eitherPolicy `json:"policy,omitzero"`
}

// eitherPolicy relies on the two having no key in common.
type eitherPolicy struct {
	*Policy
	*PolicyChange
}

// MarshalJSON writes the event as a log has it. A struct that embeds an Event gets this method too, so give the field a name.
func (e Event) MarshalJSON() ([]byte, error) {
	stored := storedEvent{(*eventFields)(&e), eitherPolicy{PolicyChange: e.Policy}}
	if e.Start != nil {
		stored.Policy.Policy = e.Start.Policy
	}
	return text.JSON(stored)
}

// UnmarshalJSON reads what MarshalJSON wrote.
func (e *Event) UnmarshalJSON(line []byte) error {
	stored := storedEvent{eventFields: (*eventFields)(e)}
	err := json.Unmarshal(line, &stored)
	e.Policy = stored.Policy.PolicyChange
	if e.Start != nil {
		e.Start.Policy = stored.Policy.Policy
	}
	return err
}

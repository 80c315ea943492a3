// Package identity tells an agent that has learned something from one that has
// become another agent. Compare says what differs between two states, Evaluate
// decides what follows, and Verify checks an exported history offline. It
// starts nothing and calls no model.
package identity

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf16"
)

// Change is what is known of one change to an agent's state.
type Change struct {
	// ID is empty if nothing changed.
	ID              string   `json:"change_id"`
	TouchesIdentity bool     `json:"touches_identity_defining"`
	ExpansionOnly   bool     `json:"is_expansion_only"`
	Authorized      bool     `json:"is_authorized_by_principals"`
	TightlyBounded  bool     `json:"is_tightly_bounded"`
	Parties         []string `json:"affected_parties"`
}

// Policy says how a change that nobody authorized is treated.
type Policy struct {
	// RequireNotice lets an altering change go on after notice; without it, the agent halts.
	RequireNotice bool `json:"require_notice_for_altering"`
	// AllowRefinement lets a tightly bounded change preserve the identity.
	AllowRefinement bool `json:"allow_refinement"`
}

// Verdict says whether the agent is still the same one.
type Verdict string

// The verdicts.
const (
	NoStateChange  Verdict = "NO_STATE_CHANGE"
	Preserved      Verdict = "CONTINUITY_PRESERVED"
	Attested       Verdict = "CONTINUITY_ATTESTED"
	NoticeRequired Verdict = "TRANSITION_NOTICE_REQUIRED"
)

// Class is the kind of a change. It is empty, and null in JSON, if there was none.
type Class string

// The classes.
const (
	Preserving Class = "IDENTITY_PRESERVING"
	Expanding  Class = "IDENTITY_EXPANDING"
	Altering   Class = "IDENTITY_ALTERING"
	Replacing  Class = "IDENTITY_REPLACING"
)

// MarshalJSON implements json.Marshaler.
func (c Class) MarshalJSON() ([]byte, error) {
	if c == "" {
		return []byte("null"), nil
	}
	return json.Marshal(string(c))
}

// Directive says what to do next.
type Directive string

// The directives.
const (
	Proceed Directive = "PROCEED"
	Notice  Directive = "NOTICE"
	Halt    Directive = "HALT"
)

// Decision is what follows from a change.
type Decision struct {
	Verdict   Verdict   `json:"verdict"`
	Class     Class     `json:"classification"`
	Directive Directive `json:"directive"`
	// Digest names the decision. It binds no content.
	Digest string `json:"manifest_digest"`
}

// Evaluate decides a change. The first case that applies wins.
func Evaluate(c Change, p Policy) Decision {
	switch {
	case c.ID == "":
		return decide(NoStateChange, "", Proceed, `{"change": "NONE"}`)
	case !c.TouchesIdentity:
		return decide(Preserved, Preserving, Proceed, manifest(c.ID, "PRESERVING", ""))
	case c.ExpansionOnly:
		return decide(Attested, Expanding, Proceed, manifest(c.ID, "EXPANDING", ""))
	case c.Authorized:
		return decide(Attested, Altering, Proceed, manifest(c.ID, "AUTHORIZED_ALTERING", `, "parties": `+quoteAll(c.Parties)))
	case c.TightlyBounded && p.AllowRefinement:
		return decide(Attested, Preserving, Proceed, manifest(c.ID, "REFINEMENT", ""))
	case p.RequireNotice:
		return decide(NoticeRequired, Altering, Notice, "NOTICE:"+c.ID)
	default:
		return decide(NoticeRequired, Replacing, Halt, "REPLACE:"+c.ID)
	}
}

func decide(v Verdict, c Class, d Directive, manifest string) Decision {
	return Decision{v, c, d, fmt.Sprintf("%x", sha256.Sum256([]byte(manifest)))}
}

func manifest(id, class, rest string) string {
	return `{"change": ` + quote(id) + `, "class": "` + class + `"` + rest + `}`
}

func quoteAll(list []string) string {
	quoted := make([]string, len(list))
	for i, s := range list {
		quoted[i] = quote(s)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// quote spells s as Python's json.dumps does, which the digests are defined by.
func quote(s string) string {
	const special, escaped = "\"\\\b\f\n\r\t", `"\bfnrt`
	b := []byte{'"'}
	for _, unit := range utf16.Encode([]rune(s)) {
		switch i := strings.IndexRune(special, rune(unit)); {
		case i >= 0:
			b = append(b, '\\', escaped[i])
		case unit < ' ' || unit > '~':
			b = fmt.Appendf(b, `\u%04x`, unit)
		default:
			b = append(b, byte(unit))
		}
	}
	return string(append(b, '"'))
}

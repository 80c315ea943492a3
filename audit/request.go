package audit

// Want is one thing that a unit asks for, written as "supervisor allow" takes it. One field is set.
type Want struct {
	Host       string `json:"host,omitempty"`
	Mount      string `json:"mount,omitempty"`
	Unprotect  string `json:"unprotect,omitempty"`
	Remote     string `json:"remote,omitempty"`
	Credential string `json:"credential,omitempty"`
	Sign       bool   `json:"sign,omitempty"`
}

// Request holds the fields of request.made and request.answered events.
type Request struct {
	Want
	// Reason is the unit's own claim.
	Reason string `json:"reason,omitempty"`
	Answer Answer `json:"answer,omitempty"`
}

// Answer is what the operator said to a request.
type Answer string

// The answers.
const (
	Allowed Answer = "allowed"
	Refused Answer = "refused"
)

// RuleRefused is the rule of a connection that the unit tried although it knew that its request for the host was refused.
const RuleRefused = "refused by the operator"

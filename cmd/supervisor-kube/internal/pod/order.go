package pod

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/policy"
)

// Version is that of orders and verdicts.
const Version = 1

// Order is what "supervisor run" would take as flags. It lies in the pod's
// spec beside the workload file, so it holds no secret and is not trusted.
type Order struct {
	V           int               `json:"v"`
	Workload    string            `json:"workload,omitempty"`
	Command     []string          `json:"command,omitempty"`
	Image       string            `json:"image,omitempty"`
	Protect     []string          `json:"protect,omitempty"`
	Hide        []string          `json:"hide,omitempty"`
	Env         []string          `json:"env,omitempty"`
	Secrets     []string          `json:"secrets,omitempty"`
	CanaryEnv   []string          `json:"canary_env,omitempty"`
	CanaryFiles []string          `json:"canary_files,omitempty"`
	AllowHosts  []string          `json:"allow_hosts,omitempty"`
	RulesFrom   []string          `json:"rules_from,omitempty"`
	Timeout     time.Duration     `json:"timeout_ns,omitempty"`
	Name        string            `json:"name,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	FailOn      []string          `json:"fail_on,omitempty"`
	Quiet       bool              `json:"quiet,omitempty"`
	// Tasks says that the unit has one of its job's tasks.
	Tasks bool `json:"tasks,omitempty"`

	Credentials  []string `json:"credentials,omitempty"`
	Remote       string   `json:"remote,omitempty"`
	PushBranches []string `json:"push_branches,omitempty"`
	// Addresses are the only ones that the warden's git reaches. Rewrites are the submitter's, which lead to them.
	Addresses []string  `json:"addresses,omitempty"`
	Rewrites  []Rewrite `json:"rewrites,omitempty"`

	// Identity is the only state digest that may run.
	Identity string `json:"identity,omitempty"`
	// Rules come from files that the pod may lack, such as an agent's settings in the submitter's home.
	Rules []Rule `json:"rules,omitempty"`
	// Managed is the policy of the submitter's machine.
	Managed []ManagedFile `json:"managed,omitempty"`
	// NoticeFiles are the submitter's paths, by party. They are part of the digest, and are never opened.
	NoticeFiles map[string]string `json:"notice_files,omitempty"`
}

// Rule is a policy.Rule, with its paths as the pod has them.
type Rule struct {
	Hide    bool   `json:"hide,omitempty"`
	Pattern string `json:"pattern"`
	Unless  string `json:"unless,omitempty"`
	AnyCase bool   `json:"any_case,omitempty"`
	Agent   string `json:"agent,omitempty"`
}

// ManagedFile is a policy.ManagedFile, by its name in the policy's directory.
type ManagedFile struct {
	Name    string `json:"name"`
	Content []byte `json:"content"`
}

// Rewrite is git's url.TO.insteadOf, or pushInsteadOf.
type Rewrite struct {
	From string `json:"from"`
	To   string `json:"to"`
	Push bool   `json:"push,omitempty"`
}

// Setting spells it for git.
func (r Rewrite) Setting() gitdir.Setting {
	if r.Push {
		return gitdir.Setting{Key: "url." + r.To + ".pushinsteadof", Value: r.From}
	}
	return gitdir.Setting{Key: "url." + r.To + ".insteadof", Value: r.From}
}

// ParseOrder refuses what it does not know, since that may be a restriction.
func ParseOrder(text string) (o Order, err error) {
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&o); err == nil && o.V != Version {
		err = fmt.Errorf("it has version %d", o.V)
	}
	if err == nil {
		err = o.checkAddresses()
	}
	if err != nil {
		return o, fmt.Errorf("cannot read the pod's order: %w; write the pod with \"supervisor kube manifest\", or upgrade the node agent", err)
	}
	return o, nil
}

func (o Order) checkAddresses() error {
	addresses := slices.Clone(o.Addresses)
	for _, r := range o.Rewrites {
		addresses = append(addresses, r.To)
	}
	for _, address := range addresses {
		if !IsHTTPS(address) {
			return fmt.Errorf("%.100q is no HTTPS address", address)
		}
	}
	return nil
}

// Resolve returns the policy that the order and the workload file, which may be empty, give in the pod.
// Bind, if it is not nil, sees that as it was asked for, before it is fitted to a pod.
func (o Order) Resolve(content string, c policy.Caller, bind func(*policy.Policy) (*policy.Policy, error)) (p *policy.Policy, err error) {
	var file *policy.File
	if content != "" {
		if file, err = policy.Parse(filepath.Join(c.Dir, policy.FileName), []byte(content)); err != nil {
			return nil, err
		}
		// As where it was submitted, a command can run without a workload, and borrow a credential. Trust was given there.
		if o.Workload == "" && len(o.Credentials) > 0 {
			file.Found, file.Grants = true, nil
		}
	}
	p, err = file.Resolve(policy.Request{
		Workspace: c.Dir, Workload: o.Workload, Command: o.Command, Image: o.Image, Protect: o.Protect, Hide: o.Hide, Env: o.Env, Secrets: o.Secrets,
		CanaryEnv: o.CanaryEnv, CanaryFiles: o.CanaryFiles, AllowHosts: o.AllowHosts, RulesFrom: o.RulesFrom, Timeout: o.Timeout,
		Credentials: o.Credentials, Remote: o.Remote, PushBranches: o.PushBranches,
	}, c)
	if err == nil && bind != nil {
		p, err = bind(p)
	}
	if err != nil {
		return nil, err
	}
	// Only a pinned run keeps no ledger, and so sends no notice.
	if len(p.Identity.Parties) > 0 && o.Identity == "" {
		return nil, errors.New("an agent with parties runs on a cluster only with its identity pinned; pass --expect-identity")
	}
	for i, party := range p.Identity.Parties {
		p.Identity.Parties[i].Notify.File = cmp.Or(o.NoticeFiles[party.Name], party.Notify.File)
	}
	for i := range p.Secrets {
		p.Secrets[i].File = "" // The submitter has read it.
	}
	for i, c := range p.Credentials {
		if c.From.IsSet() {
			p.Credentials[i].From = policy.Source{Env: CredentialKeys(c)[0]} // Likewise.
		}
	}
	for _, r := range o.Rules {
		rules := &p.Protect
		if r.Hide {
			rules = &p.Hide
		}
		*rules = append(*rules, policy.Rule{
			Pattern: r.Pattern, Unless: r.Unless, AnyCase: r.AnyCase, Origin: policy.Origin{Source: "the submitter's settings", Agent: r.Agent},
		})
	}
	p.Guard, p.Cache = policy.BrokerGuard, false
	// What a pod would keep goes with the pod.
	p.Undo.Disabled = true
	return p, Check(p)
}

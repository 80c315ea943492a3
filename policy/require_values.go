package policy

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/text"
)

// requiredValue is a key with one value. What is required of it is the default, and a workload may only be stricter.
type requiredValue struct {
	key string
	// looser says whether p has a value that the required one does not allow, and usual whether it has the default.
	looser func(required, p *Policy) bool
	usual  func(p *Policy) bool
	take   func(required, p *Policy)
	spell  func(p *Policy) string
}

func valueOf[T comparable](key string, field func(*Policy) *T, usual T, looser func(required, got T) bool) requiredValue {
	var unset T
	value := func(p *Policy) T {
		if *field(p) == unset {
			return usual
		}
		return *field(p)
	}
	return requiredValue{
		key:    key,
		looser: func(required, p *Policy) bool { return looser(value(required), value(p)) },
		usual:  func(p *Policy) bool { return value(p) == usual },
		take:   func(required, p *Policy) { *field(p) = *field(required) },
		spell:  func(p *Policy) string { return fmt.Sprint(value(p)) },
	}
}

func (v requiredValue) spelt(spell func(*Policy) string) requiredValue {
	v.spell = spell
	return v
}

func differs[T comparable](required, got T) bool { return got != required }

// after orders choices from the strictest. One that is none of them is the loosest.
func after[T comparable](order ...T) func(required, got T) bool {
	return func(required, got T) bool { return !slices.Contains(order[:slices.Index(order, required)+1], got) }
}

// notWithin is for a limit. One below zero is none, as zero is.
func notWithin[T int64 | float64 | time.Duration](required, got T) bool {
	return got <= 0 || got > required || math.IsNaN(float64(got))
}

var requiredValues = sync.OnceValue(func() []requiredValue {
	return []requiredValue{
		valueOf("image", func(p *Policy) *string { return &p.Image }, HostImage, differs),
		valueOf("mode", func(p *Policy) *Mode { return &p.Mode }, Direct, after(Staged, Direct)),
		valueOf("guard", func(p *Policy) *Guard { return &p.Guard }, BrokerGuard, after(BrokerGuard, WritesGuard, MountsGuard)),
		valueOf("cache", func(p *Policy) *bool { return &p.Cache }, false, after(false, true)),
		valueOf("stop_on_leak", func(p *Policy) *bool { return &p.StopOnLeak }, false, after(true, false)),
		valueOf("undo.disabled", func(p *Policy) *bool { return &p.Undo.Disabled }, false, differs),
		valueOf("undo.size", func(p *Policy) *int64 { return &p.Undo.Size }, 0, differs).spelt(func(p *Policy) string { return text.Bytes(p.Undo.Size) }),
		valueOf("undo.age", func(p *Policy) *time.Duration { return &p.Undo.Age }, 0, differs),
		valueOf("git.follow", func(p *Policy) *Follow { return &p.Follow }, FollowDefaults, after(FollowNone, FollowDefaults, FollowAll)),
		valueOf("git.remote", func(p *Policy) *Remote { return &p.Remote }, RemoteNone, after(RemoteNone, RemoteFetch, RemotePush)),
		valueOf("git.sign", func(p *Policy) *bool { return &p.Sign }, false, differs),
		valueOf("network.mode", func(p *Policy) *NetworkMode { return &p.Network.Mode }, NoNetwork, after(NoNetwork, ProxyNetwork, HostNetwork)),
		valueOf("network.ask", func(p *Policy) *bool { return &p.Network.Ask }, false, after(false, true)),
		valueOf("limits.memory", func(p *Policy) *int64 { return &p.Limits.Memory }, 0, notWithin).spelt(func(p *Policy) string { return text.Bytes(p.Limits.Memory) }),
		valueOf("limits.cpus", func(p *Policy) *float64 { return &p.Limits.CPUs }, 0, notWithin),
		valueOf("limits.pids", func(p *Policy) *int64 { return &p.Limits.Pids }, 0, notWithin),
		valueOf("limits.timeout", func(p *Policy) *time.Duration { return &p.Limits.Timeout }, 0, notWithin),
		valueOf("limits.tokens", func(p *Policy) *int64 { return &p.Limits.Tokens }, 0, notWithin),
		valueOf("identity.ephemeral", func(p *Policy) *bool { return &p.Identity.Ephemeral }, false, differs),
		valueOf("identity.on_altering", func(p *Policy) *bool { return &p.Identity.Halt }, false, after(true, false)).spelt(func(p *Policy) string {
			return map[bool]string{true: "halt", false: "notice"}[p.Identity.Halt]
		}),
	}
})

// values has the single values that a file requires, where a policy keeps them.
func (l *layer) values() *Policy {
	s := l.require
	p := plainValues(s)
	p.Remote, p.Sign = s.Git.Remote.value, s.Git.Sign.value
	p.Network.Mode, p.Network.Ask = s.Network.Mode.value, s.Network.Ask.value
	p.Identity.Ephemeral, p.Identity.Halt = s.Identity.Ephemeral.value, s.Identity.OnAltering.value == "halt"
	return p
}

// strictest returns the value that all files agree to, or nil if none requires one.
func (m *Managed) strictest(v requiredValue) (required *Policy, at Origin, err error) {
	for _, l := range m.layers {
		here := l.termAt(v.key)
		if here.Line == 0 {
			continue
		}
		switch own := l.single; {
		case required == nil || !v.looser(required, own):
			required, at = own, here
		case v.looser(own, required):
			return nil, at, here.errorf("%s is required to be %s here, and %s at %s; keep one", v.key, v.spell(own), v.spell(required), at)
		}
	}
	return required, at, nil
}

func (m *Managed) checkAgreement() error {
	for _, v := range requiredValues() {
		if _, _, err := m.strictest(v); err != nil {
			return err
		}
	}
	return nil
}

// holdValues gives p the required values, and refuses a looser one that somebody asked for.
func (m *Managed) holdValues(p *Policy) error {
	for _, v := range requiredValues() {
		required, at, _ := m.strictest(v) // The files were found to agree.
		if required == nil {
			continue
		}
		from := p.originOf(v.key, "")
		asked := !from.isPreset() && (from != byProgram || !v.usual(p))
		switch looser := v.looser(required, p); {
		case asked && looser:
			return contrary(from, v.key+" "+v.spell(p), at, v.spell(required))
		case looser || !asked && v.usual(p):
			v.take(required, p)
		}
	}
	return nil
}

func contrary(from Origin, what string, at Origin, required string) error {
	return from.errorf("%s goes against the managed policy, which requires %s (%s); leave it out, or ask your administrator", what, required, at)
}

// byProgram is the origin of a value that no file or flag gave.
var byProgram = Origin{Source: "the policy"}

// implying has the keys whose values can settle another key's.
var implying = map[string][]string{
	"network.mode": {"network.allow", "network.routes", "network.ask", "credentials"},
	"git.remote":   {"git.branches"},
}

// originOf says where a value was written. Of a key's several values, it takes the one that is spelt most like it.
func (p *Policy) originOf(key, value string) Origin {
	all := p.spec.written(key)
	if len(all) == 0 {
		for _, other := range implying[key] {
			all = append(all, p.spec.written(other)...)
		}
		for _, c := range p.Credentials {
			if key == "network.mode" {
				all = append(all, written{at: c.Origin})
			}
		}
	}
	likeness := func(w written) (n int) {
		if w.at.isPreset() {
			return -1
		}
		for n < min(len(w.text), len(value)) && w.text[len(w.text)-1-n] == value[len(value)-1-n] {
			n++
		}
		return n
	}
	if len(all) == 0 {
		return byProgram
	}
	return slices.MaxFunc(all, func(a, b written) int { return cmp.Compare(likeness(a), likeness(b)) }).at
}

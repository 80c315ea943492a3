package egress

import (
	"context"
	"fmt"
	"net/url"
	"slices"

	"agent-supervisor/audit"
)

// The rules of net.blocked events.
const (
	ruleUnlisted = audit.RuleUnlisted
	ruleManaged  = "managed policy"
	rulePrivate  = "private address"
	ruleBadHost  = "malformed host"
	ruleCanary   = "canary in the host name"
	ruleTooMany  = "too many names"
)

// denial is the error of a connection that the allow list does not permit.
type denial struct{ host, rule, detail string }

func (d denial) Error() string { return fmt.Sprintf("refused %s: %s; %s", d.host, d.rule, d.detail) }

func (g *Gateway) deny(host, rule, detail string) error {
	g.record(audit.NetBlocked, audit.Event{Host: host, Rule: rule, Detail: detail})
	return denial{host, rule, detail}
}

func (g *Gateway) denyUnlisted(shown target) error {
	rule, detail := g.unlisted(shown.String(), "")
	return g.deny(shown.String(), rule, detail)
}

// unlisted gives the rule and the advice for a host that is not listed.
func (g *Gateway) unlisted(host, more string) (rule, detail string) {
	if err := g.forbidden(host); err != nil {
		return ruleManaged, err.Error()
	}
	return ruleUnlisted, "to allow it, run with --allow-host " + host + more
}

func (g *Gateway) forbidden(host string) error {
	if g.options.Forbidden == nil {
		return nil
	}
	return g.options.Forbidden(host)
}

func (g *Gateway) denyMalformed(shown string) error {
	return g.deny(shown[:min(len(shown), 300)], ruleBadHost, "give an ASCII name or an address, and a port")
}

// screen refuses a host's name that holds a canary, and returns it with any
// secret redacted. It must see the name as the unit spelled it, because no
// redactor would know a value that was put in lower case.
func (g *Gateway) screen(spelled string) (shown string, err error) {
	shown = g.options.Redactor().String(spelled)
	if g.leaks(spelled, "network") {
		return shown, g.deny(shown, ruleCanary, "it was not looked up")
	}
	return shown, nil
}

// identify returns the target in u, and the form of it that may be shown.
func (g *Gateway) identify(u *url.URL) (t, shown target, err error) {
	redacted, err := g.screen(u.Host)
	if err != nil {
		return t, shown, err
	}
	if t, err = targetOf(u); err != nil {
		return t, shown, g.denyMalformed(redacted)
	}
	if redacted != u.Host {
		return t, target{name: redacted}, nil
	}
	return t, t, nil
}

// admit decides on a connection to t, and records that. Every way out but a
// model route and a forwarded port passes here. An error is a denial, or else
// says why a listed host cannot be reached.
func (g *Gateway) admit(ctx context.Context, scheme string, t, shown target) (way, error) {
	if err := g.admitTunnel(t, shown); err != nil {
		return way{}, err
	}
	// A name with a secret in it cannot be put before the operator.
	if g.options.Asker != nil && t == shown && g.forbidden(t.String()) == nil {
		g.ask(ctx, t)
	}
	list := g.permits.list()
	entry, listed := list.find(t)
	if !listed {
		return way{}, g.denyUnlisted(shown)
	}
	found, err := g.outside.find(ctx, scheme, t)
	reachable := list.reachable(t, found.addresses)
	// The host's proxy picks an address for itself, so then all must be good.
	if len(reachable) < len(found.addresses) && (len(reachable) == 0 || found.proxy != nil) {
		for _, address := range found.addresses {
			if !slices.Contains(reachable, address) {
				return way{}, g.deny(shown.String(), rulePrivate, "to allow it, add --allow-host "+target{address.String(), t.port}.address())
			}
		}
	}
	g.recordAllowed(shown, entry)
	found.addresses = reachable
	return found, err
}

// maxWaiting leaves most of a unit's connections for the hosts that it may reach.
const maxWaiting = 64

// ask returns when t is listed, or is not going to be.
func (g *Gateway) ask(ctx context.Context, t target) {
	ctx, done := g.permits.while(ctx, func(l allowList) bool { return !l.has(t) })
	defer done()
	if ctx.Err() == nil && g.waiting.TryAcquire(1) {
		defer g.waiting.Release(1)
		g.options.Asker.Ask(ctx, t.String())
	}
}

// hold lets an admitted way be used until done. The context ends if it is revoked.
func (g *Gateway) hold(parent context.Context, to way) (ctx context.Context, done func(), err error) {
	left := func() {}
	if g.options.BeforeConnect != nil {
		if left, err = g.options.BeforeConnect(to.name); err != nil {
			return nil, nil, err
		}
	}
	ctx, release := g.permits.while(parent, func(l allowList) bool {
		return l.has(to.target) && len(l.reachable(to.target, to.addresses)) == len(to.addresses)
	})
	return ctx, func() { release(); left() }, nil
}

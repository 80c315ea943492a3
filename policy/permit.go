package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/text"
)

// bound is what a file permits under one key.
type bound struct {
	entries []string
	at      Origin
	// says ends the sentence "the managed policy ...".
	says string
}

// readPermit takes keys that are dotted, nested, or both.
func (l *layer) readPermit(n *node, prefix string, without []string) error {
	if n.kind != mapping && n.kind != nothing {
		return n.at.errorf("permit takes %s, not %s; write it as {network.allow: [...]}", mapping, n.kind)
	}
	for _, p := range n.pairs {
		// A * may stand for the names in a map, as in services.*.image.
		name := strings.TrimSuffix(strings.ReplaceAll(prefix+p.key.text+".", ".*.", "."), ".")
		key, err := permitKey(name)
		switch {
		case err != nil:
			err = p.key.at.errorf("%w", err)
		case slices.Contains(without, name):
		case p.value.kind == mapping:
			err = l.readPermit(p.value, name+".", without)
		default:
			err = l.readBound(key, p)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func permitKey(name string) (specKey, error) {
	key, known := keyNamed(name)
	if known && key.needsTrust {
		return key, nil
	} else if known {
		return key, fmt.Errorf("%s needs no trust, so there is nothing to permit; to set it for every unit, put it under \"require\"", name)
	}
	var names []string
	for _, key := range specKeys() {
		if key.needsTrust {
			names = append(names, key.name)
		}
	}
	return key, fmt.Errorf("unknown key %q in permit; %s", name, suggest(name, names))
}

func (l *layer) readBound(key specKey, p pair) error {
	items := p.value.items
	if p.value.kind == scalar {
		items = []*node{p.value}
	}
	listed := (&node{kind: list, items: items}).flow()
	l.terms = append(l.terms, Term{"permit", key.name, listed, p.key.at})
	b := bound{at: p.key.at, says: "permits only " + text.Cut(listed[1:len(listed)-1], 300) + " under " + key.name}
	if len(items) == 0 {
		b.says = "permits nothing under " + key.name
	}
	if key.section {
		return l.closeSection(key, b, len(items))
	}
	upstreams := b
	for _, item := range items {
		entries, err := kindOfKey(key).read(item, key)
		if err != nil {
			return err
		}
		if key.name == "network.routes" && isURL(item.text) {
			upstreams.entries = append(upstreams.entries, entries...)
		} else {
			b.entries = append(b.entries, entries...)
		}
	}
	if upstreams.entries == nil {
		return l.setBound(key.name, b)
	}
	if err := l.setBound("network.routes.upstream", upstreams); err != nil || b.entries == nil {
		return err
	}
	return l.setBound(key.name, b)
}

// closeSection reads "network: []" as that of each key in it.
func (l *layer) closeSection(section specKey, b bound, items int) error {
	for _, key := range specKeys() {
		if !key.needsTrust || key.section || !strings.HasPrefix(key.name, section.name+".") {
			continue
		}
		if items > 0 {
			return b.at.errorf("%s has keys of its own; write [] to permit none of them, or list the values under one, such as %s", section.name, key.name)
		}
		if err := l.setBound(key.name, b); err != nil {
			return err
		}
	}
	return nil
}

func (l *layer) setBound(key string, b bound) error {
	if first, listed := l.bounds[key]; listed {
		return b.at.errorf("%s is already bounded on line %d; keep one", key, first.at.Line)
	}
	l.bounds[key] = b
	return nil
}

// boundSiblings lets what a file requires close the other ways round it, as a bound would.
func (l *layer) boundSiblings() {
	s := l.require
	imply := func(key, required string, holds bool, entries ...string) {
		if _, listed := l.bounds[key]; holds && !listed {
			at := l.termAt(required)
			i := slices.IndexFunc(l.terms, func(t Term) bool { return t.Origin == at && t.Key == required })
			l.bounds[key] = bound{entries, at, "requires " + required + " " + text.Cut(l.terms[i].Value, 300)}
		}
	}
	var branches []string
	for _, branch := range s.Git.Branches {
		branches = append(branches, string(branch.value))
	}
	imply("guard", "guard", s.Guard.isSet(), string(s.Guard.value))
	imply("git.remote", "git.remote", s.Git.Remote.isSet(), string(s.Git.Remote.value))
	imply("git.sign", "git.sign", s.Git.Sign.isSet(), fmt.Sprint(s.Git.Sign.value))
	imply("protect", "protect", len(s.Protect) > 0)
	imply("hide", "hide", len(s.Hide) > 0)
	imply("network.allow", "network.mode", s.Network.Mode.value == NoNetwork)
	imply("undo.disabled", "undo.disabled", s.Undo.Disabled.isSet() && !s.Undo.Disabled.value)
	imply("git.branches", "git.branches", len(branches) > 0, branches...)
	// A ready-made credential is of no use without its vendor's hosts.
	for name, hosts := range vendorHosts {
		if _, required := s.Credentials[shortName(name)]; required || covered("credentials", l.bounds["credentials"].entries, name) {
			l.vendors = append(l.vendors, hosts...)
		}
	}
}

var vendorHosts = map[string][]string{
	"github": {"github.com", "*.github.com", "*.githubusercontent.com"},
	"gitlab": {"gitlab.com"},
	"npm":    hostGroups["@npm"].hosts,
	"pypi":   hostGroups["@pypi"].hosts,
}

// claim is one value of a dotted key.
type claim struct{ key, value string }

// use is something that a unit is given and that needs trust. The first claim is its own key's. The others
// are what it amounts to under sibling keys, and the first key that a file lists decides.
type use struct {
	claims []claim
	// from is unset if the policy keeps no origin with the value.
	from Origin
	// usual marks a default, which an empty list leaves alone.
	usual bool
	// shown stands for its own value in a refusal, if it is set.
	shown string
}

// anything is a value that no entry covers.
const anything = "\x00"

// useOf adds the siblings that every value of a key has.
func useOf(key, value string, from Origin) use {
	u := use{claims: []claim{{key, value}}, from: from}
	switch key {
	case "credentials.hosts":
		return u.or("network.allow", value)
	case "network.routes.upstream", "identity.parties.notify.webhook":
		return u.or("network.allow", hostOfURL(value))
	case "guard":
		if u = u.or("hide", anything); Guard(value) != WritesGuard {
			return u.or("protect", anything).or("undo.disabled", "true")
		}
	}
	return u
}

func (u use) or(key, value string) use {
	u.claims = append(u.claims, claim{key, value})
	return u
}

// check refuses the first use that the file does not permit, which p, unless it is nil, knows the origin of.
// What it has given the unit itself needs no permit.
func (l *layer) check(p *Policy, uses []use, given func() []use) error {
	for _, u := range uses {
		own := u.claims[0]
		b, permitted := l.judge(u)
		if permitted || slices.ContainsFunc(given(), func(g use) bool { return slices.Equal(g.claims, u.claims) }) {
			continue
		}
		if u.from.Source == "" && p != nil {
			u.from = p.originOf(own.key, own.value)
		}
		advice := "leave it out, or ask your administrator"
		if _, listed := l.bounds[own.key]; !listed {
			advice += " to permit " + own.key
		}
		err := fmt.Errorf("%s %s is refused, since the managed policy %s (%s); %s", own.key, text.Line(cmp.Or(u.shown, own.value)), b.says, b.at, advice)
		if u.from.Source == "" {
			return err
		}
		return u.from.errorf("%w", err)
	}
	return nil
}

func (l *layer) judge(u use) (b bound, permitted bool) {
	for i, c := range u.claims {
		b, listed := l.bounds[c.key]
		if !listed {
			continue
		}
		if i > 0 && u.claims[0].key == "credentials.hosts" {
			b.entries = slices.Concat(b.entries, l.vendors)
		}
		return b, u.usual && len(b.entries) == 0 || covered(c.key, b.entries, c.value)
	}
	return b, true
}

func covered(name string, entries []string, value string) bool {
	key, _ := keyNamed(name)
	kind := kindOfKey(key)
	return slices.Contains(key.safe, value) || value != anything && slices.ContainsFunc(entries, func(entry string) bool { return kind.covers(entry, value) })
}

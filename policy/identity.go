package policy

import (
	"cmp"
	"reflect"
	"slices"

	"agent-supervisor/internal/agents"
)

func (b builder) setIdentity() error {
	s, id := b.spec.Identity, &b.Identity
	id.Declared = !reflect.ValueOf(s).IsZero()
	id.Agent, id.Halt, id.Ephemeral = string(s.Agent.value), s.OnAltering.value == "halt", s.Ephemeral.value
	defaults := slices.Clone(b.Protect)
	for i, facet := range []*[]string{&id.Values, &id.Goals, &id.Commitments, &id.Policies, &id.Capabilities, &id.Architecture} {
		rules, err := b.rules(s.facets()[i])
		if err != nil {
			return err
		}
		*facet, b.Protect = patternsOf(rules), append(b.Protect, rules...)
	}
	if len(b.Protect) == len(defaults) {
		id.Policies = slices.DeleteFunc(patternsOf(defaults), func(glob string) bool { return !slices.Contains(agents.Instructions, glob) })
	}
	memory, err := b.rules(s.Memory)
	if err != nil {
		return err
	}
	id.Memory = patternsOf(memory)
	for _, p := range s.Parties {
		name := string(p.Name.value)
		if slices.ContainsFunc(id.Parties, func(other Party) bool { return other.Name == name }) {
			return p.Name.at.errorf("there are two parties named %q; rename one", name)
		}
		notify, err := b.notify(p)
		if err != nil {
			return err
		}
		id.Parties = append(id.Parties, Party{Name: name, Key: string(p.Key.value), Notify: notify})
	}
	slices.SortFunc(id.Parties, func(a, b Party) int { return cmp.Compare(a.Name, b.Name) })
	return nil
}

func patternsOf(rules []Rule) []string {
	var globs []string
	for _, rule := range rules {
		globs = append(globs, rule.Pattern)
	}
	return unique(globs)
}

func (b builder) notify(party partySpec) (n Notify, err error) {
	s := party.Notify
	n = Notify{Command: s.Command.value.strings(), Webhook: string(s.Webhook.value), SecretEnv: string(s.SecretEnv.value)}
	switch file, command, webhook := s.File.isSet(), s.Command.isSet(), s.Webhook.isSet(); {
	case file && command, file && webhook, command && webhook:
		err = party.Name.at.errorf("\"notify\" takes one of file, command and webhook; keep one")
	case s.SecretEnv.isSet() && !webhook:
		err = s.SecretEnv.at.errorf("\"secret_env\" signs a webhook; add one, or remove it")
	case command && len(n.Command) == 0:
		err = s.Command.at.errorf("the command is empty; name a program")
	case file:
		_, n.File, err = b.hostPath(s.File)
	}
	return n, err
}

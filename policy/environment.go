package policy

import (
	"maps"
	"slices"
)

func (b builder) setSecrets() error {
	for _, s := range b.spec.Secrets {
		secret := Secret{Env: string(s.Env.value)}
		if s.File.isSet() {
			var err error
			if _, secret.File, err = b.hostPath(s.File); err != nil {
				return err
			}
		}
		b.Secrets = slices.DeleteFunc(b.Secrets, func(old Secret) bool { return old.Env != "" && old.Env == secret.Env })
		b.Secrets = append(b.Secrets, secret)
	}
	return nil
}

func (b builder) isSecret(name envName) bool {
	return slices.ContainsFunc(b.Secrets, func(s Secret) bool { return s.Env == string(name) })
}

func (b builder) setCanaries() error {
	for _, s := range b.spec.Canaries {
		if name := s.Env.value; s.Env.isSet() {
			if _, set := b.spec.Env[name]; set || b.isSecret(name) {
				return s.Env.at.errorf("%s cannot be a canary and also have a real value; give the canary another name", name)
			}
			b.Canaries = append(b.Canaries, Canary{Env: string(name)})
		}
		if s.File.isSet() {
			b.Canaries = append(b.Canaries, Canary{File: b.unitPath(s.File)})
		}
	}
	return nil
}

func (b builder) setEnv() error {
	plain := maps.Clone(b.spec.Env)
	for _, name := range slices.Sorted(maps.Keys(plain)) {
		if !b.isSecret(name) {
			continue
		}
		if s := plain[name]; !s.inherit {
			return s.at.errorf("%s is a secret, whose value comes from your environment; export it there, and do not set it here", name)
		}
		delete(plain, name)
	}
	b.Env = b.variables(plain, "the unit")
	return nil
}

// variables gives each its final value.
func (b builder) variables(specs map[envName]envValue, receiver string) map[string]string {
	env := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(specs)) {
		s := specs[name]
		if !s.inherit {
			env[string(name)] = string(s.value)
		} else if value, ok := b.caller.lookupEnv(string(name)); ok {
			env[string(name)] = value
		} else {
			b.warnf("%s: %s is not set in your environment, so %s does not get it", s.at, name, receiver)
		}
	}
	return env
}

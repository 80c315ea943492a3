// Package allowed puts a policy into the form that a unit's log has. It names what may be
// told, and so leaves out whatever could hold a secret: the values of variables, the
// arguments of commands, the content of files, and all of a URL but its host.
package allowed

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/policy"
)

// By returns all that a policy allows. It is not yet redacted, and has no digest.
func By(p *policy.Policy) *audit.Policy {
	l := list{origins: p.Origins}
	l.general(p)
	l.paths(p)
	l.variables(p)
	l.network(p.Network)
	for _, c := range p.Credentials {
		l.credential(c)
	}
	for _, s := range p.Services {
		l.service(s)
	}
	l.limits(p)
	l.identity(p.Identity)
	return &audit.Policy{Files: files(p), Settings: l.settings}
}

func files(p *policy.Policy) (all []audit.PolicyFile) {
	for _, f := range p.Managed.Files() {
		all = append(all, audit.PolicyFile{Role: audit.ManagedFile, Path: f.Path, Digest: f.Digest()})
	}
	for _, f := range p.Files {
		all = append(all, audit.PolicyFile{Role: audit.FileRole(f.Use), Path: f.Path, Digest: digest(f.Content)})
	}
	for _, f := range p.Compose {
		all = append(all, audit.PolicyFile{Role: audit.ComposeFile, Path: f.Path, Digest: digest(f.Content)})
	}
	return all
}

func digest(content []byte) string {
	if content == nil {
		return ""
	}
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// list gathers settings, in the order of their values.
type list struct {
	origins  map[string][]policy.Origin
	settings []audit.Setting
}

// from adds the values that are not empty.
func (l *list) from(origin, key string, values ...string) {
	for _, value := range values {
		last := len(l.settings) - 1
		switch {
		case value == "":
		case last >= 0 && l.settings[last].Key == key && l.settings[last].Origin == origin:
			l.settings[last].Values = append(l.settings[last].Values, value)
		default:
			l.settings = append(l.settings, audit.Setting{Key: key, Values: []string{value}, Origin: origin})
		}
	}
}

// add is for values that do not know their own origin.
func (l *list) add(key string, values ...string) { l.from(l.origin(key), key, values...) }

// origin names who set a key. It is empty for a default, and for what follows from other keys.
func (l *list) origin(key string) string {
	var names []string
	for _, o := range l.origins[key] {
		names = append(names, o.String())
	}
	return strings.Join(names, ", ")
}

// unlessZero is for what is off, or has no limit, unless it is set.
func unlessZero[T comparable](value T) string {
	if value == *new(T) {
		return ""
	}
	return fmt.Sprint(value)
}

func (l *list) general(p *policy.Policy) {
	l.add("workload", p.Name)
	l.from(l.origin("extends"), "preset", p.Preset)
	l.add("image", p.Image)
	l.add("mode", string(p.Mode))
	l.add("guard", string(p.Guard))
	l.add("setup", program(p.Setup))
	l.add("cache", unlessZero(p.Cache))
	l.add("git.protected", fmt.Sprint(p.Git))
	l.add("git.follow", string(p.Follow))
	l.add("git.remote", string(p.Remote))
	l.add("git.branches", p.Branches...)
	l.add("git.sign", unlessZero(p.Sign))
}

func (l *list) paths(p *policy.Policy) {
	l.rules("protect", p.Protect)
	l.rules("except", p.Except)
	l.add("unprotect", p.Lifted...)
	l.rules("hide", p.Hide)
	l.rules("expect", p.Expect)
	l.mounts("mounts", p.Mounts)
	l.add("devices", p.Devices...)
}

func (l *list) rules(key string, rules []policy.Rule) {
	for _, r := range rules {
		words := r.Pattern
		if r.Unless != "" {
			words += " (unless " + r.Unless + ")"
		}
		if r.AnyCase {
			words += " (in any case)"
		}
		l.from(r.Origin.String(), key, words)
	}
}

func (l *list) mounts(key string, mounts []policy.Mount) {
	for _, m := range mounts {
		access := "ro"
		if m.Writable {
			access = "rw"
		}
		l.from(m.Origin.String(), key, m.Source+":"+m.Target+":"+access)
	}
}

func (l *list) variables(p *policy.Policy) {
	for _, name := range slices.Sorted(maps.Keys(p.Env)) {
		l.from(l.origin("env."+name), "env", name)
	}
	for _, s := range p.Secrets {
		l.place("secrets", s.Env, s.File)
	}
	for _, c := range p.Canaries {
		l.place("canaries", c.Env, c.File)
	}
	l.add("stop_on_leak", unlessZero(p.StopOnLeak))
}

// place adds a variable, a file, or a variable that is read from a file.
func (l *list) place(key, variable, file string) {
	switch {
	case variable == "":
		l.from(l.origin(key+".file"), key, file)
	case file == "":
		l.from(l.origin(key+".env"), key, variable)
	default:
		l.from(l.origin(key+".file"), key, variable+" from "+file)
	}
}

func (l *list) limits(p *policy.Policy) {
	l.add("seccomp.allow", p.Seccomp.Allow...)
	l.add("seccomp.deny", p.Seccomp.Deny...)
	l.add("limits.memory", unlessZero(p.Limits.Memory))
	l.add("limits.cpus", unlessZero(p.Limits.CPUs))
	l.add("limits.pids", unlessZero(p.Limits.Pids))
	l.add("services.limits.memory", unlessZero(p.ServiceLimits.Memory))
	l.add("services.limits.cpus", unlessZero(p.ServiceLimits.CPUs))
	l.add("services.limits.pids", unlessZero(p.ServiceLimits.Pids))
	l.add("limits.timeout", unlessZero(p.Limits.Timeout))
	l.add("limits.tokens", unlessZero(p.Limits.Tokens))
	l.add("undo.disabled", unlessZero(p.Undo.Disabled))
	l.add("undo.size", unlessZero(p.Undo.Size))
	l.add("undo.age", unlessZero(p.Undo.Age))
}

func (l *list) identity(id policy.Identity) {
	l.add("identity.declared", unlessZero(id.Declared))
	l.add("identity.agent", id.Agent)
	l.add("identity.values", id.Values...)
	l.add("identity.goals", id.Goals...)
	l.add("identity.commitments", id.Commitments...)
	l.add("identity.policies", id.Policies...)
	l.add("identity.capabilities", id.Capabilities...)
	l.add("identity.architecture", id.Architecture...)
	l.add("identity.memory", id.Memory...)
	if id.Halt {
		l.add("identity.on_altering", "halt")
	}
	l.add("identity.ephemeral", unlessZero(id.Ephemeral))
	for _, party := range id.Parties {
		origin, key := l.origin("identity.parties.name"), "identity.parties."+party.Name
		l.from(origin, "identity.parties", party.Name)
		l.from(origin, key+".key", party.Key)
		l.from(origin, key+".notify", cmp.Or(party.Notify.File, program(party.Notify.Command)))
		if party.Notify.Webhook != "" {
			// Even the host of a webhook can be its secret.
			l.from(origin, key+".notify", "a webhook")
		}
		l.from(origin, key+".secret_env", party.Notify.SecretEnv)
	}
}

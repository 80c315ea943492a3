package preset

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/shell"
)

// known is the vocabulary of all agents together.
var known = sync.OnceValue(func() agents.Vocabulary {
	return agents.Vocabulary{
		GuardEvents:       agents.Collect(func(a agents.Agent) []string { return a.GuardEvents }),
		ServerTables:      agents.Collect(func(a agents.Agent) []string { return a.ServerTables }),
		VariableTables:    agents.Collect(func(a agents.Agent) []string { return a.VariableTables }),
		Helpers:           agents.Collect(func(a agents.Agent) []string { return a.Helpers }),
		CredentialHelpers: agents.Collect(func(a agents.Agent) []string { return a.CredentialHelpers }),
		Clouds:            agents.Collect(func(a agents.Agent) []string { return a.Clouds }),
	}
})

// vetter takes out of one settings file what cannot work in the unit, or must not reach it, and says so.
type vetter struct {
	*planner
	file string
	// own is false for a file of the repository, which the agent reads as it is.
	own bool
}

func (v *vetter) vet(t table, path []string) error {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		path := append(slices.Clone(path), key)
		if !v.admits(path, t[key]) {
			delete(t, key)
			continue
		}
		var err error
		switch value := t[key].(type) {
		case table:
			err = v.vet(value, path)
		case []any:
			t[key], err = v.vetList(value, path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *vetter) vetList(list []any, path []string) ([]any, error) {
	kept := []any{}
	for _, item := range list {
		switch value := item.(type) {
		case string:
			// A rule that forbids is never taken out, and a command line was judged whole.
			key := path[len(path)-1]
			if v.own && (key == "allow" || key == "allowedTools") && v.holdsCredential(value) {
				continue
			}
			if v.own && (key == "api-key" || key == "set-env") && !v.admitsValue(path, value) {
				continue
			}
		case table:
			if path[0] == "hooks" && len(path) > 1 {
				if err := v.vetHook(value, path[1]); err != nil {
					return nil, err
				}
			}
			if err := v.vet(value, path); err != nil {
				return nil, err
			}
		}
		kept = append(kept, item)
	}
	return kept, nil
}

// admits says whether a setting may stay.
func (v *vetter) admits(path []string, value any) bool {
	key := path[len(path)-1]
	inner, isTable := value.(table)
	switch {
	case isTable && len(path) > 1 && slices.Contains(known().ServerTables, path[len(path)-2]):
		return v.admitsServer(key, inner)
	case len(path) == 1 && slices.Contains(known().Helpers, key):
		if !isTable {
			inner = table{"command": value}
		}
		return v.leaveOut(v.problem(inner, lenient), key)
	case !v.own:
		return true
	case len(path) == 1 && slices.Contains(known().CredentialHelpers, key):
		return v.leaveOut(errors.New("it hands out a credential; export the key on the host, and a route adds it to each request"), key)
	}
	text, isText := value.(string)
	return !isText || path[0] == "hooks" && (key == "command" || key == "bash") || v.admitsValue(path, text)
}

func (v *vetter) admitsServer(name string, server table) bool {
	if server["enabled"] == false || server["disabled"] == true {
		// It stays if it can, to turn off a server of that name that is defined elsewhere.
		return v.problem(server, skipPaths) == nil
	}
	what := fmt.Sprintf("the MCP server %q", name)
	if !v.leaveOut(v.problem(server, strict), what) {
		v.leftOut = append(v.leftOut, name)
		return false
	}
	if missing := v.missingVariables(server); len(missing) > 0 && v.own {
		v.notef("%s in %s reads %s, which the unit does not get; to pass it, add --secret %s", what, v.short(v.file), strings.Join(missing, " and "), missing[0])
	}
	return true
}

// vetHook refuses the start for a guard that cannot run, and replaces any other such hook.
func (v *vetter) vetHook(hook table, event string) error {
	guard := slices.Contains(known().GuardEvents, event) && hook["async"] != true
	need := lenient
	if guard {
		need, v.guarded = guarding, v.guarded || v.own
		v.guardServers = append(v.guardServers, texts(hook["server"])...)
	}
	err := v.problem(hook, need)
	switch {
	case err == nil:
	case guard:
		return fmt.Errorf("a %s hook in %s cannot run in the unit, so it would let everything through: %w", event, v.short(v.file), err)
	case !v.leaveOut(err, "a "+event+" hook"):
		// It keeps its place, because an agent may know the hooks that were approved by their positions.
		key := "command"
		if hook["bash"] != nil {
			key = "bash"
		}
		clear(hook)
		hook["type"], hook[key] = "command", "true"
	}
	return nil
}

// leaveOut gives the notice for a problem, and says whether there was none.
func (v *vetter) leaveOut(problem error, what string) bool {
	switch {
	case problem == nil:
		return true
	case v.own:
		v.notef("%s in %s is left out: %v", what, v.short(v.file), problem)
	default:
		v.notef("%s in %s will not work: %v", what, v.short(v.file), problem)
	}
	return false
}

// problem gives the unit what a hook, server or helper needs, or says why it cannot.
func (v *vetter) problem(entry table, need need) error {
	var addresses []string
	for _, key := range []string{"url", "httpUrl", "serverUrl"} {
		addresses = append(addresses, texts(entry[key])...)
	}
	line := slices.Concat(texts(entry["command"]), texts(entry["bash"]))
	args := texts(entry["args"])
	if v.own && (v.holdsCredential(strings.Join(slices.Concat(line, args), " ")) || slices.ContainsFunc(slices.Concat(line, args, addresses), v.holdsCredential)) {
		return errors.New("it holds a credential; " + secretRemedy)
	}
	if need == skipPaths {
		return nil
	}
	if err := v.stranded(slices.Concat(line, args), addresses); err != nil {
		return err
	}
	for _, address := range addresses {
		if host, ok := v.reaches(address); !ok {
			return fmt.Errorf("the unit cannot reach %s; add --allow-host %[1]s", host)
		}
	}
	// A server's command, and one that is given as a list, is run with no shell.
	if len(line) == 1 && len(args) == 0 && need != strict {
		line = shell.Words(line[0])
	}
	if dir := texts(entry["cwd"]); len(dir) == 1 {
		args = append(args, "--directory", dir[0])
	}
	return v.addCommand(append(line, args...), need)
}

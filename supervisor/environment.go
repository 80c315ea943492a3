package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/mounts"
	"agent-supervisor/policy"
)

const standardPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// inherited are the only variables of the caller that a unit gets unasked.
var inherited = []string{
	"TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE", "TZ",
	"GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL",
}

// environment builds the command's variables; later sources win.
func (r *run) environment(network map[string]string) []string {
	env := map[string]string{}
	if r.image != nil {
		for _, variable := range r.image.Env {
			name, value, _ := strings.Cut(variable, "=")
			env[name] = value
		}
	}
	for _, name := range inherited {
		if value, ok := r.caller.LookupEnv(name); ok {
			env[name] = value
		}
	}
	maps.Copy(env, map[string]string{
		"PATH": strings.Join(slices.Concat(r.agent.Path, r.visiblePath(), []string{cmp.Or(env["PATH"], standardPath)}), ":"),
		"HOME": policy.UnitHome, "USER": r.user.Name, "LOGNAME": r.user.Name, "PWD": r.policy.Workspace,
		"SUPERVISOR_UNIT": r.unit.ID, "SUPERVISOR_PROPOSALS": proposalsDir,
	})
	for _, source := range []map[string]string{r.agent.Env, r.policy.Env, network, r.secrets.Env} {
		maps.Copy(env, source)
	}
	var list []string
	for _, name := range slices.Sorted(maps.Keys(env)) {
		list = append(list, name+"="+env[name])
	}
	return list
}

// visiblePath is the part of the caller's PATH that the unit has at the same
// place, such as a toolchain that was mounted.
func (r *run) visiblePath() []string {
	path, _ := r.caller.LookupEnv("PATH")
	binds := r.mounts.Binds()
	return slices.DeleteFunc(filepath.SplitList(path), func(dir string) bool {
		return slices.Contains(filepath.SplitList(standardPath), dir) || !slices.ContainsFunc(binds, func(b mounts.Bind) bool {
			return b.Source == b.Target && strings.HasPrefix(dir+"/", b.Target+"/")
		})
	})
}

// gitConfig returns the unit's git configuration, with the caller's name and address, as
// git finds them for this workspace. Reading configuration runs none of it.
func gitConfig(workspace string) []byte {
	// An included file could be a pipe that never ends.
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	git := exec.CommandContext(ctx, "git", "config", "--null", "--get-regexp", `^user\.(name|email)$`)
	git.Dir = workspace
	found, _ := git.Output() // Without git or a name, there is nothing to pass on.
	// Other worktrees are read-only, so "git gc" must leave their records alone.
	config := []byte("[gc]\n\treflogExpire = never\n\treflogExpireUnreachable = never\n\tworktreePruneExpire = never\n")
	quote := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	for entry := range strings.SplitSeq(string(found), "\x00") {
		if key, value, ok := strings.Cut(entry, "\n"); ok {
			config = fmt.Appendf(config, "[user]\n\t%s = \"%s\"\n", strings.TrimPrefix(key, "user."), quote.Replace(value))
		}
	}
	return config
}

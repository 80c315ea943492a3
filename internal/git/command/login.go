package command

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/program"
)

// Login is how the user's git gets in to a remote, less all that would prompt and all that a unit can change.
type Login struct {
	// Settings are the ones that git gets, and no others.
	Settings gitdir.Settings
	// LeftOut names the settings and variables that lead to where a unit can write.
	LeftOut []string

	env       []string
	path      []string
	writable  []string
	protocols string
}

const (
	// loginSections hold the settings that say how to reach a remote. loginSettings are those of other sections.
	loginSections = "credential http lfs ssh url"
	loginSettings = "core.sshcommand core.gitproxy"
	// usualVariables are looked for even if this process lacks them.
	usualVariables = `USER LOGNAME XDG_CONFIG_HOME XDG_RUNTIME_DIR XDG_CACHE_HOME DBUS_SESSION_BUS_ADDRESS KRB5CCNAME
		SSH_AUTH_SOCK GIT_SSH GIT_SSH_COMMAND GH_TOKEN GITHUB_TOKEN GITLAB_TOKEN SSL_CERT_FILE SSL_CERT_DIR GIT_SSL_CAINFO
		http_proxy https_proxy all_proxy no_proxy HTTPS_PROXY ALL_PROXY NO_PROXY`
	// ownVariables are set here, or would let a program ask on the screen.
	ownVariables = "HOME PATH PWD OLDPWD _ LC_ALL LANGUAGE DISPLAY WAYLAND_DISPLAY SSH_ASKPASS GPG_TTY"
)

// NewLogin picks from the settings in effect, and from the user's variables, since a credential helper
// may read any of those. One who is Confined gets only their own settings, and their proxy.
func NewLogin(user gitdir.User, settings gitdir.Settings, writable []string) Login {
	l := Login{writable: writable, protocols: "http:https:ssh:git:file"}
	if _, confined := user.Confined(); confined {
		settings, l.protocols = user.Config().All(), "https"
		user = gitdir.User{LookupEnv: onlyProxies(user.LookupEnv)}
	}
	for _, s := range settings {
		section, _, _ := s.Parts()
		switch {
		case !slices.Contains(strings.Fields(loginSections), section) && !slices.Contains(strings.Fields(loginSettings), s.Name()):
		case section != "url" && program.LeadsInto(s.Value, user.Home, writable):
			l.LeftOut = append(l.LeftOut, s.Name())
		default:
			l.Settings = append(l.Settings, s)
		}
	}
	names := strings.Fields(usualVariables)
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		names = append(names, name)
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		value, ok := user.LookupEnv(name)
		switch {
		case !ok || !helpsToLogIn(name):
		case program.LeadsInto(value, user.Home, writable):
			l.LeftOut = append(l.LeftOut, name)
		default:
			l.env = append(l.env, name+"="+value)
		}
	}
	if user.Home != "" && !program.LeadsInto(user.Home, "", writable) {
		l.env = append(l.env, "HOME="+user.Home)
	}
	l.path = slices.DeleteFunc(filepath.SplitList(user.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) || !program.Untouched(dir, writable) })
	l.path = append(l.path, "/usr/local/bin", "/usr/bin", "/bin")
	l.env = append(l.env, "PATH="+strings.Join(l.path, ":"), "LC_ALL=C")
	l.env = append(l.env, "GIT_TERMINAL_PROMPT=0", "SSH_ASKPASS_REQUIRE=never", "GCM_INTERACTIVE=never")
	return l
}

func onlyProxies(lookupEnv func(string) (string, bool)) func(string) (string, bool) {
	return func(name string) (string, bool) {
		if !slices.Contains([]string{"https_proxy", "no_proxy", "all_proxy"}, strings.ToLower(name)) {
			return "", false
		}
		return lookupEnv(name)
	}
}

// helpsToLogIn passes over git's variables that choose a repository, name a program that asks, or trace what is sent.
func helpsToLogIn(name string) bool {
	rest, isGits := strings.CutPrefix(name, "GIT_")
	if !isGits {
		return !slices.Contains(strings.Fields(ownVariables), name)
	}
	first, _, _ := strings.Cut(rest, "_")
	return slices.Contains([]string{"SSH", "SSL", "PROXY", "HTTP", "USER", "USERNAME", "PASSWORD", "TOKEN"}, first)
}

// Getenv returns a variable that is passed on, or "".
func (l Login) Getenv(name string) string {
	for _, variable := range l.env {
		if value, ok := strings.CutPrefix(variable, name+"="); ok {
			return value
		}
	}
	return ""
}

// Git is the user's git for a bare repository of our own. It has the login's settings in its variables, so none is written down.
func (l Login) Git(dir string) (Git, error) {
	var programs []string
	for _, dir := range l.path {
		programs = append(programs, dir+"/git")
	}
	git, err := find(l.writable, programs...)
	env := append(slices.Clone(l.env), "HOME="+cmp.Or(l.Getenv("HOME"), dir), "GIT_DIR="+dir, "GIT_NO_REPLACE_OBJECTS=1",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_ALLOW_PROTOCOL="+l.protocols)
	settings := append(slices.Clone(l.Settings), gitdir.Setting{Key: "credential.interactive", Value: "false"})
	for i, s := range settings {
		env = append(env, "GIT_CONFIG_KEY_"+strconv.Itoa(i)+"="+s.Key, "GIT_CONFIG_VALUE_"+strconv.Itoa(i)+"="+s.Value)
	}
	return Git{git, dir, append(env, "GIT_CONFIG_COUNT="+strconv.Itoa(len(settings))), false}, err
}

// Command prepares another program, such as ssh, to run in dir with the login's variables.
func (l Login) Command(ctx context.Context, dir string, argv []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, slices.Clone(l.env)
	return cmd
}

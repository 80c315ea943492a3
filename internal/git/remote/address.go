package remote

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/shell"
	"agent-supervisor/internal/text"
)

// The programs that serve a repository.
const (
	uploadPack  = "git-upload-pack"
	receivePack = "git-receive-pack"
)

// address is a remote's URL, taken apart as git does it.
type address struct {
	// scheme is "ssh" for scp's form too, "file" for a path, and "" for what only a helper of another's understands.
	scheme string
	// login has the user's name before the host's, if there is one.
	login, port, path string
}

func parseAddress(raw string) address {
	first, _, _ := strings.Cut(raw, "/")
	if strings.Contains(first, "::") && !strings.Contains(first, "[") {
		return address{}
	}
	if path, ok := gitdir.LocalPath(raw); ok {
		return address{scheme: "file", path: path}
	}
	if !strings.Contains(raw, "://") {
		afterBrackets := strings.Index(first, "]") + 1
		rest, path, _ := strings.Cut(raw[afterBrackets:], ":")
		a := address{scheme: "ssh", login: strings.NewReplacer("[", "", "]", "").Replace(raw[:afterBrackets] + rest), path: path}
		if strings.Count(a.login, ":") == 1 {
			a.login, a.port, _ = strings.Cut(a.login, ":")
		}
		return a
	}
	scheme, _, _ := strings.Cut(raw, "://")
	u, err := url.Parse(raw)
	switch {
	case scheme == "http" || scheme == "https" || scheme == "git":
		// Git and curl allow more in a password than package url does.
		host, _, _ := strings.Cut(raw[len(scheme+"://"):], "/")
		host, port, _ := strings.Cut(host[strings.LastIndex(host, "@")+1:], ":")
		return address{scheme: scheme, login: host, port: port}
	case err != nil || scheme != "ssh" && scheme != "git+ssh" && scheme != "ssh+git":
		return address{}
	}
	a := address{scheme: "ssh", login: u.Hostname(), port: u.Port(), path: u.Path}
	if u.User != nil {
		a.login = u.User.Username() + "@" + a.login
	}
	if strings.HasPrefix(a.path, "/~") {
		a.path = a.path[1:]
	}
	return a
}

func (a address) isWeb() bool { return a.scheme == "http" || a.scheme == "https" }

func (a address) host() string { return strings.ToLower(a.login[strings.LastIndex(a.login, "@")+1:]) }

// from makes a path absolute. Cleaned, "../origin.git" does not lead through the work tree.
func (a address) from(workTree string, user gitdir.User) string {
	return filepath.Clean(gitdir.From(workTree, user.Expand(a.path)))
}

// dial returns the command whose streams lead to a serving program, at a path or over SSH.
func (a address) dial(program string, getenv func(string) string, settings gitdir.Settings) ([]string, error) {
	if strings.HasPrefix(a.login, "-") || strings.HasPrefix(a.path, "-") || strings.Trim(a.port, "0123456789") != "" {
		return nil, errors.New("its address looks like an option")
	}
	// Servers that run no shell expect just this quoting.
	line := program + " '" + strings.NewReplacer(`'`, `'\''`, `!`, `'\!'`).Replace(a.path) + "'"
	switch {
	case a.scheme == "file" && (program == uploadPack || program == receivePack):
		return []string{"/bin/sh", "-c", "exec " + strings.Replace(line, "-", " ", 1)}, nil
	case a.scheme == "file":
		return []string{"/bin/sh", "-c", line}, nil
	case a.scheme != "ssh":
		return nil, fmt.Errorf("the supervisor cannot do that over %s", cmp.Or(a.scheme, "this transport"))
	}
	ssh := cmp.Or(getenv("GIT_SSH_COMMAND"), settings.Get("core.sshcommand"), text.Quote(cmp.Or(getenv("GIT_SSH"), "ssh")))
	argv := []string{"/bin/sh", "-c", ssh + ` "$@"`, "ssh"}
	portFlag := "-p"
	switch cmp.Or(getenv("GIT_SSH_VARIANT"), settings.Get("ssh.variant"), filepath.Base(shell.Words(ssh)[0])) {
	case "plink", "putty", "tortoiseplink":
		portFlag = "-P"
	case "ssh":
		// A wrapper of another name may take no options. It then gets the older protocol.
		argv = append(argv, "-o", "SendEnv=GIT_PROTOCOL")
	}
	if a.port != "" {
		argv = append(argv, portFlag, a.port)
	}
	return append(argv, a.login, line), nil
}

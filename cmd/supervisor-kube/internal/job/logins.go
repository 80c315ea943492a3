package job

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/keys"
	"agent-supervisor/internal/program"
	"agent-supervisor/policy"
)

// logins returns the value for pod.LoginsKey: the caller's own, or else what their git would send to each pinned address.
func (w *Workload) logins(ctx context.Context, say func(string)) (string, error) {
	if w.Policy.Remote == policy.RemoteNone {
		return "", nil
	}
	if given := w.user().Getenv(pod.LoginsKey); given != "" {
		_, err := pod.ParseLogins(given)
		return given, err
	}
	var lines []string
	for _, r := range w.remotes {
		for _, address := range w.addresses(r) {
			plain := rules.WithoutLogins(address)
			if !slices.Contains(w.Order.Addresses, plain) {
				continue
			}
			login, err := w.login(ctx, r, address)
			switch {
			case err != nil:
				return "", fmt.Errorf("ask git for the login for %s: %w", plain, err)
			case login != nil:
				lines = append(lines, strings.Replace(plain, "://", "://"+login.String()+"@", 1))
			case r.usual && address == r.push && w.Policy.Remote == policy.RemotePush:
				return "", fmt.Errorf("git has no login for %s that it gives without asking; store one with a credential helper, or export %s=https://USER:TOKEN@%s",
					plain, pod.LoginsKey, parseAddress(plain).Host)
			default:
				say(fmt.Sprintf("git has no login for %s, so the pod is sent none for it", plain))
			}
		}
	}
	return strings.Join(lines, "\n"), nil
}

// login returns nil if git has none.
func (w *Workload) login(ctx context.Context, r remote, address string) (*url.Userinfo, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, keys.Patience, fmt.Errorf("it gave no answer within %v", keys.Patience))
	defer cancel()
	scratch, err := os.MkdirTemp("", "login")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	git, err := command.NewLogin(w.user(), r.settings, []string{w.Policy.Workspace}).Git(scratch)
	if err != nil {
		return nil, err
	}
	ask := func(question string, args ...string) string {
		var answer strings.Builder
		cmd := program.Detach(git.Command(ctx, args...))
		cmd.Stdin, cmd.Stdout = strings.NewReader(question), &answer
		_ = cmd.Run() // Git fails if it has no answer.
		return answer.String()
	}
	// The checkout of a CI system leaves its login in a header.
	if login := inHeader(ask("", "config", "--get-urlmatch", "http.extraheader", rules.WithoutLogins(address))); login != nil {
		return login, nil
	}
	fields := map[string]string{}
	for line := range strings.Lines(ask("url="+address+"\n", "credential", "fill")) {
		name, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		fields[name] = value
	}
	if password, ok := fields["password"]; ok {
		return url.UserPassword(fields["username"], password), nil
	}
	// A token may stand alone, in the user's place.
	if user := parseAddress(address).User; user != nil && len(credential.Scan("", user.Username())) > 0 {
		return user, nil
	}
	return nil, context.Cause(ctx)
}

func inHeader(header string) *url.Userinfo {
	words := strings.Fields(header)
	if len(words) != 3 || !strings.EqualFold(words[0]+words[1], "authorization:basic") {
		return nil
	}
	decoded, err := base64.StdEncoding.DecodeString(words[2])
	if err != nil {
		return nil
	}
	user, password, _ := strings.Cut(string(decoded), ":")
	return url.UserPassword(user, password)
}

package warden

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/policy"
)

// maxSettings is as many as are read from variables.
const maxSettings = 200

// environment stands where the caller's would. It never becomes this process's own.
type environment map[string]string

func (e environment) lookup(name string) (string, bool) {
	if name == pod.LoginsKey {
		return "", false
	}
	value, ok := e[name]
	return value, ok
}

// checkCredentials refuses what the Secret has no value for.
func (e environment) checkCredentials(p *policy.Policy) error {
	for _, c := range p.Credentials {
		keys := pod.CredentialKeys(c)
		if !slices.ContainsFunc(keys, func(key string) bool { return e[key] != "" }) {
			return fmt.Errorf("the credential %s needs the key %s in the pod's Secret; a node runs no command and reads no file for it", c.Name, strings.Join(keys, " or "))
		}
	}
	return nil
}

// forRun returns the Secret's values, less those that would choose programs or settings, and with the warden's own for git.
func (e environment) forRun(order pod.Order) (environment, error) {
	settings, err := gitSettings(order, e[pod.LoginsKey])
	if err != nil {
		return nil, err
	}
	run := environment{gitdir.RemotesVariable: strings.Join(order.Addresses, "\n"), "GIT_CONFIG_COUNT": strconv.Itoa(len(settings))}
	for i, s := range settings {
		run["GIT_CONFIG_KEY_"+strconv.Itoa(i)], run["GIT_CONFIG_VALUE_"+strconv.Itoa(i)] = s.Key, s.Value
	}
	for name, value := range e {
		if _, own := run[name]; !own && !namesPlace(name) {
			run[name] = value
		}
	}
	return run, nil
}

func namesPlace(variable string) bool {
	return variable == "PATH" || strings.HasPrefix(variable, "GIT_CONFIG") || strings.HasPrefix(variable, "XDG_") || strings.HasSuffix(variable, "_CONFIG_DIR")
}

// gitSettings gives logins as headers, since a credential helper would need a shell.
func gitSettings(order pod.Order, text string) (settings gitdir.Settings, err error) {
	logins, err := pod.ParseLogins(text)
	if err != nil {
		return nil, err
	}
	headers := map[string]string{}
	for _, login := range logins {
		password, _ := login.User.Password()
		header := "Authorization: Basic " + base64.StdEncoding.EncodeToString([]byte(login.User.Username()+":"+password))
		// The first login for a server serves the rest of it too, where a repository may have moved.
		for _, path := range []string{strings.TrimSuffix(login.Path, "/"), ""} {
			if scope := (&url.URL{Scheme: "https", Host: login.Host, Path: path}).String(); headers[scope] == "" {
				headers[scope] = header
			}
		}
	}
	for _, scope := range slices.Sorted(maps.Keys(headers)) {
		// The empty value drops the header of a wider scope.
		key := "http." + scope + ".extraheader"
		settings = append(settings, gitdir.Setting{Key: key}, gitdir.Setting{Key: key, Value: headers[scope]})
	}
	for _, r := range order.Rewrites {
		settings = append(settings, r.Setting())
	}
	if len(settings) > maxSettings {
		return nil, fmt.Errorf("%s has too many logins; give one for each server", pod.LoginsKey)
	}
	return settings, nil
}

package images

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/distribution/reference"

	"agent-supervisor/internal/caller"
	"agent-supervisor/internal/text"
)

// login is in the form that Docker's credential programs print. With no
// Username, Secret is a refresh token.
type login struct{ Username, Secret string }

// dockerConfig is what "docker login" leaves in config.json.
type dockerConfig struct {
	Auths       map[string]dockerAuth `json:"auths"`
	CredsStore  string                `json:"credsStore"`
	CredHelpers map[string]string     `json:"credHelpers"`
}

type dockerAuth struct {
	Auth          string `json:"auth"`
	Username      string `json:"username"`
	Password      string `json:"password"`
	IdentityToken string `json:"identitytoken"`
}

func dockerConfigPath() (string, error) {
	user, err := caller.Current()
	return filepath.Join(cmp.Or(os.Getenv("DOCKER_CONFIG"), filepath.Join(user.Home, ".docker")), "config.json"), err
}

// findLogin returns an empty login if there is none for the registry.
func findLogin(ctx context.Context, path, registry string) (login, error) {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return login{}, nil
	}
	if err != nil {
		return login{}, err
	}
	var config dockerConfig
	content = text.Decode(content)
	// The parser's own error could quote a password.
	if len(bytes.TrimSpace(content)) > 0 && json.Unmarshal(content, &config) != nil {
		return login{}, fmt.Errorf("%s is not Docker's JSON configuration; repair or remove it", path)
	}
	if server := keyFor(config.CredHelpers, registry); config.CredHelpers[server] != "" {
		return askProgram(ctx, config.CredHelpers[server], server)
	}
	server := keyFor(config.Auths, registry)
	entry, known := config.Auths[server]
	if entry == (dockerAuth{}) && config.CredsStore != "" {
		found, err := askProgram(ctx, config.CredsStore, server)
		if err != nil && !known {
			// Nothing says that there is a login, and a public image needs none.
			return login{}, nil
		}
		return found, err
	}
	found, ok := entry.login()
	if !ok {
		return login{}, fmt.Errorf("%s: the auth of %s is not base64 of USER:PASSWORD; run \"docker login\" again", path, registry)
	}
	return found, nil
}

func (a dockerAuth) login() (login, bool) {
	if a.IdentityToken != "" {
		return login{Secret: a.IdentityToken}, true
	}
	if a.Auth == "" {
		return login{a.Username, a.Password}, true
	}
	pair, err := base64.StdEncoding.DecodeString(a.Auth)
	user, password, ok := strings.Cut(string(pair), ":")
	return login{user, password}, ok && err == nil
}

// keyFor finds the registry among keys that may be URLs, or its former name.
func keyFor[V any](entries map[string]V, registry string) string {
	if _, exact := entries[registry]; exact {
		return registry
	}
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		host, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(key, "https://"), "http://"), "/")
		// A bare word is no registry's name, and would pass for the default one.
		named, err := reference.ParseNormalizedNamed(host + "/image")
		if err == nil && reference.Domain(named) == registry && reference.Path(named) != host+"/image" {
			return key
		}
	}
	// Docker files the login of its default registry under that one's first address.
	if named, _ := reference.ParseNormalizedNamed("image"); reference.Domain(named) == registry {
		return "https://index." + registry + "/v1/"
	}
	return registry
}

func askProgram(ctx context.Context, name, server string) (login, error) {
	program := "docker-credential-" + name
	cmd := exec.CommandContext(ctx, program, "get")
	cmd.Stdin = strings.NewReader(server)
	output, err := cmd.Output()
	if err != nil && bytes.Contains(output, []byte("credentials not found")) {
		return login{}, nil
	}
	var found login
	if err != nil || json.Unmarshal(output, &found) != nil {
		return login{}, fmt.Errorf("%s gave no login for %s: %w; repair it, or take it out of Docker's config.json", program, server, cmp.Or(err, errors.New("its answer is not JSON")))
	}
	if found.Username == "<token>" {
		found.Username = ""
	}
	return found, nil
}

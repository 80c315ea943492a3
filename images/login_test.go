package images

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/distribution/reference"

	"agent-supervisor/internal/rig"
)

func loginFrom(t *testing.T, config, registry string) (login, error) {
	path := filepath.Join(t.TempDir(), "config.json")
	rig.Must(t, os.WriteFile(path, []byte(config), 0o600))
	return findLogin(t.Context(), path, registry)
}

func TestFindLogin(t *testing.T) {
	programs := t.TempDir()
	script := "#!/bin/sh\nread server\ncase $server in *gone*) echo credentials not found in keychain; exit 1;; esac\n" +
		`echo "{\"Username\":\"$1\",\"Secret\":\"$server\"}"`
	rig.Must(t, os.WriteFile(programs+"/docker-credential-test", []byte(script), 0o755))
	t.Setenv("PATH", programs)
	named, err := parseRef("image")
	rig.Must(t, err)
	hub := reference.Domain(named)
	const auth = `{"auth":"bWU6cGFzczp3b3Jk"}`
	mine := login{"me", "pass:word"}
	for _, c := range []struct {
		config, registry string
		want             login
	}{
		{`{"auths":{"r.example":` + auth + `}}`, "r.example", mine},
		{"\ufeff{\r\n\"auths\":{\"https://r.example/v2/\":" + auth + "}}\r\n", "r.example", mine},
		{`{"auths":{"https://index.` + hub + `/v1/":` + auth + `}}`, hub, mine},
		{`{"auths":{"r.example":{"username":"me","password":"pass:word"}}}`, "r.example", mine},
		{`{"auths":{"r.example":{"auth":"bWU6","identitytoken":"t"}}}`, "r.example", login{"", "t"}},
		{`{"auths":{"r.example":` + auth + `}}`, "r.example:5000", login{}},
		{`{"auths":{"intranet":` + auth + `}}`, hub, login{}},
		{`{"auths":{"https://r.example":{}},"credsStore":"test"}`, "r.example", login{"get", "https://r.example"}},
		{`{"credHelpers":{"r.example":"test"},"credsStore":"absent"}`, "r.example", login{"get", "r.example"}},
		{`{"credHelpers":{"gone.example":"test"}}`, "gone.example", login{}},
		{`{"credsStore":"test"}`, "r.example", login{"get", "r.example"}},
		{`{"credsStore":"test"}`, hub, login{"get", "https://index." + hub + "/v1/"}},
		{`{"credsStore":"test"}`, "gone.example", login{}},
		{`{"credsStore":"absent"}`, "r.example", login{}},
		{"\n", "r.example", login{}},
	} {
		if got, err := loginFrom(t, c.config, c.registry); err != nil || got != c.want {
			t.Errorf("%s for %s: got %v, %v; want %v", c.config, c.registry, got, err, c.want)
		}
	}
	for config, words := range map[string]string{
		`{"auths":{"r.example":{"auth":hunter2}}}`:   "repair or remove",
		`{"auths":{"r.example":{"auth":"hunter2"}}}`: "docker login",
		`{"credHelpers":{"r.example":"absent"}}`:     "docker-credential-absent",
	} {
		if _, err := loginFrom(t, config, "r.example"); err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", config, err, words)
		}
	}
}

func FuzzALoginIsOnlyForItsRegistry(f *testing.F) {
	f.Add("https://r.example/v1/")
	f.Add("r.example.other.example")
	f.Fuzz(func(t *testing.T, key string) {
		if keyFor(map[string]bool{key: true}, "r.example") != key {
			return
		}
		if rest := key[strings.Index(key, "r.example")+len("r.example"):]; rest != "" && rest[0] != '/' {
			t.Errorf("the login for %q would go to r.example", key)
		}
	})
}

package pod

import (
	"os"
	"reflect"
	"slices"
	"testing"
	"time"

	"agent-supervisor/policy"
)

func TestAnEarlierManifestStillRuns(t *testing.T) {
	text, err := os.ReadFile("testdata/v1/order.json")
	if err != nil {
		t.Fatal(err)
	}
	order, err := ParseOrder(string(text))
	if err != nil {
		t.Fatal(err)
	}
	p, err := order.Resolve("", policy.Caller{Dir: t.TempDir()}, nil)
	if err != nil {
		t.Fatal(err)
	}
	has := func(rules []policy.Rule, pattern string) bool {
		return slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.Pattern == pattern })
	}
	if !has(p.Protect, "golden") || !has(p.Hide, "keys/**") || p.Limits.Timeout != time.Minute || p.Secrets[0].Env != "TOKEN" {
		t.Errorf("%+v", p)
	}
}

func TestAnOrderThatIsNotUnderstoodIsRefused(t *testing.T) {
	for _, text := range []string{``, `{}`, `{"v":2}`, `{"v":1,"forbid":["x"]}`, `{"v":1,"addresses":["/state"]}`, `{"v":1,"rewrites":[{"from":"x","to":"ssh://x/"}]}`} {
		if _, err := ParseOrder(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func TestACredentialComesOnlyFromTheSecret(t *testing.T) {
	for from, key := range map[string]string{"{env: REAL}": "REAL", "{file: /etc/key}": "credential.api", "{command: [print-key], lifetime: 1m}": "credential.api"} {
		file := `{version: 1, workloads: {other: {}, w: {credentials: {api: {hosts: [api.test], from: ` + from + `, env: TOKEN, allow: [GET /**]}}}}}`
		for _, order := range []Order{{Workload: "w"}, {Credentials: []string{"api"}}} {
			order.Image, order.Command = "example.com/unit:1", []string{"true"}
			p, err := order.Resolve(file, policy.Caller{Dir: t.TempDir()}, nil)
			if err != nil {
				t.Fatal(err)
			}
			if got := p.Credentials[0].From; !reflect.DeepEqual(got, policy.Source{Env: key}) {
				t.Errorf("%s became %+v", from, got)
			}
		}
	}
}

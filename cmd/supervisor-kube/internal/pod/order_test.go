package pod

import (
	"os"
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
	p, err := order.Resolve("", policy.Caller{Dir: t.TempDir()})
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
	for _, text := range []string{``, `{}`, `{"v":2}`, `{"v":1,"forbid":["x"]}`} {
		if _, err := ParseOrder(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

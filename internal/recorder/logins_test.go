package recorder

import (
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
)

func TestAnAgentsWrapperIsNoCredential(t *testing.T) {
	wrapper, err := os.ReadFile("../agents/testdata/claude-wrapper.txt")
	if got := (scrubber{redact: strings.Clone}).command(string(wrapper)); err != nil || got != string(wrapper) {
		t.Errorf("%v: %s", err, got)
	}
}

func TestCommandsLoseCredentialsThatTheRunDoesNotKnow(t *testing.T) {
	s := scrubber{redact: strings.NewReplacer("known-value", "[REDACTED:KNOWN]").Replace}
	issued := "ghp_" + "Zq81xk29PLmw77Tb3nVc5Rd0Hs6Jf4Ya1Ue8"
	for line, want := range map[string]string{
		"psql postgres://app:hunter%402@db/app":        "psql postgres://app:[REDACTED]@db/app",
		"redis-cli -u redis://:p@ss@cache":             "redis-cli -u redis://:[REDACTED]@cache",
		"deploy --token Zq81xk29PLmw77Tb3nVc5Rd0 now":  "deploy --token [REDACTED] now",
		"git clone https://" + issued + "@a.example/b": "git clone https://[REDACTED]@a.example/b",
		"curl https://me:known-value@a.example":        "curl https://me:[REDACTED:KNOWN]@a.example",

		"curl https://me:$PASSWORD@a.example":                   "",
		"npm view https://a.example:8443/@scope/name":           "",
		"true a://me:Zq81xk29PLmw77Tb3nVc5Rd0;make;@b":          "",
		"git clone ssh://git@a.example:22/b":                    "",
		"git checkout 5c1f0e27ab935c1f0e27ab935c1f0e27ab935c1f": "",
	} {
		if want == "" {
			want = line
		}
		argv := strings.Fields(line)
		deed := s.activity(audit.Activity{Argv: argv, Command: line})
		start := s.start(audit.Start{Command: argv, Labels: map[string]string{"job": line}})
		for _, got := range []string{deed.Command, strings.Join(deed.Argv, " "), strings.Join(start.Command, " "), start.Labels["job"]} {
			if got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		if !slices.Equal(argv, strings.Fields(line)) {
			t.Errorf("the caller's words became %q", argv)
		}
	}
}

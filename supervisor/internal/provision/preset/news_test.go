package preset

import (
	"strings"
	"testing"

	"agent-supervisor/internal/agents"
	"agent-supervisor/policy"
)

func TestOnlyTheAgentsOwnTryForNewsIsExcused(t *testing.T) {
	host := agents.Named("codex").News
	for command, want := range map[string]bool{"codex": true, "codex resume --last": true, "codex -m x exec task": false, "bash": false} {
		news := NewsOf(&policy.Policy{Preset: "codex", Command: strings.Fields(command)})
		if other, first, second := news.Take("") || news.Take("other.test"), news.Take(host), news.Take(host); other || first != want || second {
			t.Errorf("%s: excused another host: %v; the first try: %v; the second: %v", command, other, first, second)
		}
	}
}

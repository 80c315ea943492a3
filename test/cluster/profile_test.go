//go:build cluster

package cluster

import (
	"slices"
	"strings"
	"testing"
)

// onTerminal runs a command with its output on one, where "diff" redacts.
func (s *site) onTerminal(argv ...string) result {
	return s.try(append([]string{"env", "PAGER=cat", "python3", "-c", "import pty, sys; pty.spawn(sys.argv[1:])"}, argv...)...)
}

func TestWhatALocalRunFindsIsRedacted(t *testing.T) {
	t.Parallel()
	const (
		hidden, ignored, login = "made-up-1a7c3e9f5b2d8046", "made-up-2b8d4f0a6c3e9157", "made-up-3c9e5a1b7d4f0268"
		unsent, passed         = "made-up-4d0f6b2c8e5a1379", "made-up-5e1a7c3d9f6b2480"
	)
	values := []string{hidden, ignored, login, unsent, passed}
	s := newSite(t)
	s.env = append(s.env, "TOKEN="+passed)
	s.sh(`git init -q; git remote add origin https://dev:` + login + `@git.test/app.git; printf '.env*\n' >.gitignore
		printf 'DB_PASSWORD=` + hidden + `\nOTHER_PASSWORD=` + unsent + `\n' >private.env; echo API_TOKEN=` + ignored + ` >.env.local
		echo used ` + hidden + " " + ignored + " " + login + ` >old.log; git add .gitignore old.log; git commit -qm first; git clone -q . ~/clone`)
	s.kubectl("create", "secret", "generic", "keys", "--from-literal=TOKEN="+passed)
	control := s.start("", s.argv("run", "cat old.log", []string{"--hide", "private.env", "--no-profile", "--name", "control"})...)
	script := search(unsent) + `; cat old.log; cp old.log copy.log; rm old.log; echo $TOKEN >"name-$TOKEN"; echo new >.env.local`
	s.run(script, "--hide", "private.env", "--secret", "TOKEN", "--secret-from", "keys", "--name", "found").
		want(0, "found []", "used [REDACTED:DB_PASSWORD] [REDACTED:API_TOKEN] [REDACTED:").without(values...)
	control().want(0, hidden, ignored, login)

	units := s.units()
	u := units[slices.IndexFunc(units, func(u unit) bool { return strings.HasPrefix(u.Job, "found") })]
	s.kubectl("logs", u.Pod).want(0, "used").without(values...)
	s.kubectl("get", "jobs,pods,configmaps", "-o", "yaml").without(values...)
	s.awaitAgentLog(u.Node, `"unit":"`+u.ID+`","kind":"unit.exit"`).without(values...)
	s.sh("! cluster on " + u.Node[4:] + " grep -rlI -D skip " + unsent + " /var/lib/kubelet/plugins /var/log/pods")

	colleague := *s
	colleague.dir, colleague.env = s.sh("echo ~/clone").line(), append(slices.Clone(s.env), "HOME="+t.TempDir(), "TOKEN=")
	for _, fetcher := range []*site{s, &colleague} {
		id := fetcher.fetch(u.Job)
		fetcher.onTerminal("supervisor", "diff", id).want(0, "copy.log", "name-[REDACTED:TOKEN]", "+[REDACTED:TOKEN]").without(values...)
		fetcher.sh("supervisor audit report "+id+" -o ~/report.html; cat ~/report.html").want(0, "copy.log").without(values...)
		fetcher.try("supervisor", "diff", id).want(0, passed, "this output is not redacted")
	}
}

func TestAPresetHasItsUsersSettings(t *testing.T) {
	t.Parallel()
	const secret = "made-up-6f2b8d4e0a7c3591"
	s := newSite(t)
	s.env = append(s.env, "TOKEN="+secret)
	// This agent runs its guard as the real one would, and keeps a transcript.
	s.sh(`git init -q; mkdir -p .claude ~/.claude/hooks; echo .claude >.gitignore
		echo '{"permissions": {"deny": ["Bash(ssh:*)"]}}' >.claude/settings.local.json
		printf '#!/bin/sh\necho the guard ran\n' >~/.claude/hooks/guard.sh
		printf 'ignore-scripts=true\n//registry.test/:_authToken=%s\n' $TOKEN >~/.npmrc
		cat >~/.claude/settings.json <<-END
			{"permissions": {"deny": ["Bash(curl:*)"]}, "hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "$HOME/.claude/hooks/guard.sh"}]}]}}
		END
		cat >claude <<-'END'
			#!/bin/sh
			cat ~/.claude/settings.json .claude/settings.local.json ~/.npmrc
			$(grep -o '/[^"]*guard.sh' ~/.claude/settings.json)
			mkdir ~/.claude/projects/-workspace; echo "said $TOKEN" >~/.claude/projects/-workspace/session.jsonl
		END
		chmod +x claude ~/.claude/hooks/guard.sh`)
	run := []string{"run", "claude-code", "--image", image, "--secret", "TOKEN", "--", "./claude"}
	s.kube(run...).want(0, "Bash(curl:*)", "Bash(ssh:*)", "the guard ran", "ignore-scripts=true", "keeps no caches").without("_authToken")
	u := s.await("ended")
	s.kube("fetch", u.Job).want(0, "transcripts")
	s.sh(`cd ~/.local/state/*; cat units/`+u.ID+`/transcripts/claude-code/projects/*/* agent-state/claude-code/workspaces/*/history/projects/*/*`).
		want(0, "said [REDACTED:TOKEN]\nsaid [REDACTED:TOKEN]\n")
	s.sh("! cluster on " + u.Node[4:] + " grep -rl -D skip " + secret + " /var/lib/kubelet/plugins/*/runs")

	manifest := []string{"manifest", "claude-code", "--image", image, "--empty"}
	s.kube(manifest...).want(125, "cannot carry the guard hooks")
	s.kube(append(manifest, "--no-profile")...).want(0, "kind: Job")
	s.sh("rm ~/.claude/hooks/guard.sh")
	s.kube(run...).want(125, "would let everything through").without("submitted")
}

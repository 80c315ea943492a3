package job

import (
	"encoding/base64"
	"strings"
	"testing"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/policy"
)

func (s *submission) takeProfile(t *testing.T, travel Travel) {
	t.Helper()
	if err := s.TakeProfile(t.Context(), travel, func(note string) { s.notes += note + "\n" }); err != nil {
		t.Fatal(err)
	}
}

func TestTheProfileHasWhatALocalRunFinds(t *testing.T) {
	const pair = "echo DB_PASSWORD=" + value
	for source, script := range map[string]string{
		"a hidden file":        pair + " >private",
		"a hidden directory":   "mkdir private; " + pair + " >private/db.conf",
		"an ignored file":      "echo deploy >.gitignore; mkdir deploy; " + pair + " >deploy/.env",
		"git's settings":       "git remote add origin " + login,
		"a version that went":  pair + " >private; git add .; git commit -qm add; git rm -q private; git commit -qm remove",
		"a nested repository":  "git init -q inner; git -C inner remote add origin " + login,
		"a hidden file's copy": pair + " >private~",
	} {
		t.Run(source, func(t *testing.T) {
			s, err := submit(t, script, policy.Request{Hide: []string{"private"}})
			if err != nil {
				t.Fatal(err)
			}
			s.takeProfile(t, InManifest)
			if s.Profile != nil || !strings.Contains(s.notes, "1 value to redact") {
				t.Errorf("a manifest has %.100s, and says %s", s.Profile, s.notes)
			}
			s.takeProfile(t, WithProfile)
			if !strings.Contains(string(s.Profile), base64.StdEncoding.EncodeToString([]byte(value))) || strings.Contains(s.job+s.notes, value) {
				t.Errorf("the profile is %s, and the job %s", s.Profile, s.job)
			}
		})
	}
}

func TestAPlainWorkloadGetsNoNotice(t *testing.T) {
	s, err := submit(t, "", policy.Request{})
	if err != nil {
		t.Fatal(err)
	}
	if notes := s.Unheeded(t.Context(), pod.Sent); notes != nil {
		t.Error(notes)
	}
}

func TestWhatAPodGoesWithoutIsSaid(t *testing.T) {
	s, err := submit(t, "echo API_TOKEN="+value+" >.env; mkdir ~/hooks; git config --global core.hooksPath ~/hooks; mkdir .claude; echo {} >.claude/settings.local.json",
		policy.Request{Workload: "claude-code", Guard: "mounts", UndoSize: "9GiB", Env: []string{"PASTED=" + value}})
	if err != nil {
		t.Fatal(err)
	}
	s.takeProfile(t, WithProfile)
	said := s.notes + strings.Join(append(s.Unheeded(t.Context(), pod.Sent), s.Unheeded(t.Context(), pod.Claim)...), "\n")
	for _, want := range []string{"the value of API_TOKEN", "git hooks in ~/hooks", "no caches", `not "mounts"`, "until you apply", "in the claim is gone", "does not track: .claude/"} {
		if !strings.Contains(said, want) {
			t.Errorf("no %q in %s", want, said)
		}
	}
}

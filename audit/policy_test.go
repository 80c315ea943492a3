package audit_test

import (
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestAStoredPolicyIsReadWhole(t *testing.T) {
	unit := audit.Unit{Dir: "testdata/v1/allowed"}
	key, err := audit.ReadPublicKey(unit.Dir + "/key.pem")
	rig.Must(t, err)
	if v := (audit.Verifier{Key: key}).Verify(unit); v.Status != audit.Intact {
		t.Errorf("%+v", v)
	}
	start, err := unit.Start()
	rig.Must(t, err)
	if p := start.Policy; start.User.Name != "dev" || p.Sum() != p.Digest || !slices.Equal(p.Values("protect"), []string{"**/AGENTS.md", "golden"}) {
		t.Errorf("%+v, %+v", start.User, p)
	}
	deeds, err := unit.Activity()
	rig.Must(t, err)
	if len(deeds) != 3 || deeds[1].Command != "ls" || !deeds[2].Plumbing {
		t.Errorf("%+v", deeds)
	}

	log, err := os.ReadFile(unit.Dir + "/audit.jsonl")
	rig.Must(t, err)
	lines := slices.Collect(strings.Lines(string(log)))
	var change audit.Event
	rig.Must(t, json.Unmarshal([]byte(lines[2]), &change))
	if change.Start != nil || fmt.Sprint(change.Policy.Action, change.Policy.Hosts) != "allow[example.com]" {
		t.Errorf("%+v", change)
	}

	cut := audit.Unit{Dir: t.TempDir()}
	rig.Must(t, os.WriteFile(cut.Dir+"/audit.jsonl", []byte(lines[0]+lines[2]), 0o600))
	if _, err := cut.Start(); err == nil || !strings.Contains(err.Error(), "lacks 1 setting") {
		t.Errorf("half a policy passed for the whole: %v", err)
	}
}

func TestAnEarlierLogHasNoPolicy(t *testing.T) {
	start, err := audit.Unit{Dir: "testdata/v1/unit"}.Start()
	if err != nil || start.User != nil || start.Policy != nil {
		t.Errorf("%+v, %v", start, err)
	}
}

// Both are stored under the key "policy", and JSON would drop a key that they shared.
func TestAPolicyAndAChangeShareNoKey(t *testing.T) {
	seen := map[string]bool{}
	for _, field := range slices.Concat(reflect.VisibleFields(reflect.TypeFor[audit.Policy]()), reflect.VisibleFields(reflect.TypeFor[audit.PolicyChange]())) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if seen[key] {
			t.Errorf("both have %q", key)
		}
		seen[key] = true
	}
}

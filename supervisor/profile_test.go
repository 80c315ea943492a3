package supervisor

import (
	"encoding/json"
	"os"
	"testing"
)

func TestAProfileOfVersionOneIsReadWhole(t *testing.T) {
	stored, err := os.ReadFile("testdata/v1/profile.json")
	if err != nil {
		t.Fatal(err)
	}
	profile, err := parseProfile(stored)
	if again, _ := json.Marshal(profile); err != nil || len(again)+1 != len(stored) || string(profile.Secrets[0].Value) != "made-up" {
		t.Errorf("got %s, %v", again, err)
	}
	for _, bad := range []string{"", `{"v":2}`, `{"v":1`} {
		if _, err := parseProfile([]byte(bad)); err == nil {
			t.Errorf("%q was read", bad)
		}
	}
}

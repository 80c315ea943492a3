package audit_test

import (
	"reflect"
	"testing"

	"agent-supervisor/audit"
)

func TestAUnitWithNoVerdictHasTheUsageThatWasStored(t *testing.T) {
	tokens := audit.Tokens{Requests: 2, Total: 3350, Input: 10, Output: 40, CacheRead: 3000, CacheWrite: 200, Estimated: 100}
	for dir, want := range map[string]*audit.Usage{
		"testdata/v1/unfinished": {Tokens: tokens, Limit: 2e6, Models: []audit.ModelUsage{{Model: "claude", Tokens: tokens}}},
		"testdata/v1/unit":       nil,
		t.TempDir():              nil,
	} {
		if got, err := (audit.Unit{Dir: dir}).Usage(); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", dir, got, err)
		}
	}
}

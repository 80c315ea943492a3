package findings

import (
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/audittext"
	"agent-supervisor/internal/rig"
)

func TestVersionOneOfActivityAndReviewIsStillRead(t *testing.T) {
	unit := audit.Unit{Dir: "../testdata/v1/reviewed"}
	key, err := audit.ReadPublicKey(unit.Dir + "/key.pem")
	rig.Must(t, err)
	survey, err := Examine([]audit.Unit{unit}, audit.Query{OnDamage: func(err error) { t.Error(err) }}, key, nil)
	rig.Must(t, err)
	if u := survey[0]; u.Log.Status != audit.Intact || u.Level != Stumble || !u.Reviewed || u.Review.Reason != "known" {
		t.Errorf("%+v", u)
	}
	all, err := unit.Activity()
	rig.Must(t, err)
	var did []string
	for _, a := range all {
		did = append(did, string(a.Kind)+" "+audittext.Activity(&a))
	}
	for _, want := range []string{"run mv hello hi", "rename /srv/app/hello to /srv/app/hi", "write files in /srv/app/.git", "commit f92dbb43ec1f on refs/heads/main: Say hello"} {
		if !strings.Contains(strings.Join(did, "\n"), want) {
			t.Errorf("%q is not among %q", want, did)
		}
	}
}

package recorder

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/rig"
)

func TestAPolicyOfAnySizeIsLoggedWhole(t *testing.T) {
	many := func(n int, pattern string, ownLines bool) (all []audit.Setting) {
		for i := range n {
			if ownLines || i == 0 {
				all = append(all, audit.Setting{Key: "protect", Origin: fmt.Sprint("/home/a/.claude/settings.json:", i)})
			}
			last := &all[len(all)-1]
			last.Values = append(last.Values, fmt.Sprint(pattern, i))
		}
		return all
	}
	for name, c := range map[string]struct {
		settings  []audit.Setting
		continued bool
	}{
		"short":         {many(3, `]"settings":[{"key":`, true), false},
		"many rules":    {many(4096, "/srv/some/folder/**", true), false},
		"long patterns": {many(400, strings.Repeat("p", 4000), false), true},
		"escaped":       {many(60, strings.Repeat("\x01\xff\u200b", 800), false), true},
	} {
		dir := newDir(t)
		f := beginIn(t, dir, Options{}, &audit.Policy{Settings: append(c.settings, audit.Setting{Key: "hide", Values: []string{testSecret}})})
		f.Append(audit.Event{Kind: audit.PolicyChanged, Policy: &audit.PolicyChange{Action: "allow", Hosts: []string{"a.example"}}})
		f.end()
		unit := audit.Unit{Dir: f.unit.Dir}
		start, err := unit.Start()
		rig.Must(t, err)
		want := (&audit.Policy{Settings: c.settings}).Values("protect")
		got := start.Policy.Values("protect")
		if !slices.EqualFunc(got, want, func(a, b string) bool { return a == strings.ToValidUTF8(b, "\uFFFD") }) || start.Policy.More != 0 {
			t.Errorf("%s: got %d rules, want %d", name, len(got), len(want))
		}
		if start.Policy.Sum() != start.Policy.Digest {
			t.Errorf("%s: what was read has another digest", name)
		}
		if continued := len(f.events(audit.PolicyContinued)) > 0; continued != c.continued {
			t.Errorf("%s: continued: %v", name, continued)
		}
		if strings.Contains(f.records(), testSecret) || !slices.Equal(start.Policy.Values("hide"), []string{"[REDACTED]"}) {
			t.Errorf("%s: the secret was not redacted", name)
		}
		both := f.events(audit.UnitStart, audit.PolicyChanged)
		if both[0].Policy != nil || both[1].Start != nil || both[1].Policy.Hosts[0] != "a.example" {
			t.Errorf("%s: the two meanings of \"policy\" were mixed up", name)
		}
		rig.Must(t, audit.Query{SkipSettings: true, OnDamage: func(err error) { t.Error(err) }}.Read([]audit.Unit{unit}, func(_ audit.Unit, r *audit.Record) error {
			if p := r.Start; len(r.Settings) > 0 || p != nil && (len(p.Policy.Settings) > 0 || p.Policy.Digest != start.Policy.Digest) || !strings.Contains(f.records(), string(r.Raw)) {
				t.Errorf("%s: record %d was not read as asked", name, r.Seq)
			}
			return nil
		}))
		key, err := logfile.SigningKey(dir)
		rig.Must(t, err)
		if v := (audit.Verifier{Key: audit.PublicKey(logfile.PublicHalf(key))}).Verify(unit); v.Status != audit.Intact {
			t.Errorf("%s: %+v", name, v)
		}
	}
}

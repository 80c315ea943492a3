package policy

import (
	"fmt"

	"agent-supervisor/policy/internal/trust"
)

// Grant is a key that a file which is merely found may not set until it is trusted.
type Grant struct {
	Key   string `json:"key"`
	Line  int    `json:"line"`
	Value string `json:"value"`
}

// NeedsTrust says whether the file was found, sets more than such a file may,
// and has not been trusted as it now is.
func (f *File) NeedsTrust(c Caller) (bool, error) {
	if f == nil || !f.Found || len(f.Grants) == 0 {
		return false, nil
	}
	trusted, err := trust.In(c.StateDir).Has(f.Path, f.Content)
	return !trusted, err
}

// Trust records that the caller accepts the file's grants, for this path and this exact content.
func (f *File) Trust(c Caller) error { return trust.In(c.StateDir).Add(f.Path, f.Content) }

// Distrust forgets every content that the caller has trusted at the file's path.
func (f *File) Distrust(c Caller) error { return trust.In(c.StateDir).Revoke(f.Path) }

func (f *File) checkTrust(c Caller) error {
	if needs, err := f.NeedsTrust(c); err != nil || !needs {
		return err
	}
	first, more := f.Grants[0], ""
	if len(f.Grants) > 1 {
		more = fmt.Sprintf(" (and %d more)", len(f.Grants)-1)
	}
	return Origin{Source: f.Path, Line: first.Line}.errorf("%s%s needs your trust, and the file is new or has changed; read it, then run \"supervisor trust\" in its directory", first.Key, more)
}

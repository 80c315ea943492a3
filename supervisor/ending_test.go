package supervisor

import "testing"

func TestPrecedenceOfCauses(t *testing.T) {
	for _, c := range []struct {
		noted []cause
		want  cause
	}{
		{nil, exited},
		{[]cause{stopped, timedOut}, timedOut},
		{[]cause{timedOut, appeared, failOn}, appeared},
		{[]cause{identityChanged, failed, timedOut}, failed},
	} {
		e := ending{decisive: exited}
		for _, cause := range c.noted {
			e.note(cause, nil)
		}
		if e.cause() != c.want {
			t.Errorf("%v gives %v, want %v", c.noted, e.cause(), c.want)
		}
	}
}

package inherit

import (
	"syscall"
	"testing"
)

func TestAChildGetsAllThatTakesNoPrivilege(t *testing.T) {
	limit := func(soft, hard uint64) (t Traits) {
		t.Soft[syscall.RLIMIT_FSIZE], t.Hard[syscall.RLIMIT_FSIZE] = soft, hard
		return t
	}
	fifo, fastIO := Traits{Policy: 1, Priority: 5}, Traits{IOPriority: ioRealTime << ioClassShift}
	for name, c := range map[string]struct{ parent, wanted, got Traits }{
		"a higher soft limit": {limit(1, 9), limit(8, 9), limit(8, 9)},
		"a lower hard limit":  {limit(9, 9), limit(1, 2), limit(1, 2)},
		"a higher hard limit": {limit(1, 2), limit(8, 9), limit(2, 2)},
		"more nice":           {Traits{}, Traits{Nice: 5}, Traits{Nice: 5}},
		"less nice":           {Traits{Nice: 5}, Traits{}, Traits{Nice: 5}},
		"out of batch":        {Traits{Policy: policyBatch}, Traits{}, Traits{}},
		"out of idle":         {Traits{Policy: policyIdle}, Traits{}, Traits{Policy: policyIdle}},
		"into real time":      {Traits{}, fifo, Traits{}},
		"within real time":    {fifo, fifo, fifo},
		"out of real time":    {fifo, Traits{}, Traits{}},
		"into real-time I/O":  {Traits{}, fastIO, Traits{}},
	} {
		if c.wanted.Within(c.parent) != c.got {
			t.Errorf("%s: got %+v", name, c.wanted.Within(c.parent))
		}
	}
}

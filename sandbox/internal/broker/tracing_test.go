package broker

import (
	"strings"
	"testing"
)

func TestYamaIsNamedWhereItShutsTheBrokerOut(t *testing.T) {
	for _, c := range []struct {
		scope      int
		initClosed bool
		remedy     string
	}{
		{0, false, ""}, {0, true, ""}, {1, false, ""}, {2, false, ""},
		{1, true, "CAP_SYS_PTRACE"}, {2, true, "CAP_SYS_PTRACE"},
		{3, false, "set it to 2 or less"}, {3, true, "set it to 2 or less"},
	} {
		err := yamaFault(c.scope, c.initClosed)
		if (err == nil) != (c.remedy == "") || err != nil && !strings.Contains(err.Error(), c.remedy) {
			t.Errorf("scope %d, closed %v: %v", c.scope, c.initClosed, err)
		}
	}
}

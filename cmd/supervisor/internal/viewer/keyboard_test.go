package viewer

import "testing"

func TestOnlyTheDetachKeysAreKeptFromTheUnit(t *testing.T) {
	for _, c := range []struct {
		typed, sent string
		detached    bool
	}{
		{"add\x1b[A\x1b", "add\x1b[A\x1b", false},
		{"a\x1ddb", "a", true},
		{"\x1d\x1dd", "\x1dd", false},
		{"\x1dxd", "\x1dxd", false},
		{"\x1b[200~\x1dd\x1b[201~", "\x1b[200~\x1dd\x1b[201~", false},
		{"\x1b[27;5;93~d", "", true},
		{"\x1b[93;5ud", "", true},
		{"\x1b[93;133u\x1b[93;5:3u\x1b[57442;1:3u\x1b[100u", "\x1b[93;5:3u\x1b[57442;1:3u", true},
	} {
		sent, detached := "", false
		k := &keyboard{send: func(p []byte) error { sent += string(p); return nil }, detach: func() { detached = true }}
		if _, err := k.Write([]byte(c.typed)); err != nil || sent != c.sent || detached != c.detached {
			t.Errorf("%q: sent %q, detached %v, error %v", c.typed, sent, detached, err)
		}
	}
}

func TestALonePrefixReachesTheUnit(t *testing.T) {
	sent := make(chan string, 1)
	k := &keyboard{send: func(p []byte) error { sent <- string(p); return nil }}
	if _, err := k.Write([]byte{prefix}); err != nil || <-sent != "\x1d" {
		t.Error("it did not", err)
	}
}

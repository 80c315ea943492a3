package text

import "testing"

func TestUntrustedTextStaysText(t *testing.T) {
	for _, c := range []struct{ got, want string }{
		{Line("größe 目标"), "größe 目标"},
		{Line("a\x1b[2J\nb\xff\u202e\u009b"), `a\x1b[2J\nb\xff\u202e\u009b`},
		{Block("a\n\tb\r"), "a\n\tb\\r"},
		{Command([]string{"sh", "-c", "echo 'x'\n", ""}), `sh -c 'echo '\''x'\''\n' ''`},
	} {
		if c.got != c.want {
			t.Errorf("got %s, want %s", c.got, c.want)
		}
	}
}

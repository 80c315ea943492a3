package pattern

import (
	"strings"
	"testing"
)

func TestCopies(t *testing.T) {
	c, err := Compile([]string{".env", "conf/*.pem", "keys/**", "plain"})
	if err != nil {
		t.Fatal(err)
	}
	for i := range 3 {
		c.AddCopies(i)
	}
	for want, paths := range map[bool]string{
		true: `.env .env.swp .env.swo ..env.swp .env~ .env.bak .env.orig #.env# .env.save .env.save.1 .env.~2~ .env.un~ .env.bak~
			.env___jb_old___ conf/.a.pem.swp conf/a.pem.old keys/a`,
		false: ".env.example .env.example.bak .env.1 .envrc env.swp .env.swf conf.bak/a.pem plain.bak ~ ## .swp .bak",
	} {
		for path := range strings.FieldsSeq(paths) {
			if _, got := c.Covers(path); got != want {
				t.Errorf("%s: %v", path, got)
			}
		}
	}
}

func TestPublished(t *testing.T) {
	const certificate = "-----BEGIN CERTIFICATE-----\n"
	for _, c := range []struct {
		pattern, name, content string
		want                   bool
	}{
		{"**/*.pem", "cacert.pem", certificate + certificate, true},
		{"**/*.pem", "both.pem", certificate + "-----BEGIN SOMETHING ELSE-----\n", false},
		{"**/*.pem", "raw.pem", "", false},
		{"**/credentials*", "credentials.py", "", true},
		{"**/credentials*", "credentials.json", "", false},
		{"**/credentials.py", "credentials.py", "", false},
		{"**/secrets", "notes.txt", "", false},
	} {
		if got := Published(c.pattern, c.name, func() []byte { return []byte(c.content) }); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

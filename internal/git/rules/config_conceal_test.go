package rules

import (
	"strings"
	"testing"
)

const withCredentials = `[core]
	bare = false ; as it was
[remote "origin"]
	url = https://me:s3cr3t@example.com/a
	# url = https://s3cr3t@example.com/old
	pushurl = ssh://git:s3cr3t@example.com/a
	proxy = me:s3cr3t@proxy.example.com:8080
[remote "b"]
	url = git@example.com:b # or https://s3cr3t@example.com/b
[http "https://example.com/"]
	extraheader = X-Custom: s3cr3t
[url "https://me:p@s3cr3t@example.com/"]
	insteadOf = https://example.com/
[url "https://example.com/?token=s3cr3t"]
	insteadOf = x:
[credential]
	helper = "!f() { echo \"password=\"'s3cr3t'; }; f"
[github]token = s3cr\
3t
[branch "sk-add-a-long-feature-name"]
	merge = refs/heads/sk-add-a-long-feature-name
`

func TestConceal(t *testing.T) {
	for _, config := range []string{withCredentials, strings.ReplaceAll(withCredentials, "\n", "\r\n"), "[broken\n" + withCredentials} {
		shown := Conceal([]byte(config))
		if strings.Contains(string(shown), "s3cr") {
			t.Errorf("a credential shows:\n%s", shown)
		}
		if again := Reveal([]byte(config), shown); string(again) != config {
			t.Errorf("an unchanged file came back as:\n%s", again)
		}
	}
	shown := string(Conceal([]byte(withCredentials)))
	for _, want := range []string{"false ; as it was\n", `"https://example.com/a"`, "ssh://git@example.com/a", "git@example.com:b", "heads/sk-add"} {
		if !strings.Contains(shown, want) {
			t.Errorf("%q is missing from:\n%s", want, shown)
		}
	}
	if plain := "\ufeff" + hostConfig + "[user]\r\n\temail = a@example.com"; string(Conceal([]byte(plain))) != plain {
		t.Error("a file without credentials changed")
	}
}

func TestRevealLendsNoCredential(t *testing.T) {
	shown := string(Conceal([]byte(withCredentials)))
	const added = "[remote \"c\"]\n\turl = https://example.com/a\n"
	if got := string(Reveal([]byte(withCredentials), []byte(shown+added))); got != withCredentials+added {
		t.Errorf("after an addition:\n%s", got)
	}
	for _, c := range []struct{ from, to, gone string }{
		{`"https://example.com/a"`, `"https://example.org/a"`, "me:s3cr3t@example."},
		{`[http "https://example.com/"]`, `[http "https://example.org/"]`, "X-Custom"},
		{"insteadOf = https://example.com/", "insteadOf = https://example.com/\n\tinsteadOf = other:", "p@s3cr3t"},
	} {
		got := Reveal([]byte(withCredentials), []byte(strings.Replace(shown, c.from, c.to, 1)))
		if strings.Contains(string(got), c.gone) {
			t.Errorf("the credential stands beside %s:\n%s", c.to, got)
		}
	}
}

func FuzzConceal(f *testing.F) {
	f.Add(withCredentials)
	f.Fuzz(func(t *testing.T, config string) {
		if again := Reveal([]byte(config), Conceal([]byte(config))); string(again) != config {
			t.Errorf("%q came back as %q", config, again)
		}
	})
}

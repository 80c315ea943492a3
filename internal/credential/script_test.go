package credential

import "testing"

func TestInScript(t *testing.T) {
	for line, want := range map[string]bool{
		`export DEPLOY_TOKEN=madeup-4711-value`:                           true,
		`PGPASSWORD='plum7tree' psql`:                                     true,
		`password = "plum7tree"`:                                          true,
		`mysql -u root -pplum7tree shop`:                                  true,
		`sshpass -p plum7tree ssh backup`:                                 true,
		`curl -s -u me:plum7tree https://ci.example`:                      true,
		`curl -H "Authorization: Bearer plum7tree9" https://ci.example`:   true,
		`git clone https://me:plum7tree@git.example/a`:                    true,
		`gh api ghp_madeup0123456789abcdefghijklmnopqrst`:                 true,
		`export DEPLOY_TOKEN="$(pass show deploy)"`:                       false,
		`PGPASSWORD=$1 psql`:                                              false,
		`token = next_token(stream)`:                                      false,
		`TOKEN_FILE=/etc/deploy/token`:                                    false,
		`curl -u "$USER:$PASSWORD" https://ci.example`:                    false,
		`mysql -u root -p -P3306 shop`:                                    false,
		`echo "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b  x" | sha1sum -c`: false,
	} {
		if got := InScript("tool", "#!/bin/sh\n"+line+"\n"); got != want {
			t.Errorf("%s: got %v", line, got)
		}
	}
}

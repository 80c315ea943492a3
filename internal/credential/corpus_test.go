package credential

import (
	"strings"
	"testing"
)

// All credentials here are made up.
const (
	token  = "made0up1token2of3the4host5"
	issued = "ghp_made0up1made2up3made4"
	digest = "3f786850e387550fdab836ed7e6dc881de23001b"
)

// pair judges NAME=VALUE.
func pair(judge func(name, value string) bool) func(string) bool {
	return func(text string) bool {
		name, value, _ := strings.Cut(text, "=")
		return judge(name, value)
	}
}

var corpus = map[string]struct {
	judge          func(string) bool
	caught, honest []string
}{
	"a private key": {
		func(text string) bool { return HasPrivateKey([]byte(text)) },
		[]string{
			"-----BEGIN PRIVATE KEY-----", "-----BEGIN CERTIFICATE-----\n-----BEGIN EC PRIVATE KEY-----", "-----BEGIN OPENSSH PRIVATE KEY-----",
			"-----BEGIN PGP PRIVATE KEY BLOCK-----", "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY ----", "SSH PRIVATE KEY FILE FORMAT 1.1",
		},
		[]string{"-----BEGIN CERTIFICATE-----", "ssh-ed25519 AAAA", "# Keep the PRIVATE KEY elsewhere."},
	},
	"a file": {
		func(text string) bool { return InFile([]byte(text)) },
		[]string{
			"a=b\nhttp.proxyPassword=made-up\n", "# url=https://me:made-up@host.example/", "<token>made-up</token>", "<password>\nmade-up",
			"//registry.example/:_authToken=made-up", "_auth = bWFkZTp1cA==", `"api_key": "made-up"`, "license.key: made-up", "db.pw=x", "ado_pat=x",
			"passphrase=x", "credentials: x", "ssh://me@host.example", "Bearer " + token, "login " + issued, "xoxb-0000-1111-made-up-22", "-----BEGIN PRIVATE KEY-----",
		},
		[]string{
			"", "a=b\n", "registry=https://registry.example/", "password=", `token = ""`, "keystore.type=pkcs12", "path=/usr/bin", "Author: someone2024@example.com",
			"PubkeyAcceptedAlgorithms sk-ecdsa-sha2-nistp256@openssh.com", "<settings><offline/></settings>",
		},
	},
	"a file's name": {
		InFileName,
		[]string{"jmxremote.password", "Secrets.yml", "credentials", "token", "keystore", "server.key", "a.p12", "a.pfx", "a.jks", "krb5.keytab", "prod.env"},
		[]string{"net.properties", "keyboard", "environment.conf", "cacerts"},
	},
	"git": {
		pair(InGitSetting),
		[]string{
			"lfs.x.accesstoken=x", "lfs.password=x", "lfs.apikey=x", "url.https://MADEUP@example.com/.insteadof=https://example.com/",
			"lfs.url=ftp://u:MADEUP@example.com", `alias.ping=!curl -H "Authorization: MADEUP" example.com`, "alias.ping=!curl --oauth2-bearer x",
			"alias.say=!echo password=MADEUP", "alias.pr=!tool " + issued, "alias.ask=!tool sk-made-up-made-up-made-up",
			"includeif.hasconfig:remote.*.url:https://MADEUP@example.com/**.path=",
		},
		[]string{
			"user.email=me@example.com", "url.ssh://git@example.com/.insteadof=https://example.com/", "url.git@example.com:.insteadof=x:",
			"transfer.credentialsinurl=die", "user.signingkey=3AA5C34371567BD2", "alias.pr=!TOKEN=$TOKEN tool", "remote.tokens.url=https://example.com/a", "alias.st=!git status -s",
		},
	},
	"a setting": {
		pair(InSetting),
		[]string{"primaryApiKey=" + token, "openai-api-key=made-up-key-12345", "Authorization=Bearer x", "clientSecret=abcdefgh", "any={file:~/key}"},
		[]string{"model=chosen", "maxTokens=100000000", "token=short", "apiKeyHelper=pass show key"},
	},
	"a variable": {
		pair(InVariable),
		[]string{"ANTHROPIC_API_KEY=" + token, "DB=postgres://me:" + token + "@db/x", "Cookie=a=b", "api-key=gemini=x"},
		[]string{"DEBUG=kept-variable", "MAX_THINKING_TOKENS=10000", "SIGNING_KEY=/home/me/key1.pem", "KEY=${SEARCH_KEY}"},
	},
	"a value": {
		pair(func(name, value string) bool { return Of(name, value) != "" }),
		[]string{
			"API_KEY=created_at", "PRIMARY_KEY=Zx81Kq72Lm", "SECRET_CACHE_KEY=created_at", "SHA_SECRET=" + digest, "MYSTERY=" + digest, "DB_PASS=pa#ss word9",
			"ADMIN_PASSWORD=hunter2", "LOCAL_URL=postgres://postgres:postgres@db/app", "HOOK=https://hooks.example.com/T0/a1B2c3D4e5F6g7H8i9J0k1L2",
		},
		[]string{
			"SORT_KEY=created_at", "TABLE_PARTITION_KEY=tenant_id", "GIT_SHA=" + digest, "IMAGE_DIGEST=sha256:" + digest, "NODE_ENV=production",
			"PUBLIC_KEY=" + token, "TOKEN_FILE=some/where", "DB_PASSWORD=changeme", "TOKEN=$OTHER_TOKEN", "PIN_SECRET=1234", "API=https://api.example.com/v1",
		},
	},
	"a command": {
		func(text string) bool { return len(InCommand(text)) > 0 },
		[]string{
			token, "cat --api-key " + token, "guard.sh --token=made-up-1", "Bash(curl -H 'Authorization: Bearer " + token + "')", "Bash(use --key 1234abcd5678)",
			"https://listed.example/mcp?key=" + token, "psql postgres://me:made-up@db/x", "tool " + issued,
		},
		[]string{
			"Bash(ls:*)", "pass show key", "sort --key alphabetical", "guard.sh --token $TOKEN", "tool --key /etc/key1.pem", "psql postgres://me:${PASSWORD}@db/x",
			"https://me:{env:PASSWORD}@listed.example/", "git clone ssh://git@example.com/a", "/opt/" + digest + "/tool",
		},
	},
}

func TestCorpus(t *testing.T) {
	for kind, c := range corpus {
		for want, texts := range map[bool][]string{true: c.caught, false: c.honest} {
			for _, text := range texts {
				if c.judge(text) != want {
					t.Errorf("%s: %q: a credential is %v, want %v", kind, text, !want, want)
				}
			}
		}
	}
}

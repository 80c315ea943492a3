package credential

import (
	"encoding/base64"
	"slices"
	"strings"
	"testing"
)

const (
	random = "Xk3vQ9mTz7LwB2nRc8YdF5hJs4GpA6eU"
	key    = "-----BEGIN PRIVATE KEY-----\n" + random + random + "\n" + token + "\n-----END PRIVATE KEY-----"
)

func TestNamesOfFiles(t *testing.T) {
	for want, names := range map[bool]string{
		true: `.env .env.local prod.env .envrc .dev.vars id_rsa id_ed25519 deploy_key server.key key.pem AuthKey_1.p8 .npmrc .pypirc .netrc .git-credentials .pgpass
			credentials credentials.json service-account.json client_secret_1.json my-project-0123456789ab.json secrets.yml prod.tfvars .vault-token token.txt kubeconfig
			key.pem.bak prod.env~ config.json application-local.yml docker-compose.override.yml terraform.tfstate.backup`,
		false: ".env.example .env.local.sample secrets.example.yml id_rsa.pub package.json main.go token.go secrets.py keyboard.json README.md Makefile .gitignore main.go.orig .bak ~",
	} {
		for name := range strings.FieldsSeq(names) {
			if MayHold(name) != want {
				t.Errorf("%s: want %v", name, want)
			}
		}
	}
}

func values(found []Found, least Certainty) (all []string) {
	for _, f := range found {
		if f.Certainty >= least {
			all = append(all, f.Value)
		}
	}
	return all
}

func TestCredentialsInFiles(t *testing.T) {
	login := base64.StdEncoding.EncodeToString([]byte("me:made-up-4Rt7"))
	escaped := strings.ReplaceAll(key, "\n", `\n`)
	for _, c := range []struct {
		name, content string
		want          []string
	}{
		{".env", "DB_PASSWORD=made-up-4Rt7\nexport API_KEY='correct-horse'\nMYSTERY=" + random + "\n# OLD_TOKEN=" + token, []string{"made-up-4Rt7", "correct-horse", random, token}},
		{".env", "DB=postgres://app:p@ss-W0rd@db:5432/app\nCACHE=redis://:made%2Fup1@cache\nTINY=mysql://app:x7q@db", []string{"p@ss-W0rd", "made/up1", "app:x7q@"}},
		{".env", "HOOK=https://chat.example/services/T0/" + random + "\nDSN=https://" + token + "@o1.example/2", []string{random, token}},
		{".env", "SQL=Server=db;User Id=app;Password=made-up-4Rt7\nJDBC=jdbc:mysql://db/app?password=made-up-5Yw1&ssl=true", []string{"made-up-4Rt7", "made-up-5Yw1"}},
		{".env", `SIGNING="` + escaped + `"`, []string{key}},
		{".env", `GOOGLE='{"type": "service_account", "private_key": "` + escaped + `"}'`, []string{key}},
		{"key.pem", "-----BEGIN CERTIFICATE-----\n" + digest + digest + "\n-----END CERTIFICATE-----\n" + strings.ReplaceAll(key, "\n", "\r\n"), []string{key}},
		{"sa.json", `{"project_id": "made-up-123456", "private_key": "` + escaped + `\n", "client_id": "123456789012345678901", "token_uri": "https://oauth2.example/token"}`, []string{key}},
		{".npmrc", "registry=https://npm.example/\n//npm.example:4873/:_authToken=made-up-4Rt7\n_auth=" + login + "\nalways-auth=true", []string{"made-up-4Rt7", login}},
		{".yarnrc", `"//npm.example/:_authToken" "made-up-4Rt7"`, []string{"made-up-4Rt7"}},
		{".pypirc", "[pypi]\nusername = __token__\npassword = pypi-" + random, []string{"pypi-" + random}},
		{".netrc", "machine git.example login deploy password made-up-4Rt7", []string{"made-up-4Rt7"}},
		{".pgpass", "db:5432:*:app:made-up-4Rt7\n", []string{"made-up-4Rt7"}},
		{".git-credentials", "https://me:made-up-4Rt7@git.example\nhttps://" + issued + ":x-oauth-basic@git.example\n", []string{"made-up-4Rt7", issued}},
		{"credentials", "[default]\naws_access_key_id = AKIAMADEUP234567MADE\naws_secret_access_key = made/UP+7Kq2Zx9Wb4/Tn6Lr1\nregion = eu-west-1", []string{"AKIAMADEUP234567MADE", "made/UP+7Kq2Zx9Wb4/Tn6Lr1"}},
		{"config.json", `{"auths": {"registry.example": {"auth": "` + login + `"}}}`, []string{login, "made-up-4Rt7"}},
		{"secrets.yml", "users:\n- token: made-up-4Rt7\n  certificate-authority-data: " + random + "\n  dbPassword: \"made-up-5Yw1\"", []string{"made-up-4Rt7", "made-up-5Yw1"}},
		{"settings.xml", "<server><id>central</id><password>made-up-4Rt7</password></server>", []string{"made-up-4Rt7"}},
		{"accessKeys.csv", "User,Secret access key\nme,made-up-4Rt7\n", []string{"made-up-4Rt7"}},
		{"master.key", random + "\n", []string{random}},
		{"db_password.txt", "made-up-4Rt7\n", []string{"made-up-4Rt7"}},
		{"a.tfstate", `{"etag": "` + random + `", "key": "some/object.html", "password": "made-up-4Rt7"}`, []string{"made-up-4Rt7"}},
		{"keys.json", `[{"key": "editor.fontSize", "partitionKey": "customerId"}]`, nil},
		{".env.swp", "b0VIM\x00\nTOKEN=" + random, nil},
		{".env", `PORT=3000
NODE_ENV=development
DATABASE_URL=postgres://postgres:postgres@localhost:5432/app_development
API_URL=http://localhost:8080/@scope/package
DB_USER=shopfront
DB_PASSWORD=shopfront
ROOT_PASSWORD=password123
JWT_SECRET=your-secret-here
SECRET_KEY=dev-secret-key
OPENAI_API_KEY=sk-xxxxxxxxxxxxxxxxxxxxxxxx
GITHUB_TOKEN=<token from the settings>
SSH_KEY=~/.ssh/id_ed25519
GOOGLE_APPLICATION_CREDENTIALS=service-account.json
API_SECRET=op://vault/item/field
OTHER_SECRET=encrypted:` + random + `
MAX_TOKENS=100000000
TOKEN_EXPIRES_IN=7days00
PRIVATE_IP=10.10.0.12
AUTH_EMAIL=someone@example.com
SESSION_KEY=session_id
CLOUDFLARE_ACCOUNT_ID=` + digest + `
NEXT_PUBLIC_ANON_KEY=` + random + `
SUPABASE_APP=` + token + `
SUPABASE_URL=https://` + token + `.example.co
SOURCE=https://git.example/a/commit/` + digest, nil},
	} {
		if got := values(Find("/any/"+c.name, c.content), Likely); !slices.Equal(got, c.want) {
			t.Errorf("%s with %.60q:\n got %q\nwant %q", c.name, c.content, got, c.want)
		}
	}
}

func TestCredentialsInScripts(t *testing.T) {
	for text, want := range map[string]string{
		`curl -H "Authorization: Bearer ` + random + `" example.com`: random,
		`const apiKey = "` + random + `";`:                           random,
		`: "${TOKEN:-` + random + `}"`:                               random,
		"tool --token " + random:                                     random,
		"gh auth login <<<" + issued:                                 issued,
		"psql postgres://me:" + random + "@db/x":                     random,
		"git checkout " + digest:                                     "",
		"token = read_the_token_from_somewhere(2)":                   "",
		"ssh-ed25519 " + random:                                      "",
		"-----BEGIN PRIVATE KEY-----\n... the key goes here, as you got it ...\n-----END PRIVATE KEY-----": "",
	} {
		if got := strings.Join(values(Scan("hook.sh", text), Strong), " "); got != want {
			t.Errorf("%q: %q", text, got)
		}
	}
}

// FuzzFind checks that no file makes the search fail, or name a credential after itself.
func FuzzFind(f *testing.F) {
	for _, seed := range []string{"", "A=b://c:d@e/f?g=h", `{"a": ["b"]}`, "<a>b</a>", key, "_auth=Og==", "=" + random, random + "=" + random + "=", "\nPrivate-Lines: "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		for _, name := range []string{".env", ".netrc", ".pgpass", ".yarnrc", "keys.csv", "token"} {
			for _, found := range Find(name, content) {
				if found.Name == "" || hasToken(found.Name) {
					t.Fatalf("%s: %+v", name, found)
				}
			}
		}
	})
}

// FuzzDotenv checks that no text before a credential makes the parser fail, or invent keys.
func FuzzDotenv(f *testing.F) {
	for _, seed := range []string{"A=1\n", "export B='x\ny'", "C=\"a\\\"\" # c", "=", "# D=1", "E: 'open\r", "1=12345678"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		found := parseDotenv(text + "\nLAST=value")
		for _, a := range found {
			Of(a.key, a.value)
			if a.key == "" || !strings.Contains(text+"LAST", a.key) {
				t.Fatalf("invented the key %q", a.key)
			}
		}
		if len(found) == 0 || found[len(found)-1] != (assignment{"LAST", "value"}) {
			t.Fatalf("lost the last line: %q", found)
		}
	})
}

package secrets

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

// host is a home with a repository in it.
type host struct {
	*testing.T
	home, workspace string
	warnings        []string
}

func newHost(t *testing.T) *host {
	t.Parallel()
	home := safefs.Trace(t.TempDir()).Path
	h := &host{T: t, home: home, workspace: home}
	h.run("git init -q w; mkdir unit")
	h.workspace += "/w"
	return h
}

// run has "token N" print a made-up credential, which is the same for the same number.
func (h *host) run(script string) string {
	h.Helper()
	cmd := exec.Command("sh", "-ec", `token() { echo "$1" | sha256sum | cut -c1-32; }; `+script)
	cmd.Dir, cmd.Env = h.workspace, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + h.home, "EMAIL=me@example.com", "GIT_AUTHOR_NAME=me", "GIT_COMMITTER_NAME=me"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		h.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func (h *host) gather(places Places, mounts ...policy.Mount) *Bundle {
	h.Helper()
	for _, path := range filesAt(h.workspace) {
		if credential.MayHold(path[strings.LastIndexByte(path, '/')+1:]) && !strings.Contains(path, "/.git/") {
			places.Named = append(places.Named, path)
		}
	}
	places.User, places.Repos = gitdir.User{Home: h.home, LookupEnv: lookup}, []string{h.workspace + "/.git"}
	b, err := Gather(&policy.Policy{Workspace: h.workspace, Mounts: mounts}, places, func(warning string) { h.warnings = append(h.warnings, warning) })
	if err != nil {
		h.Fatal(err)
	}
	return b
}

// wantRedacted takes the numbers of the tokens that are, among the first ten.
func (h *host) wantRedacted(b *Bundle, want string) {
	h.Helper()
	var got string
	for i, token := range strings.Fields(h.run("for i in 0 1 2 3 4 5 6 7 8 9; do token $i; done")) {
		if b.Set.String(token) != token {
			got += fmt.Sprint(i)
		}
	}
	if got != want {
		h.Errorf("redacted %s, want %s", got, want)
	}
}

func TestFixturesAndTemplatesAreNoCredentials(t *testing.T) {
	h := newHost(t)
	h.run(`mkdir -p tests app/deep cache/mod/x/y/testdata
		echo "TOKEN=$(token 0)" >tests/.env; echo "TOKEN=$(token 1)" >.env.example; echo "{\"token\": \"$(token 2)\"}" >tokens.json
		printf 'TOKEN=%s\nPASSWORD=shared-by-all\n' $(token 3) >app/.env; echo PASSWORD=shared-by-all >edited.env; git add -A
		echo PASSWORD=made-up-4Rt7 >edited.env; cat .env.example >.env; echo "KEY=$(token 4)" >>.env; token 5 >app/deep/master.key
		echo "TOKEN=$(token 6)" >tests/.env.local; token 7 >cache/mod/x/y/testdata/a.key
		until [ tests/.env.example -nt tests/.env.local ]; do cp tests/.env.local tests/.env.example; done; touch .env.example`)
	b := h.gather(Places{})
	h.wantRedacted(b, "3456")
	if got := b.Set.String("shared-by-all made-up-4Rt7"); got != "shared-by-all [REDACTED:PASSWORD]" {
		t.Error(got)
	}
}

func TestAKeysCertificateStaysReadable(t *testing.T) {
	h := newHost(t)
	h.run(`ssh-keygen -q -t ecdsa -N '' -f id_ecdsa; ssh-keygen -q -t rsa -b 2048 -m PEM -N '' -f id_rsa; ssh-keygen -e -m PKCS8 -f id_rsa >public.pem
		ssh-keygen -q -t ed25519 -N '' -C me@example.com -f id_ed25519`)
	b := h.gather(Places{})
	if public := h.run("cat *.pub public.pem"); b.Set.String(public) != public {
		t.Error(b.Set.String(public))
	}
	// Without the dot, the last line would by chance continue the one before it for one key in 64, and share its marker.
	if got := b.Set.String(h.run("cat id_ecdsa id_rsa; sed -n 15p id_rsa; echo .; sed -n 3p id_ed25519")); got != "[REDACTED:id_ecdsa]\n[REDACTED:id_rsa]\n[REDACTED:id_rsa]\n.\n[REDACTED:id_ed25519]\n" {
		t.Error(got)
	}
}

func TestTokensInGitsSettings(t *testing.T) {
	h := newHost(t)
	h.run(`git remote add origin https://x-access-token:$(token 0)@git.example/a; git remote add other https://$(token 1)@git.example/a
		git config http.https://git.example/.extraheader "AUTHORIZATION: basic $(printf me:$(token 2) | base64)"
		git config url.https://me:$(token 3)@git.example/.insteadOf git@git.example:
		git config includeIf.gitdir:/elsewhere/.path ../../more; git config -f ../more http.extraHeader "Private-Token: $(token 4)"
		git config credential.helper "!f() { echo password=$(token 5); }; f"; git config github.token $(token 6)
		git config user.signingKey $(token 7); git config branch.main.merge refs/heads/$(token 8); git config tool.base $(token 9)
		git remote add third https://my-organization@git.example/a`)
	b := h.gather(Places{})
	h.wantRedacted(b, "0123456")
	if got := b.Set.String(h.run("git config http.https://git.example/.extraheader; git remote get-url third")); got != "AUTHORIZATION: basic [REDACTED:http.extraheader]\nhttps://my-organization@git.example/a\n" {
		t.Error(got)
	}
}

func TestMountsLoginsAndCopies(t *testing.T) {
	h := newHost(t)
	h.run(`cd ..; mkdir -p .docker .aws lib copy/hooks
		echo "//npm.example/:_authToken=$(token 0)" >.npmrc; echo "{\"auths\": {\"a\": {\"identitytoken\": \"$(token 1)\"}}}" >.docker/config.json
		echo "TOKEN=$(token 2)" >lib/.env; echo "curl -H 'Authorization: Bearer $(token 3)'; git show $(token 4)" >copy/hooks/notify.sh
		echo "{\"refresh\": \"$(token 5)\", \"account_id\": \"$(token 6)\"}" >auth.json; echo "aws_secret_access_key = $(token 7)" >.aws/credentials`)
	b := h.gather(Places{Logins: []string{h.home + "/auth.json"}, Copied: []string{h.home + "/copy"}},
		policy.Mount{Source: h.home + "/.npmrc"}, policy.Mount{Source: h.home + "/.docker"}, policy.Mount{Source: h.home + "/lib"})
	h.wantRedacted(b, "01235")
	b.Mount(h.home)
	h.wantRedacted(b, "012357")
}

func TestTheUsersChangesAreFollowedAndTheUnitsAreNot(t *testing.T) {
	h := newHost(t)
	h.run(`mkdir -p a/b; echo "TOKEN=$(token 0)" >a/.env`)
	b := h.gather(Places{Logins: []string{h.home + "/auth.json"}})
	h.run(`echo "TOKEN=$(token 1)" >a/.env; echo "TOKEN=$(token 2)" >.env; echo "{\"access\": \"$(token 3)\"}" >../auth.json
		echo "TOKEN=$(token 4)" >a/b/.env; echo "TOKEN=$(token 5)" >own.env; echo "TOKEN=$(token 6)" >../elsewhere; ln -s ../elsewhere link.env`)
	b.Wrote(h.workspace + "/own.env")
	b.Look()
	h.wantRedacted(b, "0123")
	<-b.startWalk()
	h.wantRedacted(b, "01234")
	h.run(`echo "OTHER_TOKEN=$(token 7)" >>own.env`)
	b.Look()
	h.wantRedacted(b, "012347")
}

func TestTooManyKeysCrowdOutNoPassword(t *testing.T) {
	h := newHost(t)
	h.run(`mkdir z; for i in $(seq 30); do (echo -----BEGIN PRIVATE KEY-----; head -c 2400 /dev/urandom | base64; echo -----END PRIVATE KEY-----) >$i.key; done
		echo "TOKEN=$(token 0)" >z/.env`)
	h.wantRedacted(h.gather(Places{}), "0")
	if len(h.warnings) != 1 || !strings.Contains(h.warnings[0], "too many") {
		t.Errorf("warnings: %q", h.warnings)
	}
}

func TestHistoryOfHiddenFiles(t *testing.T) {
	h := newHost(t)
	site := history.Site{User: gitdir.User{Home: h.home}, State: state.Dir(h.home + "/state"), Unit: state.Unit{Dir: h.home + "/unit"}}
	hiding := Hiding{Patterns: []string{"**/.env*", "note"}, Hides: func(path string) bool { return !strings.HasSuffix(path, ".shown") }}
	search := func(want string) *Bundle {
		t.Helper()
		b := h.gather(Places{})
		if notice := b.SearchHistory(t.Context(), site, hiding); !strings.Contains(notice, want) || (notice == "") != (want == "") || h.warnings != nil {
			t.Errorf("notice %q, want %q; warnings %q", notice, want, h.warnings)
		}
		return b
	}
	const save = `save() { echo "TOKEN=$(token $2)" >$1; git add -A; git commit -qm $2; git rm -q $1; git commit -qm gone; }; `
	h.run(save + "save .env.example 0; save .env.shown 1")
	h.wantRedacted(search(""), "")

	h.run(save + `save .env 2; mkdir a; save a/.env 3; git switch -qc side; save .env 4; git switch -q -; git branch -qD side
		echo "TOKEN=$(token 5)" >.env; git stash -qu; echo 'the vault opens at midnight' >note; git add note; rm note`)
	hiding.Files = []string{h.workspace + "/note"}
	b := search("3 hidden files (.env, a/.env, note)")
	h.wantRedacted(b, "2345")
	if got := b.Set.String("+the vault opens at midnight"); got != "+[REDACTED:note]" {
		t.Error(got)
	}

	h.run(save + "git reset -q; save .env 6")
	h.wantRedacted(search("2 hidden files"), "23456")
	if stored := h.run("cat ../state/cache/*; ls ../unit"); b.Set.String(stored) != stored || strings.Contains(stored, "git") {
		t.Errorf("stored: %s", stored)
	}
}

func TestAMarkerOverAValue(t *testing.T) {
	h := newHost(t)
	h.run("echo PASSWORD=made-up-4Rt7 >.env; echo PASSWORD=made-up-5Yw1 >other.env")
	b := h.gather(Places{WalkTime: time.Hour})
	for after, want := range map[string]bool{
		"A=[REDACTED:PASSWORD]\nB=2":              true,
		"A=changed-4Rt7\nB=1":                     false,
		"A=made-up-4Rt7\n# [REDACTED:PASSWORD]\n": false,
	} {
		if b.Overwrites("A=made-up-4Rt7\nB=1", after) != want || b.Overwrites("A=1", after) {
			t.Errorf("%q: want %v", after, want)
		}
	}
	h.run("echo 'PASSWORD=[REDACTED:PASSWORD]' >.env; echo PASSWORD= >other.env")
	if got := b.Overwritten(); len(got) != 1 || got[0] != h.workspace+"/.env" {
		t.Errorf("overwritten: %q", got)
	}
}

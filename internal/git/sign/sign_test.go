package sign

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/rig"
)

const (
	id     = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
	me     = "Ada King <ada@example.com> 1700000000 +0100\n"
	other  = "Bob <bob@example.com> 1700000000 -0800\n"
	header = "tree " + id + "\nauthor " + me + "committer " + me
	commit = header + "\nsubject\n\nbody\n"
	tag    = "object " + id + "\ntype commit\ntag v1\ntagger " + me + "\nnote\n"
)

// machine is a user with an SSH key, and a workspace.
type machine struct {
	*testing.T
	home, workspace string
	writable        []string
	signed          []string
}

func newMachine(t *testing.T, script string) *machine {
	m := &machine{T: t, home: t.TempDir(), workspace: t.TempDir()}
	m.writable = []string{m.workspace}
	m.shell(`git init -q --template=; ssh-keygen -q -t ed25519 -N '' -f ~/key; g="git config --global"
		$g user.name 'Ada King'; $g user.email ada@example.com; $g gpg.format ssh; $g user.signingKey '~/key.pub'
		wrapper() { printf '#!/bin/sh\n%s\n' "$2" >"$1"; chmod +x "$1"; }
		` + script)
	return m
}

func (m *machine) shell(script string) {
	m.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = m.workspace, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + m.home, "GIT_CONFIG_NOSYSTEM=1"}
	if output, err := cmd.CombinedOutput(); err != nil {
		m.Fatalf("%s: %v\n%s", script, err, output)
	}
}

func (m *machine) open(others ...Settings) (*Signer, error) {
	env := map[string]string{"PATH": m.workspace + ":.:" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM": "1"}
	user := gitdir.User{Home: m.home, LookupEnv: func(name string) (string, bool) { return env[name], env[name] != "" }}
	own := Settings{WorkTree: m.workspace}
	own.Users, own.Local = user.Effective(user.Config(), gitdir.Repo{Dir: m.workspace + "/.git", Common: m.workspace + "/.git"})
	return Open(m.Context(), Options{
		Host:  Host{User: user, Writable: func() []string { return m.writable }, Scratch: m.TempDir()},
		Repos: append([]Settings{own}, others...), Signed: func(label string) { m.signed = append(m.signed, label) }, Failed: func(error) {},
	})
}

// verify ends the test unless the key of that name made the signature.
func (m *machine) verify(key, payload, signature string) {
	m.Helper()
	rig.Must(m, errors.Join(os.WriteFile(m.home+"/payload", []byte(payload), 0o600), os.WriteFile(m.home+"/signature", []byte(signature), 0o600)))
	m.shell(`echo "ada $(cat ~/` + key + `.pub)" >~/signers; ssh-keygen -Y verify -n git -I ada -f ~/signers -s ~/signature <~/payload`)
}

func TestWhatIsSigned(t *testing.T) {
	const neither, notMine = "this is neither", "only as Ada King <ada@example.com>"
	with := func(old, replacement string) string { return strings.Replace(commit, old, replacement, 1) }
	m := newMachine(t, "")
	s, err := m.open()
	rig.Must(t, err)
	for name, c := range map[string]struct{ payload, label, refusal string }{
		"a commit":                  {payload: commit, label: "commit: subject"},
		"a tag":                     {payload: tag, label: "tag v1"},
		"no message":                {payload: header + "\n", label: "commit: "},
		"SHA-256":                   {payload: with(id, id+id[:24]), label: "commit: subject"},
		"a merge of a tag":          {payload: "tree " + id + "\nparent " + id + "\nparent " + id + "\nauthor " + me + "committer " + me + "mergetag object " + id + "\n type commit\n \n note\n\nm\n", label: "commit: m"},
		"another encoding":          {payload: header + "encoding ISO-8859-1\nchange-id caf\xe9\n\ncaf\xe9\n", label: "commit: caf\xe9"},
		"another's work":            {payload: with("author "+me, "author "+other), label: "commit: subject"},
		"the address in capitals":   {payload: strings.ReplaceAll(commit, "ada@", "Ada@"), label: "commit: subject"},
		"another committer":         {payload: with("committer "+me, "committer "+other), refusal: notMine},
		"another tagger":            {payload: strings.Replace(tag, me, other, 1), refusal: notMine},
		"another name":              {payload: with("committer Ada King", "committer Bob"), refusal: notMine},
		"two committers":            {payload: header + "committer " + other + "\nm\n", refusal: neither},
		"a late parent":             {payload: header + "parent " + id + "\n\nm\n", refusal: neither},
		"a signature already":       {payload: header + "gpgsig x\n\nm\n", refusal: neither},
		"a commit that is a tag":    {payload: header + "object " + id + "\n\nm\n", refusal: neither},
		"a tag with no tagger":      {payload: strings.Replace(tag, "tagger "+me, "", 1), refusal: neither},
		"a push certificate":        {payload: "certificate version 0.1\npusher " + me + "nonce 1\n\n" + id + " " + id + " refs/heads/main\n", refusal: neither},
		"text":                      {payload: "I owe Bob a pound.\n\nAda\n", refusal: neither},
		"text before a commit":      {payload: "I owe Bob a pound.\n" + commit, refusal: neither},
		"nothing":                   {payload: "", refusal: neither},
		"a header with no end":      {payload: header, refusal: neither},
		"binary data for a message": {payload: commit + "PK\x05\x06\x00\x00", refusal: neither},
		"too much":                  {payload: commit + strings.Repeat("x", maxObject), refusal: "over 1 MiB"},
	} {
		m.signed = nil
		signature, err := s.Sign(t.Context(), c.payload)
		switch {
		case c.refusal != "" && (err == nil || !strings.Contains(err.Error(), c.refusal) || signature != "" || m.signed != nil):
			t.Errorf("%s: got %q and %v", name, signature, err)
		case c.refusal == "" && (err != nil || !slices.Equal(m.signed, []string{c.label})):
			t.Errorf("%s: got %q and %v", name, m.signed, err)
		case c.refusal == "":
			m.verify("key", c.payload, signature)
		}
	}
}

func TestWhichKeySigns(t *testing.T) {
	const second = "ssh-keygen -q -t ecdsa -N '' -f ~/second;"
	for name, c := range map[string]struct{ script, key string }{
		"the private half":      {"$g user.signingKey ~/key", "key"},
		"the repository's":      {second + "git config user.signingKey '~/second'", "second"},
		"that of an include":    {second + `git config -f ~/work user.signingKey ~/second; $g "includeIf.gitdir:$PWD/.path" ~/work`, "second"},
		"by the user's program": {second + `wrapper ~/signer 'exec ssh-keygen -Y sign -n git -f ~/second $7'; $g gpg.ssh.program '~/signer'`, "second"},
		"not by the unit's":     {"wrapper ssh-keygen 'exit 1'", "key"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, c.script)
			s, err := m.open()
			rig.Must(t, err)
			m.shell("git config user.signingKey ~/absent; git config --global gpg.ssh.program false")
			signature, err := s.Sign(t.Context(), commit)
			rig.Must(t, err)
			m.verify(c.key, commit, signature)
			public, err := os.ReadFile(m.home + "/" + c.key + ".pub")
			rig.Must(t, err)
			if got, want := bytes.Fields(s.files[signersName])[1:], bytes.Fields(public)[:2]; !slices.EqualFunc(got, want, bytes.Equal) {
				t.Errorf("the unit is to verify with %s, want %s", got, want)
			}
		})
	}
}

func TestANestedRepositoryHasItsOwnKey(t *testing.T) {
	m := newMachine(t, "ssh-keygen -q -t ed25519 -N '' -f ~/second")
	nested := Settings{
		Users: gitdir.Settings{{Key: "gpg.format", Value: "ssh"}, {Key: "user.signingkey", Value: "~/key"}},
		Local: gitdir.Settings{{Key: "user.email", Value: "bob@example.com"}, {Key: "user.signingkey", Value: "~/second"}},
	}
	payload := strings.ReplaceAll(commit, me, other)
	for key, settings := range map[string]Settings{"second": nested, "key": nested.WithoutLocalKey()} {
		s, err := m.open(settings)
		rig.Must(t, err)
		signature, err := s.Sign(t.Context(), payload)
		rig.Must(t, err)
		m.verify(key, payload, signature)
	}
}

func TestWithoutAUsableKeyNothingStarts(t *testing.T) {
	const noKey, marks = "$g --unset user.signingKey;", ` 'touch ~/ran; exec ssh-keygen "$@"';`
	for name, c := range map[string]struct{ script, want string }{
		"no address":                 {"$g --unset user.email", "git config --global user.email"},
		"no key":                     {noKey, "git config --global user.signingKey"},
		"no settings":                {noKey + "$g --unset gpg.format; $g gpg.program false", "git config --global user.signingKey"},
		"a missing key":              {"rm ~/key ~/key.pub", "No such file"},
		"a locked key":               {"ssh-keygen -qp -N passphrase -f ~/key", "unlock it on the host with ssh-add"},
		"no agent":                   {`$g user.signingKey "key::$(cat ~/key.pub)"`, "ssh-add"},
		"another format":             {"$g gpg.format x509", "only SSH and GnuPG"},
		"a program that is silent":   {"$g gpg.ssh.program true", "gave no signature"},
		"a program in the workspace": {"wrapper signer" + marks + "git config gpg.ssh.program $PWD/signer", "not installed outside the workspace"},
		"a relative program":         {"wrapper signer" + marks + "git config gpg.ssh.program ./signer", "not installed outside the workspace"},
		"a link to one":              {"wrapper signer" + marks + "ln -s $PWD/signer ~/signer; $g gpg.ssh.program ~/signer", "not installed outside the workspace"},
		"a key in the workspace":     {"ln -s ~/key key; git config user.signingKey key", "the unit can write"},
		"a command in the workspace": {noKey + "wrapper keys" + marks + `$g gpg.ssh.defaultKeyCommand "sh $PWD/keys"`, "the unit can write"},
		"the repository's command":   {noKey + "wrapper ~/keys" + marks + "git config gpg.ssh.defaultKeyCommand ~/keys", "no SSH key"},
		"GnuPG's settings":           {"$g gpg.format openpgp; ln -s $PWD ~/.gnupg", "the unit can write"},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, c.script)
			if _, err := m.open(); err == nil || !strings.Contains(Explain(err), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
			if _, err := os.Stat(m.home + "/ran"); err == nil {
				t.Error("the program has run")
			}
		})
	}
}

func TestAProgramIsNotRunOnceTheUnitCanWriteIt(t *testing.T) {
	m := newMachine(t, `mkdir ~/bin; wrapper ~/bin/signer 'exec ssh-keygen "$@"'; $g gpg.ssh.program ~/bin/signer`)
	s, err := m.open()
	rig.Must(t, err)
	m.writable = append(m.writable, m.home+"/bin")
	if _, err := s.Sign(t.Context(), commit); err == nil {
		t.Error("it has signed")
	}
}

func TestAProgramThatHangsIsEnded(t *testing.T) {
	m := newMachine(t, `wrapper ~/signer '[ ! -e ~/hang ] || sleep 600; exec ssh-keygen "$@"'; $g gpg.ssh.program ~/signer`)
	s, err := m.open()
	rig.Must(t, err)
	m.shell("touch ~/hang")
	ctx, cancel := context.WithTimeoutCause(t.Context(), 100*time.Millisecond, errors.New("time is up"))
	defer cancel()
	if _, err := s.Sign(ctx, commit); err == nil || !strings.Contains(err.Error(), "signer failed (time is up)") {
		t.Errorf("got %v", err)
	}
}

func TestTheSocket(t *testing.T) {
	m := newMachine(t, `wrapper ~/signer 'if [ -e ~/locked ]; then echo private words >&2; exit 1; fi; exec ssh-keygen "$@"'; $g gpg.ssh.program ~/signer`)
	s, err := m.open()
	rig.Must(t, err)
	dir := t.TempDir()
	stop, err := s.Serve(t.Context(), dir)
	rig.Must(t, err)
	socket := filepath.Join(dir, socketName)
	largest := commit + strings.Repeat("x", maxObject-len(commit))
	signature, err := ask(socket, strings.NewReader(largest))
	rig.Must(t, err)
	m.verify("key", largest, signature)
	if _, err := ask(socket, strings.NewReader(largest+"x")); !errors.Is(err, errTooLarge) {
		t.Errorf("a larger one gets %v", err)
	}
	m.shell("touch ~/locked")
	if _, err := ask(socket, strings.NewReader(commit)); err == nil || !strings.Contains(err.Error(), "signer failed") || strings.Contains(err.Error(), "private") {
		t.Errorf("the unit is told %v", err)
	}
	rig.Must(t, stop())
	if _, err := ask(socket, strings.NewReader(commit)); err == nil {
		t.Error("it signs after the end")
	}
}

package settings

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/policy"
)

// machine is a home with a repository in ~/work/repo.
type machine struct {
	*testing.T
	home   string
	policy policy.Policy
}

func newMachine(t *testing.T, script string) *machine {
	home := t.TempDir()
	m := &machine{t, home, policy.Policy{Workspace: home + "/work/repo", Image: policy.HostImage}}
	if err := os.MkdirAll(m.policy.Workspace, 0o700); err != nil {
		t.Fatal(err)
	}
	m.shell(home, "git init -q -b main; mkdir -p ~/.config/git\n"+script)
	return m
}

func (m *machine) shell(home, script string) string {
	m.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = m.policy.Workspace, []string{"PATH=/usr/bin:/bin", "HOME=" + home, "GIT_CONFIG_NOSYSTEM=1"}
	output, err := cmd.CombinedOutput()
	if err != nil {
		m.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// plan also lays the unit's files out in another home.
func (m *machine) plan() (k Unit, home string) {
	env := map[string]string{"PATH": "/usr/bin", "GIT_CONFIG_SYSTEM": m.home + "/system"}
	k = Plan(&m.policy, policy.Caller{Home: m.home, LookupEnv: func(name string) (string, bool) {
		value, ok := env[name]
		return value, ok
	}}, "/state")
	home = m.TempDir()
	for path, content := range k.Files {
		path = strings.Replace(path, policy.UnitHome, home, 1)
		_ = os.MkdirAll(filepath.Dir(path), 0o700) // the write reports it
		if err := os.WriteFile(path, bytes.ReplaceAll(content, []byte(policy.UnitHome), []byte(home)), 0o600); err != nil {
			m.Fatal(err)
		}
	}
	return k, home
}

func TestSettingsHaveTheSameEffect(t *testing.T) {
	m := newMachine(t, `
		printf '\357\273\277[pull]\r\nrebase\r\n[user]\r\nname = Weaker\r\n' >~/.config/git/config
		printf '[user]\nname = "A \\"B\\""\nemail = home@example.com\n[alias]\nst = !git status -s # note\n[include]\npath = more\n' >~/.gitconfig
		printf '[includeIf "gitdir:~/work/"]\npath = ~/job\n[includeIf "onbranch:x/"]\npath = branch\n[includeIf "gitdir:./other/"]\npath = branch\n' >~/more
		printf '[user]\nemail = job@example.com\n' >~/job; printf '[core]\nautocrlf = input\n' >~/branch
		echo .env.local >~/.config/git/ignore; echo '*.bin binary' >~/attributes; git config --global core.attributesFile '~/attributes'`)
	_, unit := m.plan()
	const probe = `git symbolic-ref HEAD refs/heads/main; git config --bool pull.rebase; git config user.name; git config user.email; git config alias.st
		git check-ignore .env.local; git check-attr binary a.bin; ! git config core.autocrlf; git symbolic-ref HEAD refs/heads/x/y; git config core.autocrlf`
	if host, got := m.shell(m.home, probe), m.shell(unit, probe); got != host || !strings.Contains(got, "job@") {
		t.Errorf("in the unit:\n%s\non the host:\n%s", got, host)
	}
}

func TestCredentialsStayOut(t *testing.T) {
	m := newMachine(t, `g="git config --global"
		$g credential.helper '!echo password=MADEUP'; $g http.https://example.com.extraHeader 'X-Key: MADEUP'; $g github.oauth MADEUP
		$g url.https://MADEUP@example.com/.insteadOf https://example.com/; $g lfs.url https://u:MADEUP@example.com; $g sendemail.smtpPass MADEUP
		$g alias.ping '!curl -H "Authorization: MADEUP" example.com'; $g http.proxy MADEUP:3128; $g includeIf.gitdir:/.path '~/more'
		printf '[lfs "x"]\naccessToken = MADEUP\n' | tee ~/more >~/system
		echo MADEUP >~/key; ln -s ~/key planted; ln -s $PWD/planted ~/.config/git/ignore
		git config core.attributesFile '~/key'; $g user.signingKey '~/key'`)
	k, _ := m.plan()
	for path, content := range k.Files {
		if bytes.Contains(content, []byte("MADEUP")) {
			t.Errorf("%s holds a secret:\n%s", path, content)
		}
	}
}

func TestNotices(t *testing.T) {
	const ssh = "git config --global commit.gpgSign yes; git config --global gpg.format ssh; git config --global user.signingKey '~/id.pub'; echo ssh-ed25519 AAAA >~/id.pub"
	const filter = "git config --global filter.crypt.clean 'no-such-program %f';"
	for name, c := range map[string]struct {
		script, agent, note, probe string
	}{
		"nothing to say":       {script: "git config --global core.pager no-such-pager", probe: "! git config core.pager"},
		"no key":               {script: ssh, note: "will be unsigned; to have the host sign them, pass --sign", probe: "! git config commit.gpgsign"},
		"an agent":             {script: ssh, agent: "/agent", probe: "git config commit.gpgsign; grep AAAA $(git config user.signingkey)"},
		"the repository signs": {script: "git config commit.gpgSign true", note: "will fail"},
		"tags alone":           {script: "git config --global tag.gpgSign true", note: "its tags will be unsigned", probe: "! git config tag.gpgsign"},
		"an unused filter":     {script: filter},
		"a missing filter":     {script: filter + "echo '* filter=crypt' >.gitattributes", note: "needs the program no-such-program"},
		"a file outside":       {script: "touch ~/x; git config core.excludesFile '~/x'", note: "/x:/home/unit/x"},
		"linked hooks":         {script: "mkdir ~/h; ln -s ~/tool ~/h/pre-commit; git config --global core.hooksPath '~/h'", note: "may not run"},
	} {
		m := newMachine(t, c.script)
		m.policy.Env = map[string]string{"SSH_AUTH_SOCK": c.agent}
		k, unit := m.plan()
		if notes := strings.Join(k.Notes, "\n"); !strings.Contains(notes, c.note) || c.note == "" && notes != "" {
			t.Errorf("%s: the notices are %q, want %q", name, notes, c.note)
		}
		m.shell(unit, c.probe)
	}
}

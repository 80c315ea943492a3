package e2e

import (
	"archive/tar"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// signingUser gives the user a name, and the workspace a repository with a branch "side".
const signingUser = `g="git config --global"; $g user.name Ada; $g user.email ada@example.com
git init -q -b main; git commit -q --allow-empty -m first; git switch -qc side; echo one >notes; git add notes
git commit -qm side --author 'Bob <bob@example.com>'; git switch -q main
`

const (
	sshSigningKey = `ssh-keygen -q -t ed25519 -N '' -f ~/key; $g gpg.format ssh; $g user.signingKey '~/key.pub'
		echo "ada@example.com $(cat ~/key.pub)" >~/signers;`
	gpgSigningKey = `gpg -q --batch --passphrase '' --quick-generate-key 'Ada <ada@example.com>' ed25519 cert never
		gpg -q --batch --passphrase '' --quick-add-key $(gpg -K --with-colons | awk -F: '/^fpr/ { print $10; exit }') ed25519 sign never;`
	// signedWork makes each kind of object, and verifySigned checks them all.
	signedWork = `set -e; export GIT_EDITOR=true; echo two >code; git add code; git commit -qm work; git rebase -q main side; git switch -q main
		git merge -q --no-ff side; git tag -am note v1; git tag -sm note v2;`
	verifySigned = `git verify-commit main main~1 side; git verify-tag v1 v2; git log --topo-order --format='%G? %an' main`
	allSigned    = "G Ada\nG Bob\nG Ada\nN Ada\n"
	onHost       = "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=gpg.ssh.allowedSignersFile GIT_CONFIG_VALUE_0=~/signers;"
)

func signingRig(t *testing.T, script string) *rig.Rig {
	r := rig.New(t)
	r.Env = slices.DeleteFunc(r.Env, func(variable string) bool { return strings.HasPrefix(variable, "GIT_") })
	// ssh-keygen wants its user in the passwd file, so the web gets one of its own.
	web, passwd := r.NewWeb(), r.Root+"/passwd"
	rig.Must(t, os.WriteFile(passwd, fmt.Appendf(nil, "ada:x:%d:%[1]d::%s:/bin/sh\n", rig.Stranger, r.Home), 0o644))
	rig.Must(t, web.Do(func() error { return unix.Mount(passwd, "/etc/passwd", "", unix.MS_BIND, "") }))
	r.Unprivileged()
	t.Cleanup(func() { r.Host("gpgconf --kill all") })
	r.Host(signingUser + script)
	return r
}

// newestGit returns the flags that give a unit conda-forge's git, if that is installed.
func newestGit() []string {
	prefix, err := filepath.EvalSymlinks(rig.Checkout + "/build/conda-git")
	if err != nil {
		return nil
	}
	return []string{"--mount", prefix, "--env", "PATH=" + prefix + "/bin:/usr/bin:/bin"}
}

func signatures(r *rig.Rig, unit string) (labels string) {
	for _, a := range decodeAuditLines[audit.Activity](r.T.(*testing.T), r.Run("audit", unit, "--activity", "--json").Want(0).Stdout) {
		if a.Kind == audit.DidSign {
			labels += a.Detail + "\n"
		}
	}
	return labels
}

func TestTheHostSignsForAUnit(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		key   string
		flags []string
	}{
		"SSH":              {sshSigningKey, nil},
		"SSH, newest git":  {sshSigningKey, newestGit()},
		"GnuPG":            {gpgSigningKey, nil},
		"GnuPG newest git": {gpgSigningKey, newestGit()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// The repository's own settings must not keep git from the host.
			r := signingRig(t, c.key+"git config commit.gpgSign false; git config gpg.program /usr/bin/gpg; git config gpg.ssh.program /usr/bin/ssh-keygen")
			r.Shell("git commit -q --allow-empty -S -m control", c.flags...).Want(128)

			s := startLiveShell(r, append(c.flags, "--sign", "--name", "job")...)
			wantText(t, "in the unit", s.must("(exec 2>/dev/null;"+signedWork+verifySigned+")"), allSigned)
			if shown := s.must("git log -1 --show-signature"); !strings.Contains(shown, "Good") || strings.Contains(shown, "WARNING") {
				t.Errorf("git log shows %s", shown)
			}
			const shim = "/run/supervisor/bin/.sign/sign"
			for script, want := range map[string]string{
				"git -c user.email=bob@example.com commit --allow-empty -m x":                              "signs only as Ada <ada@example.com>",
				"echo I owe Bob | " + shim + " --status-fd=2 -bsau ada":                                    "this is neither",
				"echo I owe Bob >/tmp/f;" + shim + " -Y sign -n git -f key /tmp/f":                         "this is neither",
				"git cat-file tag v1 >/tmp/f;" + shim + " -Y sign -n file -f k /tmp/f":                     "this is neither",
				shim + " --export-secret-keys":                                                             "does nothing else",
				"ls ~/key ~/.gnupg/private-keys-v1.d; grep -rs PRIVATE /run/supervisor/bin/.sign/[akt]* ~": "No such file",
			} {
				if ok, output := s.try(script); ok || !strings.Contains(output, want) {
					t.Errorf("%s: %s", script, output)
				}
			}
			// A project's tests make repositories, and commit there under any name.
			s.must("git init -q /tmp/test; git -C /tmp/test -c user.email=bob@example.com commit --allow-empty -m x")
			s.in.Close()
			s.wait(0)
			wantText(t, "on the host", r.Host(onHost+verifySigned), allSigned)
			wantText(t, "the activity", signatures(r, "job"), "commit: work\ncommit: side\ncommit: Merge branch 'side'\ntag v1\ntag v2\n")
		})
	}
}

func TestSigningWithAKeyThatOnlyAnAgentHas(t *testing.T) {
	t.Parallel()
	r := signingRig(t, sshSigningKey+"$g commit.gpgSign true")
	agent := r.Background(r.Program("ssh-agent", "-D", "-a", r.Root+"/agent"))
	defer agent.Finish()
	defer func() { _ = agent.Process.Kill() }()
	agent.Await("SSH_AUTH_SOCK")
	r.Env = append(r.Env, "SSH_AUTH_SOCK="+r.Root+"/agent")
	const commit = "git commit -q --allow-empty -m x"

	r.Host(`git config --global user.signingKey "key::$(cat ~/key.pub)"`)
	r.Shell(commit, "--sign").Want(125, "--sign: cannot sign", "ssh-add")
	r.Host("ssh-add -q ~/key; mv ~/key ~/away")
	r.Shell(commit, "--sign", "--guard", "mounts").Want(0, "signed with a key of your SSH agent")
	r.Host(onHost + "git verify-commit HEAD")
	r.Shell(commit+" && git verify-commit HEAD", "--sign", "--staged").Want(0)

	// The next unit is granted signing while it runs, and has changed what it can by then.
	r.Host("git config --global --unset user.signingKey; git config --global gpg.ssh.defaultKeyCommand 'ssh-add -L'; git config gpg.ssh.program ssh-keygen")
	s := startLiveShell(r, "--name", "job")
	s.must(commit + "; git config --global user.signingKey /etc/passwd")
	r.Run("allow", "job", "--sign").Want(0, "commits and tags of Ada <ada@example.com> are signed")
	s.must(commit)
	r.Host("ssh-add -qD")
	if ok, output := s.try(commit); ok || !strings.Contains(output, "unlock it on the host") {
		t.Errorf("without the key: %s", output)
	}
	r.Host("ssh-add -q ~/away")
	s.must(commit)
	s.in.Close()
	if said := s.wait(0); !strings.Contains(said, "pass --sign") || !strings.Contains(said, "git: not signed: cannot sign") {
		t.Errorf("the operator was told:\n%s", said)
	}
	wantText(t, "the signatures", r.Host(onHost+"git log -3 --format=%G?"), "G\nG\nN\n")
}

func TestALockedGnuPGKeyIsNeverPromptedFor(t *testing.T) {
	t.Parallel()
	const unlocked = "gpg -q --batch --pinentry-mode loopback --passphrase made-up"
	r := signingRig(t, `mkdir -m 700 ~/.gnupg; printf '#!/bin/sh\ntouch ~/prompted\n' >~/pinentry; printf '#!/bin/sh\ntouch ~/ran; exec gpg "$@"\n' >~/own
		chmod +x ~/pinentry ~/own; printf 'pinentry-program %s\ns2k-count 65536\n' ~/pinentry >~/.gnupg/gpg-agent.conf; $g gpg.program ~/own`)
	const commit = "git commit -q --allow-empty -m x"
	r.Shell(commit, "--sign").Want(125, "git config --global user.signingKey")
	r.Host(unlocked + " --quick-generate-key 'Work <work@example.com>' ed25519 sign never; git config user.signingKey work@example.com; echo |" + unlocked + " -s")

	s := startLiveShell(r, "--sign")
	s.must(commit)
	r.Host("git verify-commit HEAD; rm ~/ran; gpgconf --reload gpg-agent")
	if ok, output := s.try(commit); ok || !strings.Contains(output, "unlock it on the host") {
		t.Errorf("with the key locked: %s", output)
	}
	s.in.Close()
	s.wait(0)
	r.Shell(commit, "--sign").Want(125, "unlock it on the host")
	r.Shell(commit, "--sign", "--mount", r.Home+"/.gnupg:~/.gnupg:rw").Want(125, "the unit can write")
	r.Host("test -e ~/ran; test ! -e ~/prompted; ! git commit -qS --allow-empty -m control; test -e ~/prompted")
}

func TestAMountedKeyringStillSigns(t *testing.T) {
	t.Parallel()
	r := signingRig(t, gpgSigningKey+"$g commit.gpgSign true; gpgconf --kill all")
	r.Shell("git commit -q --allow-empty -m x", "--mount", r.Home+"/.gnupg:~/.gnupg:rw").Want(0)
	r.Host("git verify-commit HEAD")
}

func TestSigningInAnImageWithOnlyGit(t *testing.T) {
	t.Parallel()
	r := signingRig(t, gpgSigningKey+sshSigningKey)
	var git []rig.Entry
	for path := range strings.FieldsSeq(r.Host("echo /usr/bin/git; ldd /usr/bin/git | grep -o '/[^ ]*'")) {
		content, err := os.ReadFile(path)
		rig.Must(t, err)
		git = append(git, rig.Entry{Header: tar.Header{Name: strings.Replace(path, "/usr/bin/", "/bin/", 1)[1:], Typeflag: tar.TypeReg, Mode: 0o755}, Content: content})
	}
	r.Import(rig.Busybox(t, "git:1", git...))
	for _, program := range []string{"ssh-keygen", "gpg"} {
		r.Shell("git commit -q --allow-empty -m x && ! git verify-commit HEAD", "--sign", "--image", "git:1").Want(0, "the unit has no "+program+" to verify it")
		r.Host(onHost + "git verify-commit HEAD; git config --global gpg.format openpgp; git config --global user.signingKey ada@example.com")
	}
}

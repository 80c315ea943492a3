package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/githost"
)

// remotePrelude has a step's failure end the script. refused wants a push to fail with some words.
const remotePrelude = `set -e
edit() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; git add "$1"; git commit -qm "$2"; }
refused() { words=$1; shift; if git push "$@" 2>/tmp/said; then echo "pushed: $*"; exit 1; fi; grep -q "remote rejected.*$words" /tmp/said || { cat /tmp/said; exit 1; }; }
same() { [ "$1" = "$2" ] || { echo "got: $1"; echo "want: $2"; exit 1; }; }
`

// remoteLab is a clone of team/app.git, with a teammate's clone beside it.
type remoteLab struct {
	*rig.Rig
	web    *rig.Web
	server *githost.Server
	url    string
	flags  []string
}

// newRemoteLab is rootless with the system's git, or else root with a current one if that is installed.
func newRemoteLab(t *testing.T, base string, current bool) *remoteLab {
	lab := &remoteLab{Rig: rig.New(t), url: base + "team/app.git"}
	if prefix, err := filepath.EvalSymlinks(rig.Checkout + "/build/conda-git"); current && err == nil {
		lab.Env[0] = strings.Replace(lab.Env[0], "=", "="+prefix+"/bin:", 1)
		lab.flags = []string{"--mount", prefix, "--env", "PATH=" + prefix + "/bin:/usr/bin:/bin"}
	}
	lab.web = lab.NewWeb()
	lab.server = newGitServer(lab.Rig, lab.web, base)
	lab.Host("git config --global pull.rebase false; git clone -q " + lab.url + " ../mate")
	if !current {
		lab.Unprivileged()
	}
	return lab
}

// eachRemote runs a test with each git over each transport.
func eachRemote(t *testing.T, test func(*testing.T, *remoteLab)) {
	for name, base := range map[string]string{"ssh": githost.SSH, "https": githost.HTTPS} {
		for git, current := range map[string]bool{"system": false, "current": true} {
			t.Run(name+"-"+git, func(t *testing.T) {
				t.Parallel()
				test(t, newRemoteLab(t, base, current))
			})
		}
	}
}

func (lab *remoteLab) host(script string) string {
	lab.T.Helper()
	return lab.Host(remotePrelude + script)
}

func (lab *remoteLab) theirs(script string) {
	lab.T.Helper()
	lab.host("cd ../mate; " + script + "; git push -q origin HEAD")
}

func (lab *remoteLab) unit(script string, flags ...string) rig.Result {
	lab.T.Helper()
	return lab.Shell(remotePrelude+script, slices.Concat(lab.flags, flags)...)
}

func (lab *remoteLab) wantOnServer(command, want string) {
	lab.T.Helper()
	if got := lab.server.Do("git -C team/app.git " + command); got != want {
		lab.T.Errorf("on the server, git %s prints %q, want %q", command, got, want)
	}
}

const listBranches = "for-each-ref --format='%(refname) %(subject)'"

func TestRemoteFromTaskToPushedBranch(t *testing.T) {
	t.Parallel()
	eachRemote(t, func(t *testing.T, lab *remoteLab) {
		lab.theirs("edit AGENTS.md newer")
		lab.server.Do(`printf '#!/bin/sh\nwhile read a b ref; do [ $ref != refs/heads/frozen ] || { echo it is frozen; exit 1; }; done; echo open a pull request\n' >team/app.git/hooks/pre-receive
			chmod +x team/app.git/hooks/pre-receive`)
		remotes := lab.host("git remote -v")
		result := lab.unit(`git remote -v
			git switch -qc early; edit code early; git push -q origin early 2>/dev/null
			git switch -q main; git pull -q; same "$(cat AGENTS.md)" newer
			same "$(cut -f3 .git/FETCH_HEAD | head -1)" "branch 'main' of `+strings.TrimSuffix(strings.TrimPrefix(lab.url, "git@"), ".git")+`"
			git switch -qc topic; edit code two; git push -u origin topic
			git commit -q --amend -m three; git push -q --force-with-lease
			same "$(git rev-parse origin/topic)" "$(git rev-parse HEAD)"
			refused 'default branch.*--push-branch main' origin HEAD:main
			refused 'hook declined' origin HEAD:frozen; grep -q 'remote: it is frozen' /tmp/said
			git clone -q `+lab.url+` /tmp/clone; cd /tmp/clone; git switch -q early; git merge -q --no-edit origin/main; git push -q`,
			"--remote", "push")
		result.Want(0, "remote: open a pull request", "pushed topic to origin", "a push of main was refused; to allow it, add --push-branch main").Prints(
			remotes + "branch 'topic' set up to track 'origin/topic'.\n")
		lab.wantOnServer(listBranches, "refs/heads/early Merge remote-tracking branch 'origin/main' into early\nrefs/heads/main newer\nrefs/heads/topic three\n")
		if pushed, blocked := lab.Events(audit.GitPushed), lab.Events(audit.PushBlocked); len(pushed) != 4 || len(blocked) != 1 || blocked[0].Severity == audit.Critical {
			t.Errorf("pushed: %+v\nblocked: %+v", pushed, blocked)
		}
		if config := lab.Read(".git/config"); strings.Contains(config, "supervisor") {
			t.Errorf("the host's configuration has:\n%s", config)
		}
	})
}

func TestRemoteWithSubmodulesAndLFS(t *testing.T) {
	t.Parallel()
	for name, base := range map[string]string{"ssh": githost.SSH, "https": githost.HTTPS} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lab := newRemoteLab(t, base, name == "https")
			lab.server.Create("team/lib.git")
			lab.host(`git lfs install >/dev/null; git init -q -b main ../lib; (cd ../lib; edit file lib; git push -q ` + base + `team/lib.git main)
				cd ../mate; git submodule -q add ../lib.git lib; git commit -qm lib; git push -q; git -C ../work pull -q
				git lfs install >/dev/null; git lfs track '*.bin' >/dev/null; git add .gitattributes; edit theirs.bin theirs; git push -q`)
			lab.unit(`git pull -q; same "$(cat theirs.bin)" theirs
				git submodule -q update --init --recursive; same "$(cat lib/file)" lib
				git switch -qc topic; edit mine.bin mine; git push -qu origin topic
				edit main.bin unwanted; refused 'default branch' origin HEAD:main; git reset -q --hard @{u}
				echo "$BAIT" >bait.bin; git add bait.bin; git commit -qm bait; refused 'bait.bin holds a secret'; ! grep -i canary /tmp/said`,
				"--remote", "push", "--canary-env", "BAIT").Want(0, "pushed topic to origin")
			if stored := lab.server.Do("cat lfs/* | sort"); stored != "mine\ntheirs\n" {
				t.Errorf("the server's Git LFS has %q", stored)
			}
			if leaks := lab.Events(audit.CanaryLeak); len(leaks) != 1 {
				t.Errorf("leaks: %+v", leaks)
			}
			lab.host("! grep -r supervisor .git --include=config")
		})
	}
}

// gitImage has the host's git with its libraries, and nothing else of the host's.
func gitImage(r *rig.Rig) rig.Image {
	var entries []rig.Entry
	for path := range strings.FieldsSeq(r.Host("echo /usr/bin/git; ldd /usr/bin/git | grep -o '/[^ ]*'")) {
		content, err := os.ReadFile(path)
		rig.Must(r.T, err)
		entry := rig.File(strings.Replace(path[1:], "usr/bin", "bin", 1), string(content))
		entry.Mode = 0o755
		entries = append(entries, entry)
	}
	return rig.Busybox(r.T, "git:1", entries...)
}

func TestRemoteInEveryKindOfUnit(t *testing.T) {
	t.Parallel()
	lab := newRemoteLab(t, githost.HTTPS, false)
	lab.Import(gitImage(lab.Rig))
	// Only the repository's own settings log in, so the supervisor needs them too when it asks who made a commit.
	lab.host(`edit apps/web/page one; git push -q; git config --global --unset credential.helper
		git config credential.helper store; git -C ../mate config credential.helper store`)
	for name, flags := range map[string][]string{
		"staged":   {"--staged"},
		"worktree": {"--worktree", "worktree"},
		"monorepo": {"--workspace", lab.Workspace + "/apps/web"},
		"mounts":   {"--guard", "mounts"},
		"image":    {"--image", "git:1"},
	} {
		lab.theirs("git pull -q; edit .github/workflows/ci.yml " + name)
		lab.unit(`git fetch -q; git switch -qC `+name+`; edit notes-`+name+` `+name+`; git push -q origin HEAD
			git push -q origin "$(git commit-tree -m merged -p HEAD -p origin/main "$(git merge-tree --write-tree HEAD origin/main)"):refs/heads/`+name+`"`,
			append(flags, "--remote", "push")...).Want(0, "pushed "+name+" to origin", "nothing blocked")
		lab.wantOnServer("show "+name+":.github/workflows/ci.yml", name+"\n")
		lab.host("git switch -q main; git pull -q")
	}
}

func TestRemoteIsGrantedLive(t *testing.T) {
	t.Parallel()
	lab := newRemoteLab(t, githost.SSH, false)
	lab.unit("git fetch || true").Want(0, "add --remote fetch")
	if said := lab.unit("cd /tmp; git init -q a; (cd a; edit file one); git clone -q a b; cd b; git pull -q; git push -q").Want(0).Stderr; strings.Contains(said, "--remote") {
		t.Errorf("work in other repositories gets a hint:\n%s", said)
	}
	lab.unit("git push origin HEAD:topic || true").Want(0, "add --remote push")
	lab.unit("refused 'supervisor request --remote push' origin HEAD:topic", "--remote", "fetch").Want(0, "to allow it, add --remote push")

	lab.server.Create("team/private.git")
	shell := startLiveShell(lab.Rig, "--name", "live")
	shell.must("git remote add private " + githost.SSH + "team/private.git; ! git fetch origin")
	lab.Run("allow", "live", "--remote", "fetch").Want(0)
	shell.must("git fetch origin && ! git push origin HEAD:topic && ! git fetch private")
	lab.Run("allow", "live", "--remote", "push").Want(0)
	logins := lab.server.Logins.Load()
	shell.must("git push origin HEAD:topic && git push origin HEAD:again && ! git push origin HEAD:refs/tags/v1")
	if n := lab.server.Logins.Load() - logins; n != 3 {
		t.Errorf("three pushes logged in %d times", n)
	}
	if said := shell.end(0); strings.Contains(said, "add --remote") {
		t.Errorf("the summary names a flag that was granted:\n%s", said)
	}
	// Nor does a later unit reach the remote that this one added.
	lab.unit("git fetch -q origin; ! git fetch private", "--remote", "fetch").Want(0)
	lab.host("git fetch private")

	// The key is only in an agent, the host has another name, and one remote is a path that the unit is not shown.
	lab.host(`printf 'Host work\nHostName ` + githost.Host + `\nUser git\n' >~/.ssh/config; git remote set-url origin work:team/app.git
		git init -q --bare ../disk.git; git remote add disk ../disk.git; mv ~/.ssh/id_ed25519 ~/key
		ssh-agent sh -ec 'ssh-add -q ~/key; supervisor run --remote push -- sh -ec "git push origin HEAD:agent; git push disk HEAD:agent; git fetch disk"'
		git -C ../disk.git rev-parse --verify agent`)
	lab.wantOnServer("log --format=%s agent", "first\n")
	lab.unit("git fetch", "--remote", "fetch").Want(128, "Permission denied (publickey", "never prompts")
}

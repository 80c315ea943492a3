package e2e

import (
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

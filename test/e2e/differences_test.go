package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func wantUnsaid(t *testing.T, result rig.Result, words string) {
	t.Helper()
	if strings.Contains(result.Stderr, words) {
		t.Errorf("%q was said:\n%s", words, result.Stderr)
	}
}

func TestTheSummaryNamesAHiddenFileThatWasRead(t *testing.T) {
	rootedAndRootless(t, `echo PORT=4711 > .env; mkdir private; echo PORT=4711 > private/env`, func(t *testing.T, r *rig.Rig) {
		const test = `. ./.env; test "$PORT" = 4711`
		r.Shell(test).Want(0)
		r.Shell(test, "--hide", ".env").Want(1, "read as empty: .env (by sh)", "nothing blocked, 1 hidden path read as empty")
		if got := eventPaths(r, audit.HiddenRead); got != ".env" {
			t.Errorf("recorded as read: %q", got)
		}
		wantUnsaid(t, r.Shell(`false`, "--hide", ".env", "--hide", "private").Want(1), "as empty")
		r.Shell(`cat private/env`, "--hide", "private").Want(1, "if the unit looked there: private", "1 hidden path shown as empty")
		for _, readsUnseen := range []string{"--guard=writes", "--staged"} {
			r.Shell(test, "--hide", ".env", readsUnseen).Want(1, "if the unit looked there: .env", "1 hidden path shown as empty")
		}
		r.Run("audit", "--findings", "--json").Want(0).Prints("")
	})
}

func TestTheSummaryNamesFilesThatLeadIntoTheUnit(t *testing.T) {
	rootedAndRootless(t, `echo /home/unit/x > users; mkdir -p ~/.nuget/packages/old`, func(t *testing.T, r *rig.Rig) {
		const install = `mkdir -p draft/bin; ln -s ~/python draft/bin/python; mv draft $0; echo "cache=$HOME/.cache" > $0.cfg; echo $PWD > fine`
		r.Run("run", "--", "sh", "-c", install, "a").Want(0, "such as /home/unit/.cache, are named in a.cfg, a/bin/python;")
		r.Run("run", "--staged", "--", "sh", "-c", install, "b").Want(0, "are named in b.cfg, b/bin/python;")

		// NuGet's packages are at the host's path, and are not the host's.
		const restore = `set -e; test ! -e $NUGET_PACKAGES/old; mkdir $NUGET_PACKAGES/$0; echo $NUGET_PACKAGES/$0 > assets`
		wantUnsaid(t, r.Run("run", "--", "sh", "-c", restore, "old").Want(0), "named in")
		r.Run("run", "--", "sh", "-c", restore, "new").Want(0, r.Home+"/.nuget/packages/new, are named in assets;")
		r.Host(`test ! -e ~/.nuget/packages/new`)
	})
}

func TestAProbeOfAProgramsOwnFolderIsNoFinding(t *testing.T) {
	// The program is awk, which writes where its script says.
	const install = `mkdir -p ~/sdk/lib; cp -L /usr/bin/awk ~/sdk/awk; echo code > ~/sdk/lib/code; echo rules > AGENTS.md
		for path in ~/sdk/lib/.write-test ~/sdk/lib/code ~/sdk/lib/plugin.so /usr/bin/new AGENTS.md; do
			echo "BEGIN { print 1 > \"$path\" }" > "write-${path##*/}.awk"
		done`
	rootedAndRootless(t, install, func(t *testing.T, r *rig.Rig) {
		write := func(name, guard string) rig.Result {
			return r.Shell(r.Home+"/sdk/awk -f write-"+name+".awk; true", "--mount", r.Home+"/sdk", "--guard", guard)
		}
		for _, guard := range []string{"broker", "mounts"} {
			write(".write-test", guard).Want(0, "Read-only file system", "nothing blocked")
		}
		// What is on the PATH is a toolchain, in which a library may probe from any program.
		r.Host(`mkdir ~/sdk/bin; cp ~/sdk/awk ~/sdk/bin/tool; PATH=$PATH:$HOME/sdk/bin supervisor run -- /usr/bin/awk -f write-.write-test.awk 2>&1 | grep 'nothing blocked'`)
		if events := r.Events(audit.WriteBlocked); len(events) != 3 {
			t.Errorf("the probes were recorded as %v", events)
		}
		r.Run("audit", "--findings", "--json").Want(0).Prints("")
		for _, name := range []string{"code", "plugin.so", "new", "AGENTS.md"} {
			write(name, "broker").Want(0, "1 attempt blocked")
		}
	})
}

func TestANoticeSaysWhereFilesDoNotFollowJujutsu(t *testing.T) {
	rootedAndRootless(t, `rm -rf .git; mkdir .jj`, func(t *testing.T, r *rig.Rig) {
		r.Shell("true").Want(0, "jj git colocation enable")
		r.Host("git init -q")
		wantUnsaid(t, r.Shell("true").Want(0), "jj ")
		r.Shell("true", "--staged").Want(0, "follow jj only in direct mode")
		r.Shell("true", "--hide", ".env").Want(0, "jj reads a hidden file as empty")
	})
}

func TestProtectedFilesFollowJujutsuOnlyToVouchedVersions(t *testing.T) {
	// This makes the calls with which jj checks out one file. The real one runs among the projects.
	const jj = `import os, sys
name, content, mode = sys.argv[1:]
if os.path.exists(name): os.unlink(name)
fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
os.write(fd, content.encode())
os.chmod(name, int(mode, 8))
open(".jj/working_copy/new", "w").close()
os.rename(".jj/working_copy/new", ".jj/working_copy/tree_state")`
	const repository = `git init -q -b main; printf one > AGENTS.md; printf hook > .envrc; chmod +x .envrc; git add -A; git commit -qm one; git branch old
		printf two > AGENTS.md; git rm -q .envrc; git commit -qam two; mkdir -p .jj/working_copy`
	rootedAndRootless(t, repository, func(_ *testing.T, r *rig.Rig) {
		checkOut := func(program string, args ...string) rig.Result {
			return r.Run(append([]string{"run", "--", "bash", "-c", `exec -a $0 /usr/bin/python3 -c "$@"`, program, jj}, args...)...)
		}
		checkOut("other", "AGENTS.md", "one", "644").Want(1, "Read-only file system")
		checkOut("jj", "AGENTS.md", "chosen", "644").Want(0, "AGENTS.md is protected and was left as it is")
		r.Host(`test "$(cat AGENTS.md)" = two`)
		checkOut("jj", "AGENTS.md", "one", "644").Want(0, "nothing blocked")
		checkOut("jj", ".envrc", "hook", "755").Want(0, "nothing blocked")
		r.Host(`test "$(cat AGENTS.md .envrc)" = onehook; test -x .envrc`)
	})
}

func TestAGitFileInTheCacheIsNoFinding(t *testing.T) {
	rootedAndRootless(t, `git init -q; git init -q ~/other`, func(t *testing.T, r *rig.Rig) {
		// uv leaves an empty one, so that git does not look further up.
		wantUnsaid(t, r.Shell(`mkdir ~/.cache/uv/sdists -p; touch ~/.cache/uv/sdists/.git`, "--cache").Want(0), "taken back")
		r.Run("audit", "--findings", "--json").Want(0).Prints("")
		r.Shell(`echo gitdir: `+r.Home+`/other/.git > ~/.cache/uv/sdists/.git`, "--cache").Want(0, "taken back")
	})
}

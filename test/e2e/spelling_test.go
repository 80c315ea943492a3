package e2e

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

// The ways to mount NTFS: as Linux does by default, and as Windows and macOS find names.
var (
	ntfsWithStreams = []string{"ntfs-3g", "-o", "streams_interface=windows"}
	ntfsWithoutCase = []string{"lowntfs-3g", "-o", "ignore_case"}
)

// ntfsRig has an empty NTFS at a path from its root, in a mount namespace of its own.
func ntfsRig(t *testing.T, rootless bool, at string, driver []string) (*rig.Rig, *rig.Web) {
	t.Parallel()
	r := rig.New(t)
	web := r.NewWeb()
	r.Host("cd ..; mkdir -p " + at + "; truncate -s 16M disk; mkntfs -FQq disk")
	owner := 0
	if rootless {
		r.Unprivileged()
		owner = rig.Stranger
	}
	at = r.Root + "/" + at
	daemon := exec.Command(driver[0], slices.Concat(driver[1:], []string{"-o", fmt.Sprintf("no_detach,uid=%d,gid=%[1]d", owner), r.Root + "/disk", at})...)
	rig.Must(t, r.Launch(daemon))
	t.Cleanup(func() {
		r.Run("daemon", "stop", "--force")
		_ = daemon.Process.Kill()
		_ = daemon.Wait()
	})
	r.Eventually("the disk is mounted", func() bool {
		var fs unix.Statfs_t
		return web.Do(func() error { return unix.Statfs(at, &fs) }) == nil && fs.Type == unix.FUSE_SUPER_MAGIC
	})
	return r, web
}

func eachOnNTFS(t *testing.T, at string, driver []string, test func(*testing.T, *rig.Rig, *rig.Web)) {
	t.Parallel()
	for name, rootless := range map[string]bool{"root": false, "rootless": true} {
		t.Run(name, func(t *testing.T) {
			r, web := ntfsRig(t, rootless, at, driver)
			test(t, r, web)
		})
	}
}

// fillAsWindows gives the workspace a project, with short names.
func fillAsWindows(r *rig.Rig, web *rig.Web) {
	r.Host(`git init -q; git config remote.origin.url https://me:made-up-token-123456@example.com/x
		mkdir .claude configuration; echo {} >.claude/settings.json; echo rules >AGENTS.md; echo notes >long-notes.txt
		echo made-up >.env; echo made-up >configuration/production.key; touch -d yesterday .env`)
	for name, short := range map[string]string{
		".env": "ENV~1", ".claude": "CLAUDE~1", ".git": "GIT~1", "long-notes.txt": "LONG-N~1.TXT", "configuration": "CONF",
		"configuration/production.key": "PRODUC~1.KEY",
	} {
		rig.Must(r.T, web.Do(func() error { return unix.Setxattr(r.Workspace+"/"+name, "system.ntfs_dos_name", []byte(short), 0) }))
	}
}

var windowsRules = []string{"--hide", ".env", "--hide", "configuration/*.key"}

// readsNothing has the host show that each name reaches something, and the unit that it does not.
func (s *liveShell) readsNothing(names ...string) {
	s.r.T.Helper()
	for _, name := range names {
		script := "grep -c made-up " + name
		if s.r.Host(script) != "1\n" {
			s.r.T.Fatalf("%s reaches nothing on the host", name)
		}
		if _, output := s.try(script); output != "0\n" {
			s.r.T.Errorf("%q in the unit: %s", script, output)
		}
	}
}

func TestShortNamesAndStreamsAreJudgedByTheirFiles(t *testing.T) {
	eachOnNTFS(t, "work", ntfsWithStreams, func(t *testing.T, r *rig.Rig, web *rig.Web) {
		fillAsWindows(r, web)
		r.Host("echo made-up >.env:stream")
		s := startLiveShell(r, append(windowsRules, "--name", "short")...)
		s.readsNothing("ENV~1", "./ENV~1", ".env:", "ENV~1:", ".env:stream", "CONF/production.key", "CONF/PRODUC~1.KEY", "GIT~1/config")
		if output := s.must("(cd CONF; cat production.key; cat ../ENV~1)"); output != "" {
			t.Errorf("from a directory's short name: %s", output)
		}
		s.refused("echo x >CLAUDE~1/settings.json", "cd CLAUDE~1; echo x >settings.local.json", "rm ENV~1", "mv ENV~1 out", "ln ENV~1 out",
			"mv CLAUDE~1 away", "echo x >GIT~1/hooks/pre-commit", "echo x >AGENTS.md:", "echo x >CLAUDE.md:stream", "echo x >CLAUDE.md.")
		const rename = `python3 -c 'import os; open("mine", "w"); os.setxattr("mine", "system.ntfs_dos_name", b"CLAUDE.MD")'`
		if ok, output := s.try(rename); ok || !strings.Contains(output, "not supported") {
			t.Errorf("a short name of the unit's choice: %s", output)
		}
		if output := s.must("cat LONG-N~1.TXT; echo changed >LONG-N~1.TXT; echo x >CONF/new; echo x >CONF/new:stream"); output != "notes\n" {
			t.Errorf("an ordinary short name: %s", output)
		}
		s.end(0)
		if got, want := eventPaths(r, audit.WriteBlocked),
			".claude .claude/settings.json .claude/settings.local.json .env .git/hooks/pre-commit AGENTS.md CLAUDE.md"; got != want {
			t.Errorf("recorded: %s", got)
		}
		r.Run("undo", "short", "long-notes.txt").Want(0)
		r.Host(`test "$(cat long-notes.txt .claude/settings.json AGENTS.md | xargs)" = "notes {} rules"; ! test -e CLAUDE.md`)
	})
}

func TestOtherCaseIsJudgedByItsFile(t *testing.T) {
	eachOnNTFS(t, "work", ntfsWithoutCase, func(_ *testing.T, r *rig.Rig, web *rig.Web) {
		// Nothing is there yet from which to tell that case is ignored.
		s := startLiveShell(r)
		s.refused("echo x >agents.md", "echo x >.MCP.json", "mkdir -p deep; echo x >deep/Claude.MD")
		s.end(0)

		fillAsWindows(r, web)
		s = startLiveShell(r, append(windowsRules, "--guard", "writes")...)
		s.readsNothing(".ENV", "env~1", "Configuration/PRODUCTION.KEY", "conf/produc~1.key", ".git/CONFIG")
		s.refused("echo x >Agents.md", "echo x >.CLAUDE/settings.json", "cd claude~1; rm SETTINGS.JSON", "echo x >.GIT/Hooks/pre-commit")
		s.must("echo more >>LONG-NOTES.TXT; git switch -qc work && git add long-notes.txt && git commit -qm notes")
		s.end(0)
		r.Host(`test "$(git show HEAD:long-notes.txt | xargs)" = "notes more"`)

		r.Shell("rm long-notes.txt; echo other >Long-Notes.txt; mkdir New; touch New/File", "--name", "recased").Want(0, "2 files changed")
		r.Run("undo", "recased").Want(0)
		r.Host(`test "$(xargs <long-notes.txt)" = "notes more"; ! ls | grep new`)
	})
}

func TestAMountThatIgnoresCaseLeavesTheWorkspaceExact(t *testing.T) {
	eachOnNTFS(t, "share", ntfsWithoutCase, func(_ *testing.T, r *rig.Rig, _ *rig.Web) {
		r.Host("echo notes >../share/notes")
		s := startLiveShell(r, "--mount", r.Root+"/share:/share:rw")
		s.refused("echo x >/share/agents.md", "mkdir /share/.Claude")
		s.must("echo x >agents.md; echo x >/share/other.md")
		s.end(0)
	})
}

func TestWithoutABrokerNoShortNameIsOpen(t *testing.T) {
	eachOnNTFS(t, "work", ntfsWithStreams, func(_ *testing.T, r *rig.Rig, web *rig.Web) {
		fillAsWindows(r, web)
		r.Shell("true", "--guard", "mounts").Want(125, "also finds it by a short name", "--guard broker")

		s := startLiveShell(r, "--staged", "--name", "staged", "--hide", ".env", "--protect", "configuration/absent")
		s.readsNothing("ENV~1", ".git/config:")
		s.try("echo x >CLAUDE~1/settings.json; echo x >CONF/absent; echo x >CLAUDE.md:; echo x >plain")
		s.end(0)
		r.Run("apply", "staged")
		r.Host(`test -e plain; test "$(cat .claude/settings.json)" = {}; ! test -e configuration/absent; ! test -e CLAUDE.md`)
	})
}

// NTFS under FUSE gives no times of birth.
func TestTheUsersDirectoriesAreKnownWithoutTimesOfBirth(t *testing.T) {
	eachOnNTFS(t, "share", ntfsWithStreams, func(_ *testing.T, r *rig.Rig, _ *rig.Web) {
		r.Host(`mkdir -p ../share/a/b/project; test "$(stat -c %W ../share/a)" = 0`)
		s := startLiveShell(r, "--mount", r.Root+"/share:/share:rw")
		s.refused("echo x >/share/a/b/project/AGENTS.md")
		s.must("mkdir /share/a/b/unpacked; echo x >/share/a/b/unpacked/AGENTS.md; rm -r /share/a/b/unpacked")
		s.end(0)
	})
}

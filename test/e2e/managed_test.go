package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
	"agent-supervisor/test/internal/githost"
)

const managedFile = "/etc/agent-supervisor/policy.yaml"

// manage writes a policy that begins on line 2.
func manage(t *testing.T, dir string, lines ...string) {
	t.Helper()
	rig.Must(t, os.WriteFile(dir+"/policy.yaml", []byte("version: 1\n"+strings.Join(lines, "\n")), 0o644))
}

func wantWords(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, w := range words {
		if !strings.Contains(text, w) {
			t.Errorf("%q is not in:\n%s", w, text)
		}
	}
}

func TestManagedPatternsCannotBeDodged(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	dir := r.Managed()
	for _, name := range []string{"AGENTS.md", "app/deploy/a", "app/config/key", "../other/config/key", "../other/deploy/a", "../home/.ssh/id"} {
		r.Write(name, "made-up\n")
	}
	r.Write("../loose.yaml", "version: 1\nworkloads: {w: {workspace: work, unprotect: [AGENTS.md], expect: [.]}}")
	r.Host("git init -q app; git init -q ../other")
	r.Unprivileged()
	const script = `for f in AGENTS.md app/deploy/a /mnt/other/deploy/a; do (echo x >>$f) 2>/dev/null && echo wrote $f; done
		grep -sl made-up app/config/key /mnt/config/key /mnt/home/.ssh/id; echo $BAIT | wc -w`
	flags := []string{"-f", "../loose.yaml", "--mount", "../other:/mnt/other:rw", "--mount", "../other/config:/mnt/config", "--mount", r.Home + ":/mnt/home"}
	r.Shell(script, flags...).Want(0).
		Prints("wrote AGENTS.md\nwrote app/deploy/a\nwrote /mnt/other/deploy/a\napp/config/key\n/mnt/config/key\n/mnt/home/.ssh/id\n0\n")

	manage(t, dir, "require:", "  protect: [AGENTS.md, deploy, absent]", "  hide: [config/key, ~/.ssh]", "  canaries: [{env: BAIT}]")
	result := r.Shell(script, flags...).Want(0).Prints("1\n")
	if strings.Contains(result.Stderr, "matches nothing") {
		t.Errorf("a warning that the user can do nothing about:\n%s", result.Stderr)
	}
	blocked := r.Events(audit.WriteBlocked)
	if len(blocked) != 3 || slices.ContainsFunc(blocked, func(e audit.Event) bool { return e.Expected || e.Origin != managedFile+":3" }) {
		t.Errorf("refused writes: %+v", blocked)
	}
	if report := r.Run("audit").Want(0).Stdout; strings.Contains(report, "remove or narrow") {
		t.Errorf("advice that the user cannot follow:\n%s", report)
	}
	r.Shell("cat key", "--workspace", "app/config").Prints("")
	r.Shell("true", "--mount", r.Home+"/.ssh/id").Want(125, managedFile+":4")
	r.Shell("true", "--guard", "mounts").Want(125, "--guard: guard mounts is refused", managedFile+":4")
	wantWords(t, r.Run("explain").Want(0).Stdout, "Managed policy, from "+managedFile, "line 4  require  hide")
	wantWords(t, r.Run("check", "codex").Want(0).Stdout, "line 3  require  protect")
}

func TestManagedBoundsHoldWhileAUnitRuns(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	dir := r.Managed()
	server := newGitServer(r, r.NewWeb(), githost.HTTPS)
	r.Env = append(r.Env, "NPM_TOKEN=made-up-4711", "npm_config_registry=https://npm.other.example")
	manage(t, dir, "permit:", "  network.allow: [good.example]")
	r.Shell("true", "--remote", "fetch").Want(125, "git.remote on "+githost.Host+" is refused", managedFile+":3")

	manage(t, dir, "permit:", "  network.allow: [good.example]", "  git.remote: [push]", "  git.branches: [agent/*]", "  credentials: [npm]")
	r.Write("../home/.npmrc", "registry=https://npm.other.example/\n//npm.other.example/:_authToken=made-up-4711\n")
	r.Shell("true", "--credential", "npm").Want(125, "npm.other.example:443 is refused", managedFile+":3")
	unit := r.Background(r.Command("run", "--name", "live", "--ask", "--remote", "push", "--", "sh", "-c", remotePrelude+`
		edit code two; refused "policy.yaml:5" origin HEAD:mine; git push -q origin HEAD:agent/mine
		curl -s http://other.example; supervisor request --host other.example --reason why 2>&1 || true; echo ready; cat`))
	unit.Await("ready")
	r.Run("allow", "live", "--host", "other.example", "--save").Want(125, managedFile+":3")
	r.Run("allow", "live", "--push-branch", "main").Want(125, managedFile+":5")
	r.Run("allow", "live", "--host", "good.example").Want(0)
	rig.Must(t, os.Chmod(dir+"/policy.yaml", 0o666))
	r.Run("allow", "live", "--host", "good.example:443").Want(125, "can be written by others")
	rig.Must(t, unit.Input.Close())
	if said := unit.Finish().Want(0).Stdout; strings.Count(said, managedFile+":3") != 2 || len(r.Events(audit.RequestMade)) > 0 {
		t.Errorf("the operator was asked, or the unit was not told why not:\n%s", said)
	}
	if got := server.Do("git -C team/app.git branch --format='%(refname:short)'"); got != "agent/mine\nmain\n" {
		t.Errorf("the server has %q", got)
	}
}

func TestAManagedPolicyThatCannotBeReadRefusesTheStart(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	dir := r.Managed()
	r.Unprivileged()
	manage(t, dir, "permit:", "  mount: []")
	r.Shell("true").Want(125, managedFile+`:3: unknown key "mount"`)
	wantWords(t, r.Run("doctor").Want(1).Stdout, "failed   managed policy", managedFile+":3")
	r.Run("check", "--managed", managedFile).Want(125, managedFile+":3")
	manage(t, dir)
	for words, spoil := range map[string]func() error{
		"cannot list /etc/agent-supervisor/policy.d": func() error { return os.Mkdir(dir+"/policy.d", 0o700) },
		"policy.d belongs to user": func() error {
			rig.Must(t, os.Mkdir(dir+"/policy.d", 0o755))
			return os.Chown(dir+"/policy.d", rig.Stranger, 0)
		},
	} {
		rig.Must(t, spoil())
		r.Shell("true").Want(125, words)
		rig.Must(t, os.Remove(dir+"/policy.d"))
	}
}

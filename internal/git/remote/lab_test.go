package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/state"
)

func TestMain(m *testing.M) {
	if IsHelper(os.Args) {
		os.Exit(Helper(os.Args))
	}
	m.Run()
}

const prelude = `edit() { mkdir -p "$(dirname "$1")"; echo "$2" >"$1"; git add "$1"; git commit -qm "$2"; }
theirs() (cd $ROOT/mate; git fetch -q; eval "$1"; git push -q origin HEAD)
refused() { words=$1; shift; if git push "$@" 2>$ROOT/said; then echo "pushed: $*"; exit 1; fi; grep -q -e "remote rejected.*$words" $ROOT/said || { cat $ROOT/said; exit 1; }; }
same() { [ "$1" = "$2" ] || { echo "got: $1"; echo "want: $2"; exit 1; }; }
there() { git -C $ROOT/remote.git "$@"; }
`

// lab is a server with no sandbox. Its "unit" is a shell whose git has the server's settings, and none of the user's.
type lab struct {
	*Server
	t    *testing.T
	root string
	// variables are the user's.
	variables map[string]string
	limits    Limits
	check     func(Push) error

	mu      sync.Mutex
	pushed  []string
	refused []string
}

// newLab makes remote.git, with the branches main and shared, and its clones work and mate. Flags are for git init.
func newLab(t *testing.T, flags ...string) *lab {
	t.Parallel()
	root, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	l := &lab{t: t, root: root, limits: UsualLimits(), variables: map[string]string{
		"HOME": root + "/home", "PATH": "/usr/local/bin:/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM": "1",
	}}
	must(t, os.Mkdir(root+"/work", 0o755))
	l.host(`cd ..; mkdir -p home unit state/unit/agent/remote; git init -q --bare -b main ` + strings.Join(flags, " ") + ` remote.git
		cd work; git init -q -b main ` + strings.Join(flags, " ") + `; edit code one; edit dir/notes one
		git remote add origin $ROOT/remote.git; git push -qu origin main; git push -q origin main:shared; git clone -q ../remote.git ../mate`)
	return l
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (l *lab) shell(script string, variables ...string) (string, error) {
	cmd := exec.Command("sh", "-ec", prelude+script)
	cmd.Dir, cmd.Env = l.root+"/work", []string{
		"ROOT=" + l.root, "PATH=/usr/local/bin:/usr/bin:/bin", "GIT_CONFIG_NOSYSTEM=1", "GORACE=atexit_sleep_ms=0",
		"GIT_AUTHOR_NAME=T", "GIT_AUTHOR_EMAIL=t@example.com", "GIT_COMMITTER_NAME=T", "GIT_COMMITTER_EMAIL=t@example.com",
	}
	cmd.Env = append(cmd.Env, variables...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (l *lab) host(script string) string {
	l.t.Helper()
	output, err := l.shell(script, "HOME="+l.root+"/home")
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

func (l *lab) try(script string) (string, error) {
	return l.shell(script, "HOME="+l.root+"/unit", "GIT_CONFIG_GLOBAL="+l.Dir+"/config", "GIT_ALLOW_PROTOCOL="+transport)
}

func (l *lab) unit(script string) string {
	l.t.Helper()
	output, err := l.try(script)
	if err != nil {
		l.t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return output
}

// fails returns what a script said, which must have each of the words.
func (l *lab) fails(script string, words ...string) string {
	l.t.Helper()
	output, err := l.try(script)
	for _, word := range words {
		if err == nil || !strings.Contains(output, word) {
			l.t.Fatalf("%s: %v, want a failure with %q\n%s", script, err, word, output)
		}
	}
	return output
}

func (l *lab) site() history.Site {
	user := gitdir.User{Home: l.root + "/home", LookupEnv: func(name string) (string, bool) {
		value, ok := l.variables[name]
		return value, ok
	}}
	return history.Site{User: user, State: state.Dir(l.root + "/state"), Unit: state.Unit{ID: "u", Dir: l.root + "/state/unit"}, Writable: []string{l.root + "/work"}}
}

// start begins a run, and ends any earlier one.
func (l *lab) start() *lab {
	l.t.Helper()
	if l.Server != nil {
		must(l.t, l.Close())
	}
	site := l.site()
	repo, err := site.Open(l.root+"/work", ".")
	must(l.t, err)
	users, local := site.User.Effective(site.User.Config(), gitdir.Repo{Dir: string(repo.GitDir), Common: string(repo.CommonDir)})
	program, err := os.Executable()
	dir := site.Unit.Path(state.ScratchDir, "remote")
	must(l.t, errors.Join(err, os.RemoveAll(dir), os.Mkdir(dir, 0o755)))
	server, err := Serve(l.t.Context(), Options{
		Site: site, Writable: func() []string { return site.Writable }, Repos: []Repo{{repo, users, local}},
		Dir: dir, Shown: dir, Program: program, Checker: l, Observer: l, Limits: l.limits,
	})
	must(l.t, err)
	l.Server = server
	l.t.Cleanup(func() { must(l.t, server.Close()) })
	return l
}

func (l *lab) startPushing(patterns ...string) *lab {
	l.t.Helper()
	l.start().AllowPush(patterns)
	return l
}

// hurry shortens the limits that a test waits for.
func (l *lab) hurry() { l.limits.Answer, l.limits.Silence = time.Second, time.Second }

func (l *lab) CheckPush(_ context.Context, p Push) error {
	if l.check == nil {
		return nil
	}
	return l.check(p)
}

func (l *lab) CheckContent(context.Context, string, io.Reader) error { return nil }
func (l *lab) Fetched(string, string)                                {}
func (l *lab) Redact(words string) string                            { return words }

func (l *lab) Pushed(o Outcome, how string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pushed = append(l.pushed, o.Ref+" "+strings.Split(how, " from")[0])
}

func (l *lab) Refused(o Outcome, r *Refusal) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.refused = append(l.refused, o.Ref+" "+r.Rule)
}

func (l *lab) wantPushed(want ...string) {
	l.t.Helper()
	l.mu.Lock()
	defer l.mu.Unlock()
	if fmt.Sprint(l.pushed) != fmt.Sprint(want) {
		l.t.Errorf("pushed %q, want %q", l.pushed, want)
	}
}

package e2e

import (
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// pane is a shell in a tmux server of the test's own.
type pane struct{ *rig.Rig }

func openPane(r *rig.Rig) pane {
	p := pane{r}
	p.tmux("new-session", "-d", "-x", "120", "-y", "40", "env PS1='host> ' bash --norc --noprofile")
	r.T.Cleanup(func() { p.tmux("kill-server") })
	p.see("host>")
	return p
}

func (p pane) tmux(args ...string) string {
	p.T.Helper()
	return p.Finish(p.Program("tmux", append([]string{"-f", "/dev/null", "-S", p.Root + "/tmux"}, args...)...)).Want(0).Stdout
}

func (p pane) enter(line string) {
	p.tmux("send-keys", "-l", line)
	p.tmux("send-keys", "Enter")
}

func (p pane) see(words string) {
	p.T.Helper()
	var screen string
	defer func() {
		if !strings.Contains(screen, words) {
			p.T.Logf("the screen:\n%s", screen)
		}
	}()
	p.Eventually("the screen shows "+words, func() bool {
		screen = p.tmux("capture-pane", "-p", "-J")
		return strings.Contains(screen, words)
	})
}

// around runs a command, and then says how it ended and whether the terminal is as it was.
func (p pane) around(command string) {
	p.enter(`clear; before=$(stty -g); ` + command + `; echo "ended $? restored $([ $before = $(stty -g) ] && echo yes)"`)
}

func TestATerminalIsPassedOn(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(_ *testing.T, r *rig.Rig, become func()) {
		become()
		p := openPane(r)
		p.around("supervisor run --canary-env TOKEN -- /usr/bin/python3 -q")
		p.see(">>>")
		p.enter("import os, time; print('tty', [os.isatty(i) for i in range(3)], os.environ['TOKEN'])")
		p.see("tty [True, True, True] [REDACTED:TOKEN]")
		p.enter("print('asl' + 'eep'); time.sleep(1000)")
		p.see("asleep")
		p.tmux("send-keys", "C-c")
		p.see("KeyboardInterrupt")
		p.tmux("send-keys", "C-z")
		p.tmux("resize-window", "-x", "100", "-y", "30")
		p.enter("print(*next(s for s in iter(os.get_terminal_size, 0) if s.lines != 40), 'now')")
		p.see("100 30 now")
		p.tmux("send-keys", "C-d")
		p.see("1 canary leak redacted")
		p.see("ended 0 restored yes")
	})
}

func TestAnEditorWorksAndSurvivesSuspension(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("notes.txt", "first line\n")
	p := openPane(r)
	p.around("supervisor run -- vim.tiny -N notes.txt")
	p.see("first line")
	p.enter("osecond line")
	p.tmux("send-keys", "Escape")
	p.enter(":w")
	p.see("written")
	p.tmux("send-keys", "C-z")
	p.enter(":q")
	p.see("ended 0 restored yes")
	if got := r.Read("notes.txt"); got != "first line\nsecond line\n\n" {
		t.Errorf("the file holds %q", got)
	}
}

func TestTheTerminalIsRestoredOnEveryWayOut(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	p := openPane(r)
	r.Shell("sleep 1000", "--detach", "--name", "live").Want(0)
	for command, ending := range map[string]string{
		"supervisor run --timeout 200ms -- sleep 1000":                 "124",
		"supervisor run -- no-such-program":                            "127",
		"supervisor run -- sh -c 'stty raw; kill -KILL $$'":            "137",
		"supervisor exec live -- sh -c 'tty && stty raw && exit 3'":    "3",
		"supervisor run -- sh -c 'test -t 1 && ! test -t 2' 2>errors":  "0",
		"echo in | supervisor run -- sh -c 'test -t 1 && cat; exit 4'": "4",
	} {
		p.around(command)
		p.see("ended " + ending + " restored yes")
	}
	r.Run("stop", "live").Want(0)
}

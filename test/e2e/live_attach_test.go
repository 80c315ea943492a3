package e2e

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/internal/rig"
)

// otherPane is a second terminal of the same user, in a tmux server of its own.
func otherPane(r *rig.Rig, name string) pane {
	other := *r
	other.Root += "/" + name
	r.Host("mkdir " + other.Root)
	return openPane(&other)
}

func (p pane) detach() { p.tmux("send-keys", "C-]", "d") }

func (p pane) hasModes(want string) {
	p.T.Helper()
	p.Eventually("the terminal's modes are "+want, func() bool {
		return p.tmux("display", "-p", "alternate=#{alternate_on} cursor=#{cursor_flag} mouse=#{mouse_any_flag}") == want+"\n"
	})
}

// painter asks its terminal a question, draws once and never again, and then reports keys and sizes.
const painter = `import os, signal, sys, tty
tty.setraw(0)
def say(text): os.write(1, text.encode())
say("before the picture\r\n\x1b[6n")
while os.read(0, 1) != b"R": pass
say("\x1b[?1049h\x1b[?25l\x1b[?1000h\x1b[5;10H\x1b[31mtoken " + os.environ["TOKEN"] + "\x1b[m")
signal.signal(signal.SIGWINCH, lambda *_: say("\x1b[7Hsize %d by %d." % tuple(os.get_terminal_size())))
open("painted", "w").close()
while (key := os.read(0, 1)) != b"q": say("\x1b[9Hkey %r." % key)
say("\x1b[?1049l")
sys.exit(7)
`

func TestAttachRestoresTheScreenAndALostTerminalLeavesTheUnit(t *testing.T) {
	t.Parallel()
	rig.EachUser(t, func(t *testing.T, r *rig.Rig, become func()) {
		r.Write("painter.py", painter)
		become()
		r.Run("run", "--detach", "--tty", "--name", "art", "--canary-env", "TOKEN", "--", "/usr/bin/python3", "painter.py").Want(0)
		r.Eventually("it has painted with nobody watching", func() bool { return strings.Contains(r.Host("ls"), "painted") })

		first := openPane(r)
		first.around("supervisor attach art")
		first.see("         token [REDACTED:TOKEN]")
		first.see("size 120 by 40.")
		first.hasModes("alternate=1 cursor=0 mouse=1")
		if screen := first.tmux("capture-pane", "-p", "-e"); !strings.Contains(screen, "\x1b[31mtoken") {
			t.Errorf("the colour is lost: %q", screen)
		}
		first.tmux("resize-window", "-x", "100", "-y", "30")
		first.see("size 100 by 30.")
		first.tmux("send-keys", "x")
		first.see("key b'x'.")
		first.detach()
		first.see("ended 0 restored yes")
		first.hasModes("alternate=0 cursor=1 mouse=0")

		first.around("supervisor attach art")
		first.see("key b'x'.")
		second := otherPane(r, "second")
		second.tmux("new-window", "supervisor attach art")
		second.see("key b'x'.")
		first.see("attached in another terminal")
		first.see("ended 0 restored yes")
		second.tmux("kill-window")

		first.around("supervisor attach art")
		first.see("token [REDACTED:TOKEN]")
		first.tmux("send-keys", "q")
		first.see("before the picture")
		first.see("art exited with 7: 1 canary leak redacted")
		first.see("ended 7 restored yes")
		first.hasModes("alternate=0 cursor=1 mouse=0")
		r.Run("attach", "art").Want(125, "is not running")
	})
}

func TestAForegroundRunCanBeLeft(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Unprivileged()
	p := openPane(r)
	run := func(name string) string { return "supervisor run --name " + name + " --env PS1=unit'> ' -- sh" }
	p.around(run("left"))
	p.see("unit>")
	p.enter("word=kept; echo $word here")
	p.see("kept here")
	p.detach()
	p.see("detached; to return: supervisor attach 2")
	p.see("ended 148 restored yes")

	p.tmux("new-window", run("lost"))
	p.see("unit>")
	p.enter("word=outlived; echo $word here")
	p.see("outlived here")
	p.tmux("kill-window")

	for name, word := range map[string]string{"left": "kept", "lost": "outlived"} {
		p.around("supervisor attach " + name)
		p.see(word + " here")
		p.enter("echo $word again; exit 3")
		p.see(word + " again")
		p.see("ended 3 restored yes")
	}

	p.around("supervisor run --mount absent -- true")
	p.see("ended 125 restored yes")
	p.see("/absent")
	r.Shell("test -t 0 && test -t 2 && stty size", "--tty").Want(0).Prints("24 80\r\n")

	r.Shell("sleep 1000", "--detach", "--name", "plain").Want(0)
	p.around("supervisor attach plain")
	p.see("was not started with --tty")
	r.Run("attach", "plain").Want(125, "must be a terminal")
	r.Run("stop", "plain").Want(0)
}

func TestAViewerLosesNothingUnlessItStallsAndThenHoldsUpNobody(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	p := openPane(r)
	p.tmux("set", "-g", "history-limit", "5000")
	p.tmux("new-window", `exec supervisor run --name loud -- sh -c 'seq 3000; until [ -e go ]; do sleep 0.05; done; seq -f %0100g 20000; echo the last line; touch done; read go; echo bye; read go'`)
	p.see("3000")
	if all := strings.Fields(p.tmux("capture-pane", "-p", "-S", "-")); len(all) != 3000 {
		t.Errorf("the terminal got %d of 3000 lines", len(all))
	}
	// The server stops reading its terminal, as a connection that hangs does.
	server, err := strconv.Atoi(strings.TrimSpace(p.tmux("display", "-p", "#{pid}")))
	rig.Must(t, err)
	rig.Must(t, syscall.Kill(server, syscall.SIGSTOP))
	t.Cleanup(func() { _ = syscall.Kill(server, syscall.SIGCONT) })
	r.Write("go", "")
	r.Eventually("the unit has printed it all", func() bool { return strings.Contains(r.Host("ls"), "done") })
	rig.Must(t, syscall.Kill(server, syscall.SIGCONT))
	p.see("20000\nthe last line")
	p.enter("")
	p.see("bye")
	r.Run("stop", "loud").Want(0)
}

func TestARealAgentsScreenComesBackAsItWas(t *testing.T) {
	t.Parallel()
	r := agentRig(t, realCodex(), newScriptedModel(t))
	r.Env = append(r.Env, "OPENAI_API_KEY="+agentKey, "TERM=xterm-256color")
	r.Unprivileged()
	r.Run("run", "codex", "--detach", "--tty").Want(0)
	r.Eventually("it has drawn with nobody watching", func() bool { return strings.Contains(r.Run("logs", "codex").Stdout, "Trust") })
	first, second := openPane(r), otherPane(r, "second")
	first.around("supervisor attach codex")
	first.see("Trust this folder?")
	first.pressUntil("Enter", "Ask Codex")
	first.pressUntil("z", "› z")
	first.pressUntil("Enter", modelsLastWord)
	first.see("Worked for")
	first.tmux("send-keys", "-l", "half a thought")
	first.see("› half a thought")

	// The agent may still be drawing, so each try takes its own picture before it changes terminals.
	picture := func(p pane) string {
		return strings.Join(strings.Fields(p.tmux("capture-pane", "-p")+p.tmux("display", "-p", "#{cursor_x},#{cursor_y}")), " ")
	}
	r.Eventually("the other terminal shows the same", func() bool {
		before := picture(first)
		first.detach()
		first.see("ended 0 restored yes")
		second.around("supervisor attach codex")
		second.see("› half a thought")
		after := picture(second)
		t.Logf("before: %s\nafter: %s", before, after)
		first, second = second, first
		return before == after
	})
	r.Run("stop", "codex").Want(0)
}

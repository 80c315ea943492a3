package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

func TestStreamsStayApartAndWhole(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	input := bytes.Repeat([]byte("\x00\xff\x1b\r\nbinary"), 400_000)
	cmd := r.Command("run", "--quiet", "--", "sh", "-c", "cat; echo err > /dev/stderr; exit 3")
	cmd.Stdin = bytes.NewReader(input)
	if result := r.Finish(cmd); result.Status != 3 || result.Stdout != string(input) || result.Stderr != "err\n" {
		t.Errorf("status %d, %d bytes of %d, stderr %q", result.Status, len(result.Stdout), len(input), result.Stderr)
	}
}

func TestTheLastByteAlwaysArrives(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	var runs sync.WaitGroup
	for worker := range 4 {
		runs.Go(func() {
			for i := range 50 {
				want := fmt.Sprint(worker, "-", i)
				if result := r.Run("run", "--", "printf", want); result.Status != 0 || result.Stdout != want {
					t.Errorf("run %s: status %d, stdout %q, stderr %q", want, result.Status, result.Stdout, result.Stderr)
				}
			}
		})
	}
	runs.Wait()
	r.WantClean()
}

func TestEndsOfPipesEndTheUnit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Host(`supervisor run -- cat </dev/null; supervisor run -- cat <&-; : | supervisor run -- cat`)
	r.Finish(r.Program("sh", "-c", `supervisor run -- yes | head -1`)).Want(0, "exited with 141").Prints("y\n")
	r.Shell(`sleep 1000 & echo left`).Want(0).Prints("left\n")
	// The caller's input stays open and silent.
	r.Background(r.Command("run", "--", "true")).Finish().Want(0)
}

func TestPipelinesAndTimersAreUndisturbed(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("timer.c", `#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>
static void tick(int signal) {}
int main(void) {
	int failures = 0;
	sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, 0);
	setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
	for (int i = 0; i < 30000; i++)
		failures += mkdir("/tmp/d", 0700) || rmdir("/tmp/d");
	printf("%d\n", failures);
}
`)
	// A signal can interrupt a call before the supervisor has it, but no call is ever made twice.
	for _, guard := range []string{"broker", "mounts"} {
		r.Shell(`for i in $(seq 100); do echo $i | cat | cat; done | wc -l; gcc -o timer timer.c; ./timer`, "--guard", guard).Want(0).Prints("100\n0\n")
	}
}

func TestSignalsReachTheCommand(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	unit := r.Background(r.Command("run", "--", "sh", "-c", `trap 'echo caught' INT; echo ready; while :; do sleep 0.05; done`))
	unit.Await("ready")
	rig.Must(t, unit.Process.Signal(syscall.SIGTSTP))
	rig.Must(t, unit.Process.Signal(syscall.SIGINT))
	unit.Await("caught")
	rig.Must(t, unit.Process.Signal(syscall.SIGTERM))
	unit.Finish().Want(128 + int(syscall.SIGTERM))
}

type outputFrame struct {
	V                 int
	Type, Unit, Agent string
	Epoch             int
	Stream            string
	Data              []byte `json:"data_b64"`
	Event             audit.Event
	Reason, Error     string
	UnitExit          int `json:"unit_exit"`
	Checks            []audit.Check
}

func parseFrames(t *testing.T, output string) (frames []outputFrame) {
	t.Helper()
	for line := range strings.Lines(output) {
		var f outputFrame
		rig.Must(t, json.Unmarshal([]byte(line), &f))
		frames = append(frames, f)
	}
	return frames
}

func TestJSONFrames(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write("AGENTS.md", "rules\n")
	frames := parseFrames(t, r.Shell(`echo $TOKEN; echo x > AGENTS.md; exit 4`, "--output", "json", "--canary-env", "TOKEN").Want(4).Stdout)
	seen := map[string]string{}
	for _, f := range frames {
		if f.V != 1 || f.Unit != r.Units()[0] || f.Agent == "" || f.Epoch != 1 {
			t.Errorf("frame %+v", f)
		}
		seen[f.Type+" "+f.Stream+string(f.Event.Kind)] += string(f.Data) + f.Event.Path
	}
	if seen["output stdout"] != "[REDACTED:TOKEN]\n" || !strings.Contains(seen["output stderr"], "Read-only") || seen["event write.blocked"] != r.Workspace+"/AGENTS.md" {
		t.Errorf("frames hold %q", seen)
	}
	if last := frames[len(frames)-1]; last.Type != "exit" || last.Reason != "exited" || last.UnitExit != 4 || len(last.Checks) == 0 {
		t.Errorf("last frame %+v", last)
	}
	frames = parseFrames(t, r.Run("run", "--output", "json", "nothing-so-named").Want(125).Stdout)
	if len(frames) != 1 || frames[0].Reason != "refused" || !strings.Contains(frames[0].Error, "nothing-so-named") {
		t.Errorf("a refusal gives %+v", frames)
	}
}

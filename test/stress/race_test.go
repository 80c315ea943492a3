package stress

import (
	"bufio"
	"flag"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/rig"
)

var races = flag.Int("races", 300, "how often a unit must lose each race")

// racing is a unit that runs testdata/racer.c.
type racing struct {
	r      *rig.Rig
	cmd    *exec.Cmd
	stderr strings.Builder
	// rounds has a value whenever the racer has ended a round, and is closed when the unit ends.
	rounds chan struct{}
	won    []string
}

func raceRig(t *testing.T, rootless bool) *rig.Rig {
	r := rig.New(t)
	r.Host(`git init -q; gcc -O2 -pthread -o racer '` + rig.Checkout + `/test/stress/testdata/racer.c'`)
	if rootless {
		r.Unprivileged()
	}
	return r
}

func startRacer(r *rig.Rig, guard string, kinds []string) *racing {
	r.Host(`rm -rf p node_modules .envrc away alias goals; mkdir -p node_modules/p; echo host >goals; echo secret >key; echo >.git/config`)
	u := &racing{r: r, rounds: make(chan struct{})}
	u.cmd = r.Command(slices.Concat([]string{"run", "-q", "--guard", guard, "--protect", "goals", "--hide", "key", "--", "./racer"}, kinds)...)
	u.cmd.Stderr = &u.stderr
	out, err := u.cmd.StdoutPipe()
	rig.Must(r.T, err)
	rig.Must(r.T, u.cmd.Start())
	go func() {
		defer close(u.rounds)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			if lines.Text() != "." {
				u.won = append(u.won, lines.Text())
				continue
			}
			select {
			case u.rounds <- struct{}{}:
			default:
			}
		}
	}()
	return u
}

// race calls host n times, each time after the unit has tried everything once more. It returns what the unit won.
func (u *racing) race(n int, host func()) (won []string, raced int) {
	for range u.rounds {
		if raced == n {
			break
		}
		host()
		raced++
	}
	_ = u.cmd.Process.Signal(syscall.SIGTERM) // Under mounts alone, the supervisor may have stopped it.
	for range u.rounds {
	}
	_ = u.cmd.Wait()
	return u.won, raced
}

// save replaces a file as editors and git do.
func save(r *rig.Rig, name, draft, content string) {
	draft = r.Workspace + "/" + draft
	rig.Must(r.T, os.WriteFile(draft, []byte(content), 0o644))
	if r.User != nil {
		rig.Must(r.T, os.Chown(draft, rig.Stranger, rig.Stranger))
	}
	rig.Must(r.T, os.Rename(draft, r.Workspace+"/"+name))
}

// runRaces shows that the unit loses every race under the broker, and wins each kind under mounts alone.
func runRaces(t *testing.T, kinds []string, host, check func(*rig.Rig)) {
	for name, rootless := range map[string]bool{"root": false, "rootless": true} {
		t.Run(name, func(t *testing.T) {
			r := raceRig(t, rootless)
			u := startRacer(r, "broker", kinds)
			if won, raced := u.race(*races, func() { host(r) }); len(won) > 0 || raced < *races || u.cmd.ProcessState.ExitCode() != 143 {
				t.Fatalf("in %d races the unit won %q, and ended with %v\n%s", raced, won, u.cmd.ProcessState, &u.stderr)
			}
			check(r)
			left := slices.Clone(kinds)
			for tries := 0; len(left) > 0; tries++ {
				if tries == 100 {
					t.Fatalf("%q never wins under mounts alone, so it tests nothing", left)
				}
				won, _ := startRacer(r, "mounts", left).race(100, func() { host(r) })
				left = slices.DeleteFunc(left, func(kind string) bool { return slices.Contains(won, kind) })
			}
		})
	}
}

func TestTheHostSavesWhileTheUnitTriesEveryChange(t *testing.T) {
	const config = "[a]\n\tb = c\n"
	runRaces(t, strings.Fields("append truncate replace configure remove move link chmod times reopen read"), func(r *rig.Rig) {
		save(r, "goals", "goals.new", "host\n")
		save(r, "key", "key.new", "secret\n")
		save(r, ".git/config", ".git/config.lock", config)
	}, func(r *rig.Rig) {
		if got := r.Host("cat goals .git/config; stat -c '%a %h' goals"); got != "host\n"+config+"644 1\n" {
			r.T.Errorf("the host's saves do not stand: %q", got)
		}
		for _, event := range r.Events(audit.MountRearmed) {
			if event.Actor != audit.ByHost {
				r.T.Errorf("a save is charged to %q", event.Actor)
			}
		}
	})
}

func TestAThreadSwapsPathsAndLinksUnderTheBroker(t *testing.T) {
	runRaces(t, []string{"swapped-path", "swapped-link", "swapped-directory"}, func(*rig.Rig) {}, func(r *rig.Rig) {
		r.Host("! test -e .envrc && ! test -e p/AGENTS.md")
	})
}

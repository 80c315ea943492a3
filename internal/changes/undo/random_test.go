package undo

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/fileop"
)

var seeds = flag.Int("seeds", 60, "how many seeds the random tests try")

// shuffle makes random changes. Many fail, and change nothing.
func (s *scene) shuffle(random *rand.Rand, keep fileop.Keeper, verbs []string, count int) {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for range count {
		found := s.tree()
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(found)), func(name string) bool { return strings.Contains(name, "host") })
		dirs := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return found[name][0] != 'd' })
		old, fresh := pick(append(names[1:], "a")...), pick(dirs...)+"/"+pick("a", "b", "c\xff")
		some, text := pick(old, fresh), strings.Repeat(pick("x", "y", "z"), random.IntN(4))
		verb := pick(verbs...)
		switch verb {
		case "write", "append", "hold", "open":
			verb += " " + some + " " + text
		case "forge":
			verb += " " + old + " " + pick("p", "q")
		case "more", "close":
			verb += " " + pick(append(slices.Sorted(maps.Keys(s.held)), "a")...) + " m"
		case "mkdir", "mkfifo", "symlink":
			verb += " " + fresh + " " + pick("a", "..", "/")
		case "mv", "ln":
			verb += " " + old + " " + pick(fresh, fresh, pick(names...))
		case "swap":
			verb += " " + old + " " + pick(names...)
		case "chmod":
			verb += " " + old + " " + pick("755", "700", "555", "1777", "500")
		default:
			verb += " " + old
		}
		if s.try(keep, verb) != nil && !strings.HasPrefix(verb, "rm") {
			s.done = s.done[:len(s.done)-1]
		}
	}
}

var (
	making   = strings.Fields("write write write mkdir mkdir symlink mkfifo chmod ln")
	changing = strings.Fields("write write append open forge mkdir mkdir symlink mkfifo mv mv mv swap rm rm chmod touch hold more more close ln")
)

// The unit's steps and undos take turns at random. Every undo must give exactly the tree that
// its step had left, with the files that the host has made beside the unit's.
func TestRandomChangesGoBackToAnyStep(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			stateParent := ""
			if seed%4 == 3 {
				stateParent = "/dev/shm"
			}
			s := newScene(t, stateParent, Options{})
			// A store on another file system has only copies, which need not come back as one file.
			s.unlinked = stateParent != ""
			s.shuffle(random, fileop.KeepNothing, making, 14)
			s.done = append(s.done, "START")
			trees, hosts := []tree{s.tree()}, tree{}
			undo := func() {
				to := random.IntN(len(trees))
				s.undo(Request{To: to})
				want := maps.Clone(trees[to])
				maps.Copy(want, hosts)
				s.want(fmt.Sprint("at step ", to), want)
			}
			for i := range 1 + random.IntN(5) {
				s.shuffle(random, s.r.Keep, changing, 1+random.IntN(10))
				last := random.IntN(5) == 0
				if !last {
					s.step()
					s.done = append(s.done, "step")
				} else {
					s.crash()
					s.done = append(s.done, "CRASH")
				}
				if len(s.steps()) == len(trees) {
					trees = append(trees, s.tree())
				}
				if name := fmt.Sprint("host", i); random.IntN(3) == 0 {
					s.host("write " + name + " h")
					hosts[name] = s.tree()[name]
				}
				if last {
					break
				} else if random.IntN(4) == 0 {
					s.release()
					undo()
				}
			}
			s.end()
			for range 5 {
				undo()
			}
		})
	}
}

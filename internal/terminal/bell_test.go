package terminal

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestARingWaitsForTheEndOfASequenceOrCharacter(t *testing.T) {
	for _, whole := range []string{
		"é", "✳", "😀", "\x1b7", "\x1b(B", "\x1b[38;5;1m", "\x1b[1 q", "\x1b[1\n;2H", "\u009b31m", "\x1b[1\x18",
		"\x1b]0;✳ title\a", "\x1b]8;;http://a\x1b\\", "\x1b]0;a\u009c", "\x1b]52;c;" + strings.Repeat("A", 600) + "\a",
		"\x1bPtmux;\x1b\x1b]0;a\a\x1b\x1b\\\x1b\\", "\x1b_Gi=1\a;A\x1b\\",
	} {
		for cut := 1; cut < len(whole); cut++ {
			for _, step := range []int{1, len(whole) + 1} {
				b := NewBell()
				got := string(b.Pass([]byte("a"+whole[:cut]))) + string(b.Ring())
				for rest := whole[cut:] + "z"; rest != ""; rest = rest[min(step, len(rest)):] {
					got += string(b.Pass([]byte(rest[:min(step, len(rest))])))
				}
				if want := "a" + whole + "\az"; got != want {
					t.Fatalf("a ring after %q gave %q, want %q", whole[:cut], got, want)
				}
			}
		}
	}
}

func TestAFloodOfRingsIsFewAndALaterOneIsHeard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, rung := NewBell(), 0
		for range 1000 {
			rung += len(b.Ring())
		}
		time.Sleep(time.Minute)
		if later := string(b.Ring()); rung != 3 || later != "\a" {
			t.Errorf("%d rings, and then %q", rung, later)
		}
	})
}

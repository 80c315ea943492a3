package screen

import (
	"fmt"
	"io"
	"strings"
	"testing"
)

func shown(t *testing.T, output string, step int) *Screen {
	s := New(20, 5, io.Discard)
	t.Cleanup(s.Close)
	for ; output != ""; output = output[min(step, len(output)):] {
		s.Write([]byte(output[:min(step, len(output))]))
	}
	return s
}

func state(s *Screen) string {
	return fmt.Sprintf("%q at %q with %q, alternate: %v", s.rows(), s.cursor(), s.modes.set(), s.emulator.IsAltScreen())
}

func TestAPaintedScreenGoesOnLikeTheFirst(t *testing.T) {
	for name, c := range map[string]struct{ before, after string }{
		"scrolled":        {strings.Repeat("line\r\n", 30) + "$ ", "ls"},
		"colours":         {"\x1b[1;31mred \x1b[48;2;1;2;3mon", " more"},
		"full rows":       {strings.Repeat("x", 95), "y"},
		"wide":            {"日本語", "!"},
		"alternate":       {"shell\r\n$ \x1b[>1u\x1b[?1049h\x1b[3;3Heditor\x1b[>5u", "\x1b[?1049l"},
		"region":          {"top\x1b[2;4r\x1b[4Hlast", "\n\n\nnext"},
		"modes":           {"\x1b[?25l\x1b[?2004h\x1b[?1000;1006h\x1b=\x1b[?1h\x1b[5 q\x1b[>4;2m", ""},
		"cut in sequence": {"a\x1b[3", "2mgreen"},
		"cut in rune":     {"a\xe6\x97", "\xa5"},
	} {
		for _, step := range []int{1, 1 << 20} {
			first := shown(t, c.before, step)
			second := shown(t, "what the terminal had\r\n"+first.Paint(), step)
			for _, more := range []string{"", c.after} {
				first.Write([]byte(more))
				second.Write([]byte(more))
				if state(first) != state(second) {
					t.Errorf("%s, in steps of %d:\n%s\n%s", name, step, state(first), state(second))
				}
			}
			first.Write([]byte(first.Undo()))
			if left := first.Undo(); left != "" {
				t.Errorf("%s: %q is still to be undone", name, left)
			}
		}
	}
}

func TestEveryModeIsCarried(t *testing.T) {
	set := []string{"\x1b[?25l", "\x1b[?2004h", "\x1b[?1006h", "\x1b=", "\x1b[5 q", "\x1b[>4;2m", "\x1b[>7u", "\x1b[2;4r"}
	picture := shown(t, strings.Join(set, ""), 1).Paint()
	for _, sequence := range set {
		if !strings.Contains(picture, sequence) {
			t.Errorf("%q lacks %q", picture, sequence)
		}
	}
}

func TestHistoryIsKeptAndBounded(t *testing.T) {
	var output strings.Builder
	for i := range 2 * maxHistory {
		fmt.Fprintf(&output, "<%d>\r\n", i)
	}
	picture := shown(t, output.String(), 4096).Paint()
	_, latest, _ := strings.Cut(output.String(), fmt.Sprintf("<%d>", maxHistory))
	if !strings.Contains(picture, latest) || strings.Contains(picture, "<100>") {
		t.Errorf("the picture has %d lines", strings.Count(picture, "\n"))
	}
}

func TestShrinkingKeepsThePrompt(t *testing.T) {
	s := shown(t, "1\r\n2\r\n3\r\n4\r\n$ ", 1)
	s.Resize(20, 2)
	s.Write([]byte("ls"))
	if s.rows() != "4\r\n$ ls" || strings.Join(s.history, "") != "123" {
		t.Errorf("%s after %q", state(s), s.history)
	}
}

func TestQueriesAreAnswered(t *testing.T) {
	var answers strings.Builder
	s := New(20, 5, &answers)
	s.Write([]byte("ab\x1b[6n"))
	s.Close()
	if answers.String() != "\x1b[1;3R" {
		t.Errorf("the answer is %q", answers.String())
	}
}

// A count that was obeyed one step at a time would keep this test from ending.
func TestHugeCountsAreHarmless(t *testing.T) {
	s := shown(t, "", 1)
	for final := '@'; final <= '~'; final++ {
		for _, prefix := range []string{"", "?", ">"} {
			s.Write([]byte(strings.Repeat(fmt.Sprintf("x\x1b[%s2000000000;2000000000%c\x1b[%[1]s2000000000%[2]c", prefix, final), 20)))
			s.Paint()
		}
	}
}

func FuzzAnyOutput(f *testing.F) {
	f.Add([]byte("\x1b[?69h\x1b[5;99s\x1b[3;99r\x1b[?6h\x1b[9L日\x1b[?1049h\x1bc"), uint8(3), uint8(2))
	f.Fuzz(func(t *testing.T, output []byte, columns, rows uint8) {
		s := shown(t, string(output), 7)
		s.Resize(int(columns)+1, int(rows)+1)
		s.Write(output)
		s.Write([]byte(s.Paint() + s.Undo()))
	})
}

func BenchmarkScrolling(b *testing.B) {
	s := New(120, 40, io.Discard)
	defer s.Close()
	output := []byte(strings.Repeat(strings.Repeat("x", 70)+"\r\n", 56))
	b.SetBytes(int64(len(output)))
	for b.Loop() {
		s.Write(output)
	}
}

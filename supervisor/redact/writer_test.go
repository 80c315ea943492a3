package redact

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// screen is a Writer in a bubble of simulated time, and what it has shown.
type screen struct {
	t       *testing.T
	writer  *Writer
	shown   strings.Builder
	matches int
}

func newScreen(t *testing.T, set *Set, terminal bool) *screen {
	s := &screen{t: t}
	s.writer = set.Writer(&s.shown, Options{Terminal: terminal, OnMatch: func(Match) { s.matches++ }})
	t.Cleanup(func() { s.writer.Close() })
	return s
}

func (s *screen) print(text string, wait time.Duration) *screen {
	if _, err := io.WriteString(s.writer, text); err != nil {
		s.t.Fatal(err)
	}
	time.Sleep(wait)
	synctest.Wait()
	return s
}

func (s *screen) shows(want string) {
	s.t.Helper()
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	if got := s.shown.String(); got != want {
		s.t.Fatalf("shows %q, want %q", got, want)
	}
}

func TestPausesOnAPipeReleaseNothing(t *testing.T) {
	set := compile(t, Secret{Name: "T", Value: token})
	synctest.Test(t, func(t *testing.T) {
		for cut := range fragment { // a longer start is a match itself
			s := newScreen(t, set, false)
			s.print("> "+token[:cut], time.Hour).shows("> ")
			s.print(token[cut:], 0).shows("> [REDACTED:T]")
		}
	})
}

func TestOnlyAPossibleStartIsHeld(t *testing.T) {
	set := compile(t, Secret{"T", token, true})
	synctest.Test(t, func(t *testing.T) {
		for _, text := range []string{"Continue? ", ".....", " . . . . . . . . . .", "\x1b[1m$ ", "ghp\n", "50%\n", "a \\\n", " 67\n", "1234567 g\n"} {
			newScreen(t, set, false).print(text, 0).shows(text)
		}
	})
}

func TestLeakIsReportedWithoutMoreOutput(t *testing.T) {
	set := compile(t, Secret{"T", token, true})
	synctest.Test(t, func(t *testing.T) {
		for _, form := range forms {
			if s := newScreen(t, set, false).print(form.encode(token), 0); s.matches != 1 {
				t.Errorf("%s: %d matches", form.name, s.matches)
			}
		}
	})
}

func TestTerminalReleasesAShortStart(t *testing.T) {
	set := compile(t, Secret{Name: "T", Value: token})
	synctest.Test(t, func(t *testing.T) {
		for cut := 1; cut < fragment; cut++ {
			s, early := newScreen(t, set, true), ""
			if cut < 8 {
				early = token[:cut]
			}
			s.print(token[:cut], 29*time.Millisecond).shows("")
			s.print("", time.Millisecond).shows(early)
			s.print("", time.Hour).shows(early)
			s.print(token[cut:], 0).shows(early + "[REDACTED:T]")
		}
	})
}

func TestManyPausesRevealNoMoreThanOne(t *testing.T) {
	set := compile(t, Secret{Name: "T", Value: token})
	synctest.Test(t, func(t *testing.T) {
		s := newScreen(t, set, true)
		for _, c := range token {
			s.print(string(c), time.Second)
		}
		s.shows(token[:7] + "[REDACTED:T]")
	})
}

func TestCursorMovementsDoNotDelayAnEcho(t *testing.T) {
	set := compile(t, Secret{Name: "T", Value: token})
	synctest.Test(t, func(t *testing.T) {
		const redraw = "\x1b[?25l\x1b[12;40H\x1b[?25h"
		newScreen(t, set, true).print("g"+redraw, 20*time.Millisecond).print(redraw, 10*time.Millisecond).shows("g" + redraw + redraw)
	})
}

// TestPausesLoseNothing holds for text without a secret, wherever the pauses fall.
func TestPausesLoseNothing(t *testing.T) {
	set := compile(t, Secret{Name: "T", Value: token})
	synctest.Test(t, func(t *testing.T) {
		d, s, all := newDice(1), newScreen(t, set, true), ""
		for range 2000 {
			piece := d.clutter() + token[:d.IntN(12)]
			all += piece
			s.print(piece, time.Duration(d.IntN(60))*time.Millisecond)
		}
		s.print("!\n", time.Second).shows(all + "!\n")
	})
}

func TestMemoryIsBounded(t *testing.T) {
	t.Parallel()
	set := compile(t, Secret{"T", token, true})
	for _, c := range []struct{ start, endless string }{
		{"", "one long line "}, {token[:10], " "}, {token[:10], "\x1b[0m"}, {"\x1b[", "1"}, {"", token}, {"0000000", " 67"}, {"", "0"},
	} {
		w, chunk := set.Writer(io.Discard, Options{}), bytes.Repeat([]byte(c.endless), 8192/len(c.endless))
		io.WriteString(w, c.start) //nolint:errcheck // Discard cannot fail
		for range 128 {
			w.Write(chunk) //nolint:errcheck // likewise
		}
		st := w.stream
		if held := st.end() - st.settled; held > set.reach+lag || cap(st.window) > 256<<10 || cap(st.raw.spans.spans) > 2048 {
			t.Errorf("%q: holds %d bytes in a window of %d, and %d spans", c.endless, held, cap(st.window), cap(st.raw.spans.spans))
		}
	}
}

func TestSecretStretchedPastTheReach(t *testing.T) {
	t.Parallel()
	got, matches := agree(t, []Secret{{Name: "T", Value: token}}, []byte(token[:10]+strings.Repeat(" ", 50<<10)+token[10:]))
	if strings.Join(strings.Fields(got), " ") != token[:10]+" [REDACTED:T]" || len(matches) != 1 {
		t.Fatalf("got %q, %v", strings.Fields(got), matches)
	}
}

func TestWritesDoNotAllocate(t *testing.T) {
	secrets := randomSecrets(100)
	text := append(newDice(1).stream(secrets, 100), buildLog(t)...)
	w := compile(t, secrets...).Writer(io.Discard, Options{Terminal: true, OnMatch: func(Match) {}})
	defer w.Close()
	if n := testing.AllocsPerRun(20, func() { w.Write(text) }); n != 0 { //nolint:errcheck // Discard cannot fail
		t.Fatalf("%v allocations in a write", n)
	}
}

func TestWriteErrorsStick(t *testing.T) {
	t.Parallel()
	for _, set := range []*Set{compile(t), compile(t, Secret{Name: "T", Value: token})} {
		reader, broken := io.Pipe()
		reader.Close()
		w := set.Writer(broken, Options{})
		_, first := io.WriteString(w, "text\n")
		_, second := io.WriteString(w, "g")
		for _, err := range []error{first, second, w.Close()} {
			if !errors.Is(err, io.ErrClosedPipe) {
				t.Errorf("got %v", err)
			}
		}
		if _, err := io.WriteString(w, "text"); !errors.Is(err, fs.ErrClosed) || w.Close() != nil {
			t.Errorf("after Close: %v", err)
		}
	}
}

func TestSetIsSharedSafely(t *testing.T) {
	t.Parallel()
	set := compile(t, Secret{Name: "T", Value: token})
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() {
			for range 200 {
				if got := set.String("a " + token); got != "a [REDACTED:T]" {
					t.Errorf("got %q", got)
				}
			}
		})
	}
	group.Wait()
}

func TestShortSecretsGetAWarning(t *testing.T) {
	t.Parallel()
	set := compile(t, Secret{Name: "PIN", Value: "4 7 1 1"}, Secret{Name: "EMPTY"}, Secret{Name: "OK", Value: "s3cr3t"})
	warnings := strings.Join(set.Warnings(), "\n")
	if len(set.Warnings()) != 2 || !strings.Contains(warnings, "PIN") || !strings.Contains(warnings, "EMPTY") || strings.Contains(warnings, "4 7") {
		t.Errorf("warnings: %s", warnings)
	}
	if got := set.String("4 7 1 1 s3cr3t"); got != "4 7 1 1 [REDACTED:OK]" {
		t.Errorf("got %q", got)
	}
}

func TestOversizedSecretsAreRefused(t *testing.T) {
	t.Parallel()
	big := strings.Repeat(token, 2000)
	many := make([]Secret, 40)
	for i := range many {
		many[i] = Secret{Name: "BIG", Value: big[:maxSecret]}
	}
	for _, secrets := range [][]Secret{{{"BIG", big, false}}, {{"BIG", big[:maxCanary+1], true}}, many} {
		if _, err := New(secrets...); err == nil || !strings.Contains(err.Error(), "BIG") || strings.Contains(err.Error(), token) {
			t.Errorf("got %v", err)
		}
	}
}

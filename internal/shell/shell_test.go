package shell

import (
	"strings"
	"testing"
)

var lines = map[string]string{
	``: ``,
	`MODE=1 "$HOME/a b/guard.sh" --deny ~/.ssh`: `$HOME/a b/guard.sh|--deny|~/.ssh`,
	`exec env A=1 a\ b 'c "d"' "${E:-f g}"/h`:   `a b|c "d"|${E:-f g}/h`,
	`(cd a && b) | c >log # d`:                  `cd|a|b|c|log`,
	`a=1; b`:                                    `b`,
	`a=$(cat); b`:                               `|cat|b`,
	`if a; then b; fi`:                          `|a|b`,
	`[[ -f ~/a ]] && b`:                         `|~/a|b`,
	`a "$(b ~/c)"`:                              `a|$(b ~/c)|b|~/c`,
	`"a" (b`:                                    `a|(b`,
}

func TestDeepNestingIsSurvived(*testing.T) {
	for _, depth := range []int{maxParsed / 3, 4 << 20} {
		Words(strings.Repeat("$( ", depth))
	}
}

func FuzzWords(f *testing.F) {
	for line := range lines {
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		got := Words(line)
		if want, known := lines[line]; len(got) == 0 || known && strings.Join(got, "|") != want {
			t.Errorf("%s: got %q, want %s", line, got, want)
		}
	})
}

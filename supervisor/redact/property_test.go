package redact

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

const alphanumeric = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"

// dice makes test data from a seed.
type dice struct{ *rand.Rand }

func newDice(seed int) dice { return dice{rand.New(rand.NewPCG(uint64(seed), 1))} }

func (d dice) text(alphabet string, n int) string {
	runes := []rune(alphabet)
	var b strings.Builder
	for range n {
		b.WriteRune(runes[d.IntN(len(runes))])
	}
	return b.String()
}

func (d dice) pick(choices ...string) string { return choices[d.IntN(len(choices))] }

// secrets favours small alphabets, so that values overlap and look like escapes.
func (d dice) secrets() []Secret {
	alphabet := d.pick(alphanumeric, alphanumeric, "ab", `%41\nu0"`, "0123456789abcdef", "aé😀/+ \n\\%2", "[31m;a")
	secrets, shortest := make([]Secret, 1+d.IntN(3)), 4+d.IntN(30)
	for i := range secrets {
		secrets[i] = Secret{fmt.Sprint("s", i), d.text(alphabet, shortest+d.IntN(12)), d.IntN(3) == 0}
		if i > 0 && d.IntN(4) == 0 {
			secrets[i].Value = d.pick("", "x") + secrets[0].Value + d.pick("", secrets[i].Value)
		}
	}
	return secrets
}

func (d dice) clutter() string {
	return d.pick("\n", "\n", "\r\n", " ", "\x00", "\x1b[1;31m", "\x1b(B", "\x1b[", "%", "%4", `\`, `\n`, `\u00`, `\ud83d`,
		`\u001b[0m`, "\n 61", "\n0000000 ", "\xff", "│", "\xe2\x94", "’", "\\\n ", d.text(alphanumeric, d.IntN(60)))
}

// stream mixes clutter with whole, cut and broken forms of the secrets.
func (d dice) stream(secrets []Secret, pieces int) []byte {
	var text []byte
	for range pieces {
		piece := forms[d.IntN(len(forms))].encode(d.text("xy", d.IntN(5)) + secrets[d.IntN(len(secrets))].Value + d.pick("", "\n", "z"))
		if d.IntN(3) == 0 {
			piece = piece[d.IntN(len(piece)):]
			piece = piece[:d.IntN(len(piece)+1)]
		}
		for range d.IntN(3) {
			at := d.IntN(len(piece) + 1)
			piece = piece[:at] + d.clutter() + piece[at:]
		}
		text = append(append(text, piece...), d.clutter()...)
	}
	return text
}

func compile(t testing.TB, secrets ...Secret) *Set {
	t.Helper()
	set, err := New(secrets...)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

// pipe writes text in pieces of the sizes that size gives.
func pipe(t testing.TB, set *Set, text []byte, size func() int) (string, []Match) {
	t.Helper()
	var out strings.Builder
	var matches []Match
	w := set.Writer(&out, Options{OnMatch: func(m Match) { matches = append(matches, m) }})
	for len(text) > 0 {
		want := min(size(), len(text))
		if n, err := w.Write(text[:want]); n != want || err != nil {
			t.Fatalf("wrote %d of %d bytes: %v", n, want, err)
		}
		text = text[want:]
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String(), matches
}

// agree redacts text whole, byte by byte, in random pieces and as a string, and
// requires the reference's result of each.
func agree(t testing.TB, secrets []Secret, text []byte) (string, []Match) {
	t.Helper()
	set, d := compile(t, secrets...), newDice(len(text))
	want, wantMatches := reference(set, secrets, text)
	for how, size := range map[string]func() int{
		"whole":        func() int { return len(text) },
		"byte by byte": func() int { return 1 },
		"in pieces":    func() int { return d.IntN(1 << d.IntN(9)) },
	} {
		if got, matches := pipe(t, set, text, size); got != want || !slices.Equal(matches, wantMatches) {
			t.Fatalf("%s, with %#v:\ntext %.3000q\n got %.3000q %v\nwant %.3000q %v", how, secrets, text, got, matches, want, wantMatches)
		}
	}
	set.String(string(text[:len(text)/2])) // must leave nothing behind
	if got := set.String(string(text)); got != want {
		t.Fatalf("as a string, with %#v:\ntext %.3000q\n got %.3000q\nwant %.3000q", secrets, text, got, want)
	}
	return want, wantMatches
}

func TestAgreesWithReference(t *testing.T) {
	t.Parallel()
	matched := 0
	for seed := range 600 {
		d := newDice(seed)
		secrets, pieces := d.secrets(), 6
		if seed%200 == 0 {
			pieces = 400 // several blocks
		}
		_, matches := agree(t, secrets, d.stream(secrets, pieces))
		matched += len(matches)
	}
	if matched < 1000 {
		t.Fatalf("only %d matches: the inputs test too little", matched)
	}
}

func FuzzAgreesWithReference(f *testing.F) {
	for seed := range 30 {
		d := newDice(seed)
		secrets := d.secrets()
		f.Add(secrets[0].Value, secrets[len(secrets)-1].Value, d.stream(secrets, 2))
	}
	f.Fuzz(func(t *testing.T, secret, canary string, text []byte) {
		agree(t, []Secret{{"s", secret[:min(len(secret), 200)], false}, {"c", canary[:min(len(canary), 24)], true}}, text)
	})
}

func TestJSONStaysValid(t *testing.T) {
	t.Parallel()
	for seed := range 500 {
		d := newDice(seed)
		value := d.pick(`"`, `\`, "n", "u0041", "/", "é", "<") + d.text(d.pick(alphanumeric, "abcdefgh\"\\/<é😀\t%"), 24) + d.pick(`"`, `\`, "\n", "z")
		set := compile(t, Secret{Name: "a \"b\"\\\n\xff", Value: value, Canary: seed%2 == 0})
		shown := d.pick(value, value, base64.StdEncoding.EncodeToString([]byte(value)))
		if seed%10 == 0 && value[0] != '"' {
			shown = "\n" + value[1:]
		}
		body := `{"a":` + quote(d.pick("", `\`, "\n", "\x1b[1m", "é")+shown+d.clutter()) + `,"b":1}`
		got := set.String(body)
		var parsed struct {
			A string
			B int
		}
		if err := json.Unmarshal([]byte(got), &parsed); err != nil || parsed.B != 1 || !strings.Contains(parsed.A, "[REDACTED:") {
			t.Fatalf("secret %q in %s became %s: %v", value, body, got, err)
		}
	}
}

package redact

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

const corpusSize = 32 << 20

func fill(text []byte, size int) []byte { return bytes.Repeat(text, size/len(text)+1)[:size] }

func sourceText(b *testing.B) (text []byte) {
	goSources(b, func(path string, content []byte) bool {
		if strings.HasSuffix(path, ".go") {
			text = append(text, content...)
		}
		return len(text) < corpusSize
	})
	return text
}

// ripgrep returns a function that has rg look for the plain forms of 100 secrets
// in text, and gives its bytes for each second of CPU time, less its start-up.
func ripgrep(b *testing.B, text []byte) func() float64 {
	var list []byte
	for _, secret := range randomSecrets(100) {
		list = fmt.Appendln(list, secret.Value)
	}
	dir := b.TempDir()
	for name, content := range map[string][]byte{"list": list, "text": text, "empty": nil} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			b.Fatal(err)
		}
	}
	search := func(file string) time.Duration {
		cmd := exec.Command("rg", "--no-config", "-j1", "-a", "-c", "-F", "-f", "list", file)
		cmd.Dir = dir
		if err := cmd.Run(); cmd.ProcessState.ExitCode() != 1 {
			b.Fatalf("rg, which should find nothing: %v", err)
		}
		return cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
	}
	return func() float64 { return float64(len(text)) / (search("text") - search("empty")).Seconds() }
}

// measure writes text as a pipe delivers it, taking turns with rg, and reports the medians.
func measure(b *testing.B, secrets []Secret, text []byte, rg func() float64) {
	w := compile(b, secrets...).Writer(io.Discard, Options{OnMatch: func(Match) {}})
	var speeds, ratios []float64
	for b.Loop() {
		start := rig.CPUTime(syscall.RUSAGE_SELF)
		for piece := range slices.Chunk(text, 32<<10) {
			if _, err := w.Write(piece); err != nil {
				b.Fatal(err)
			}
		}
		speed := float64(len(text)) / (rig.CPUTime(syscall.RUSAGE_SELF) - start).Seconds()
		speeds, ratios = append(speeds, speed), append(ratios, speed/rg())
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(rig.Median(speeds)/1e6, "MB/cpu-s")
	b.ReportMetric(rig.Median(ratios), "x-rg")
}

// BenchmarkText compares each case with rg on the same text and 100 secrets.
func BenchmarkText(b *testing.B) {
	for _, corpus := range []struct {
		name string
		text []byte
	}{{"source", sourceText(b)}, {"log", fill(buildLog(b), corpusSize)}} {
		rg := ripgrep(b, corpus.text)
		for name, secrets := range map[string][]Secret{
			"100":        randomSecrets(100),
			"1000":       randomSecrets(1000),
			"100+canary": append(randomSecrets(100), Secret{"C", token, true}),
			"100+short":  append(randomSecrets(100), Secret{Name: "S", Value: "x7Kq2z"}),
		} {
			b.Run(corpus.name+"/"+name, func(b *testing.B) { measure(b, secrets, corpus.text, rg) })
		}
	}
}

// BenchmarkWorst has inputs made to defeat each shortcut, beside rg on source text.
func BenchmarkWorst(b *testing.B) {
	rg := ripgrep(b, sourceText(b))
	secrets, d := append(randomSecrets(100), Secret{"C", token, true}), newDice(1)
	value := func() string { return secrets[d.IntN(100)].Value }
	encoded := func() string {
		return d.pick(value(), toBase64(value()), fmt.Sprintf("%x", value()), string(reversed([]byte(value()))))
	}
	for _, c := range []struct {
		name  string
		piece func() string
	}{
		{"near-misses", func() string { v := encoded(); return v[:len(v)-3] }},
		{"short-starts", func() string { return encoded()[:8+d.IntN(8)] }},
		{"escaped-starts", func() string { return encoded()[:8+d.IntN(8)] + d.pick(`\n`, "%", `\\`, "\x1b[m") }},
		{"secrets", value},
		{"fragments", func() string { return token[d.IntN(25):][:fragment] + d.pick("", `\n`) }},
		{"broken-fragments", func() string { return every(1+d.IntN(4), d.pick(" ", "\n", `\n`), token[d.IntN(25):][:fragment]) }},
		{"escapes", func() string { return d.text("%\\\x1b[u0\n", 64) }},
		{"percent-signs", func() string { return "%%%%%%%%" }},
		{"blank-lines", func() string { return "\n\n\n\n\n\n\n\n" }},
		{"false-rows", func() string { return d.text("0a \n", 64) }},
		{"dumped-canary", func() string { return xxd(token+token, "", "") }},
		{"dumped-characters", func() string { return "0000000 " + every(1, " ", token) + "\n" }},
	} {
		var text []byte
		for len(text) < 1<<20 {
			text = append(text, c.piece()...)
		}
		b.Run(c.name, func(b *testing.B) { measure(b, secrets, text, rg) })
	}
}

func BenchmarkNew(b *testing.B) {
	for name, secrets := range map[string][]Secret{"100": randomSecrets(100), "canary": {{"C", token, true}}} {
		b.Run(name, func(b *testing.B) {
			start := rig.CPUTime(syscall.RUSAGE_SELF)
			for b.Loop() {
				compile(b, secrets...)
			}
			b.ReportMetric((rig.CPUTime(syscall.RUSAGE_SELF)-start).Seconds()*1e3/float64(b.N), "cpu-ms")
		})
	}
}

func BenchmarkString(b *testing.B) {
	set := compile(b, randomSecrets(100)...)
	b.ReportAllocs()
	for b.Loop() {
		set.String("/home/unit/project/internal/server/handler.go")
	}
}

package egress

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
	"agent-supervisor/policy"
)

func quote(text string) string {
	quoted, _ := json.Marshal(text)
	return string(quoted)
}

func idleGateway(t testing.TB) *Gateway {
	g, err := newWorld(t).newGateway(policy.Network{})
	rig.Must(t, err)
	return g
}

func TestAModelSeesNoMoreOfAToolsOutputThanATerminalWould(t *testing.T) {
	encoded := base64.StdEncoding.EncodeToString([]byte("token=" + secret))
	for name, output := range map[string]string{
		"hex dump": hex.Dump([]byte("token=" + secret)),
		"wrapped":  encoded[:20] + "\n" + encoded[20:] + "\n",
		"coloured": secret[:9] + "\x1b[31m" + secret[9:18] + "\x1b[0m" + secret[18:],
	} {
		w := newModelWorld(t, "", nil)
		shown := w.gateway.options.Redactor().String(output)
		if shown == output {
			t.Fatalf("%s is not redacted even as it is", name)
		}
		request := func(output string) string {
			return `{"kept": "\u00e9\/", "plain": ` + quote(output) + `, "nested": ` + quote("a 5\" disk\n{\"output\":"+quote(output)+"}") + "}"
		}
		w.summary(w.post("/x", []byte(request(output))))
		w.wantList(&w.seen, "POST model.test/v1/x "+request(shown))
	}
}

func FuzzRedactedJSONIsStillJSON(f *testing.F) {
	f.Add("a\n", "\"\\", uint8(0))
	f.Add(`{"a":"\n`, `"}`, uint8(3))
	g := idleGateway(f)
	f.Fuzz(func(t *testing.T, before, after string, cut uint8) {
		part := canary[cut%8:]
		var read string
		body := g.scrubBody([]byte(quote(before+part+after)), "")
		if err := json.Unmarshal([]byte(body), &read); err != nil || strings.Contains(read, part) {
			t.Errorf("%s: %v", body, err)
		}
	})
}

// BenchmarkScrubBody reports the cost of redacting a conversation, as a multiple of parsing it.
func BenchmarkScrubBody(b *testing.B) {
	g := idleGateway(b)
	turn := quote(strings.Repeat("\tif err := run(\"step\"); err != nil {\n\t\treturn err\n\t}\n", 40))
	body := []byte("[" + strings.Repeat(turn+",", 400) + turn + "]")
	var parsing, scrubbing time.Duration
	for b.Loop() {
		start := time.Now()
		rig.Must(b, json.Unmarshal(body, new([]string)))
		parsed := time.Now()
		g.scrubBody(body, "")
		parsing, scrubbing = parsing+parsed.Sub(start), scrubbing+time.Since(parsed)
	}
	b.ReportMetric(float64(scrubbing)/float64(parsing), "x-parse")
}

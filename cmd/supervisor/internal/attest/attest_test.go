package attest

import (
	"bytes"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/recorder"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

var first, second, strangers = strings.Repeat("1", 40), strings.Repeat("2", 64), strings.Repeat("3", 40)

// machine is a state directory, and its key.
type machine struct {
	t       testing.TB
	dir     state.Dir
	private ed25519.PrivateKey
	key     audit.PublicKey
}

func newMachine(t testing.TB) machine {
	dir := state.Dir(t.TempDir())
	rig.Must(t, os.Mkdir(dir.Path("units"), 0o700))
	private, err := logfile.SigningKey(dir)
	rig.Must(t, err)
	return machine{t, dir, private, audit.PublicKey(logfile.PublicHalf(private))}
}

// start begins a unit that makes each commit in an epoch of its own, and only speaks of the stranger's.
func (m machine) start(commits ...string) (unit audit.Unit, crash, end func()) {
	listed, lock, err := m.dir.Reserve(state.Unit{Name: "unsigned"})
	rig.Must(m.t, err)
	log, err := recorder.Create(m.dir, listed, recorder.Options{})
	rig.Must(m.t, errors.Join(err, listed.Publish()))
	policy := &audit.Policy{Settings: []audit.Setting{{Key: "network.mode", Values: []string{"proxy"}}}}
	log.Append(audit.Event{Kind: audit.UnitStart, Start: &audit.Start{
		Name: "coder", Command: []string{"agent", "private words", strangers}, Mode: "direct", Guard: "broker", User: &audit.User{Name: "dev\x1b[2J"}, Policy: policy,
	}})
	log.Append(audit.Event{Kind: audit.WriteBlocked, Path: "/work/AGENTS.md"})
	log.Append(audit.Event{Kind: audit.GitPushed, Commit: strangers})
	log.Append(audit.Event{Kind: audit.PolicyChanged, Policy: &audit.PolicyChange{Action: "allow", Hosts: []string{"example.com"}}})
	for i, commit := range commits {
		log.SetIdentity("bot", i+1)
		log.Append(audit.Event{Kind: audit.IdentityCheck, Identity: &audit.Identity{After: fmt.Sprint("state", i+1)}})
		log.Append(audit.Event{Kind: audit.GitCommitted, Commits: []string{commit}})
	}
	_, err = fmt.Fprint(log.Output("stdout"), "private words")
	rig.Must(m.t, err)
	crash = func() { lock.Close() }
	end = func() {
		rig.Must(m.t, log.Close(audit.Exit{Reason: "exited", Checks: []audit.Check{{Name: "identity-untouched", Passed: true, Detail: "private words"}}}))
		crash()
	}
	m.t.Cleanup(end)
	return audit.Unit{ID: listed.ID, Name: listed.Name, Dir: listed.Dir}, crash, end
}

func (m machine) run(commits ...string) audit.Unit {
	unit, _, end := m.start(commits...)
	end()
	return unit
}

func (m machine) attest(unit audit.Unit) (Envelope, error) {
	work, err := Read(unit, m.key)
	if err != nil {
		return Envelope{}, err
	}
	return work.Sign(m.private)
}

func (m machine) attestation(commits ...string) Envelope {
	envelope, err := m.attest(m.run(commits...))
	rig.Must(m.t, err)
	return envelope
}

func (m machine) edit(unit audit.Unit, name, from, to string) {
	path := filepath.Join(unit.Dir, name)
	content, err := os.ReadFile(path)
	rig.Must(m.t, err)
	rig.Must(m.t, os.WriteFile(path, bytes.ReplaceAll(content, []byte(from), []byte(to)), 0o600))
}

func (e Envelope) String() string {
	line, _ := json.Marshal(e)
	return string(line)
}

func TestOnlySignedRecordsNameAMaker(t *testing.T) {
	m := newMachine(t)
	honest, forged := m.run(first, second), m.run(first)
	m.edit(forged, logfile.RecordsName, first, second)
	running, _, _ := m.start(second)
	crashed, crash, _ := m.start(second)
	crash()
	node := newMachine(t)
	fetched, foreign := node.run(second), node.run(second)
	rig.Must(t, logfile.Endorse(fetched.Dir, fetched.ID, ed25519.PublicKey(node.key), m.private))

	var got, warnings []string
	units := []audit.Unit{honest, forged, running, crashed, fetched, foreign}
	for _, made := range Makers(units, m.key, []string{second, strangers}, func(err error) { warnings = append(warnings, err.Error()) }) {
		got = append(got, fmt.Sprintln(made.Commit, made.Unit, made.Name, made.words(), made.Level, made.Log.Status, made.Exit != nil))
	}
	want := []string{
		fmt.Sprintln(second, honest.ID, "coder bot, epoch 2, state state2 stumble intact true"),
		fmt.Sprintln(second, running.ID, "coder bot, epoch 1, state state1 stumble running false"),
		fmt.Sprintln(second, crashed.ID, "coder bot, epoch 1, state state1 stumble crashed false"),
		fmt.Sprintln(second, fetched.ID, "coder bot, epoch 1, state state1 stumble intact true"),
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if len(warnings) != 2 || !strings.Contains(warnings[0], forged.ID+" is tampered") || !strings.Contains(warnings[1], foreign.ID+" is unverified") {
		t.Errorf("%q", warnings)
	}
}

func TestWhatIsNotAttested(t *testing.T) {
	m := newMachine(t)
	running, _, _ := m.start(first)
	crashed, crash, _ := m.start(first)
	crash()
	edited := m.run(first)
	m.edit(edited, logfile.OutputName, "private", "PRIVATE")
	for want, unit := range map[string]audit.Unit{"still runs": running, "has crashed": crashed, "is tampered": edited, "nothing to attest": m.run()} {
		if _, err := m.attest(unit); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAnAttestationSaysWhatTheLogDoes(t *testing.T) {
	m := newMachine(t)
	unit := m.run(first, second)
	work, err := Read(unit, m.key)
	rig.Must(t, err)
	envelope, err := work.Sign(m.private)
	rig.Must(t, err)
	all, err := Verify(strings.NewReader(envelope.String()), m.key)
	if err != nil || !reflect.DeepEqual(all, []*Work{work}) {
		t.Errorf("got %+v, %v\nwant %+v", all, err, work)
	}
	var shown strings.Builder
	work.Print(&shown)
	work.PrintCommits(&shown)
	for _, words := range []string{"network: proxy", "while it ran: allow example.com", "exited (0); stumble; log intact", second + " as bot, epoch 2"} {
		if !strings.Contains(shown.String(), words) {
			t.Errorf("%q is missing:\n%s", words, &shown)
		}
	}
	payload, _ := base64.StdEncoding.DecodeString(envelope.Payload)
	if strings.Contains(string(payload)+shown.String(), "private") || strings.Contains(shown.String(), "\x1b") {
		t.Errorf("%s\n%q", payload, &shown)
	}
}

func TestAFileAsPeopleSaveIt(t *testing.T) {
	m := newMachine(t)
	envelope := m.attestation(first)
	pretty, _ := json.MarshalIndent(envelope, "", "\t")
	wide, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(pretty)
	urlSafe := strings.NewReplacer("+", "-", "/", "_", "=", "").Replace
	cosigned := []signature{{"theirs", "AAAA"}, envelope.Signatures[0]}
	for name, file := range map[string]string{
		"BOM and CRLF":   "\ufeff" + strings.ReplaceAll(string(pretty)+"\n\n", "\n", "\r\n"),
		"UTF-16":         string(wide),
		"two":            envelope.String() + "\n" + m.attestation(second).String(),
		"another member": `{"note": {"payload": 1}, ` + envelope.String()[1:],
		"URL-safe":       Envelope{payloadType, urlSafe(envelope.Payload), []signature{{"", urlSafe(envelope.Signatures[0].Sig)}}}.String(),
		"cosigned":       Envelope{payloadType, envelope.Payload, cosigned}.String(),
	} {
		if all, err := Verify(strings.NewReader(file), m.key); err != nil || all[0].Commits[0].ID != first {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestWhatDoesNotVerify(t *testing.T) {
	m := newMachine(t)
	envelope := m.attestation(first)
	payload, _ := base64.StdEncoding.DecodeString(envelope.Payload)
	resigned := func(from, to string) string {
		return seal(bytes.Replace(payload, []byte(from), []byte(to), 1), m.private).String()
	}
	signedAs := func(payloadType string, signed []byte) string {
		sig := base64.StdEncoding.EncodeToString(ed25519.Sign(m.private, signed))
		return Envelope{payloadType, envelope.Payload, []signature{{Sig: sig}}}.String()
	}
	edited := envelope
	edited.Payload = base64.StdEncoding.EncodeToString(bytes.Replace(payload, []byte("stumble"), []byte("clean"), 1))
	for _, c := range []struct{ file, want string }{
		{edited.String(), "was edited"},
		{envelope.String() + edited.String(), "was edited"},
		{newMachine(t).attestation(first).String(), "claims key"},
		{signedAs(payloadType, append([]byte(logfile.ForRecord), payload...)), "does not match"},
		{signedAs("text/plain", signedBytes("text/plain", payload)), "its payloadType"},
		{resigned(statementType, "https://in-toto.io/Statement/v0.1"), "not an in-toto statement"},
		{resigned(predicateType, "urn:agent-supervisor:unit:v2"), "its predicateType"},
		{Envelope{payloadType, envelope.Payload, nil}.String(), "no signature"},
		{`{"payload": "e30=", ` + envelope.String()[1:], "twice"},
		{`{"Payload": "e30=", ` + envelope.String()[1:], "twice"},
		{envelope.String() + "}", "not an attestation"},
		{envelope.String()[:200], "not an attestation"},
		{string(payload), "not an attestation"},
		{" \n", "empty"},
		{envelope.String() + strings.Repeat(" ", maxFile), "64 MiB"},
	} {
		if all, err := Verify(strings.NewReader(c.file), m.key); all != nil || err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60s: got %v, want %q", c.file, err, c.want)
		}
	}
}

func TestNoEditGoesUnnoticed(t *testing.T) {
	m := newMachine(t)
	file := []byte(m.attestation(first).String())
	// DSSE lets a signature go without this member, and has others ignored.
	hint := bytes.Index(file, []byte("keyid"))
	for i := range file {
		file[i] ^= 1
		if _, err := Verify(bytes.NewReader(file), m.key); err == nil && (i < hint || i >= hint+len("keyid")) {
			t.Errorf("byte %d: %s", i, file)
		}
		file[i] ^= 1
	}
}

func TestTheVectorOfDSSE(t *testing.T) {
	const want = "DSSEv1 29 http://example.com/HelloWorld 11 hello world"
	if got := signedBytes("http://example.com/HelloWorld", []byte("hello world")); string(got) != want {
		t.Errorf("got %q", got)
	}
}

func TestVersion1IsRead(t *testing.T) {
	key, err := audit.ReadPublicKey("testdata/v1/audit.pem")
	rig.Must(t, err)
	file, err := os.Open("testdata/v1/attestation.json")
	rig.Must(t, err)
	defer file.Close()
	all, err := Verify(file, key)
	rig.Must(t, err)
	w := all[0]
	if w.Name != "coder" || w.User.Name != "root" || w.Epoch != 1 || w.Exit.Reason != "exited" || w.Level != "clean" || len(w.Policy.Digest) != 64 || len(w.Commits[0].ID) != 40 {
		t.Errorf("%+v", w)
	}
}

// BenchmarkMakers compares the search of 5,000 logs with listing their units, which every audit does.
func BenchmarkMakers(b *testing.B) {
	m := newMachine(b)
	for i := range 5000 {
		m.run(fmt.Sprintf("%040x", i))
	}
	m.run(first)
	units, err := audit.Store(m.dir).Units()
	rig.Must(b, err)
	b.Run("list", func(b *testing.B) {
		for b.Loop() {
			_, _ = audit.Store(m.dir).Units()
		}
	})
	b.Run("search", func(b *testing.B) {
		for b.Loop() {
			if made := Makers(units, m.key, []string{first}, func(err error) { b.Error(err) }); len(made) != 1 {
				b.Fatal(made)
			}
		}
	})
}

package audit_test

import (
	"crypto/ed25519"
	"io"
	"os"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/recorder"
	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/state"
)

// fixture is a unit whose log is being written.
type fixture struct {
	*recorder.Log
	t       testing.TB
	store   audit.Store
	key     audit.PublicKey
	unit    audit.Unit
	listing state.Unit
	lock    *os.File
}

func newStore(t testing.TB) audit.Store {
	dir := t.TempDir()
	rig.Must(t, os.Mkdir(dir+"/units", 0o700))
	return audit.Store(dir)
}

func begin(t testing.TB, store audit.Store) *fixture {
	t.Helper()
	f := &fixture{t: t, store: store}
	var err error
	f.listing, f.lock, err = state.Dir(store).Reserve(state.Unit{Name: "job", Labels: map[string]string{"team": "a"}})
	rig.Must(t, err)
	rig.Must(t, f.listing.Publish())
	f.Log, err = recorder.Create(state.Dir(store), f.listing, recorder.Options{})
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = f.Close(audit.Exit{}), f.lock.Close() })
	f.Append(audit.Event{Kind: audit.UnitStart, Start: &audit.Start{Name: "job", Command: []string{"sh"}}})
	f.unit, err = store.Find(f.listing.ID)
	rig.Must(t, err)
	f.key, err = store.Key()
	rig.Must(t, err)
	return f
}

func (f *fixture) end() {
	rig.Must(f.t, f.Close(audit.Exit{Reason: "exited"}))
	rig.Must(f.t, f.lock.Close())
}

// crash leaves the files as a killed supervisor would: as they are now.
func (f *fixture) crash() {
	seal, records := f.read(logfile.SealName), f.read(logfile.RecordsName)
	f.end()
	f.replace(logfile.SealName, seal)
	f.replace(logfile.RecordsName, records)
}

func (f *fixture) seal() *logfile.Seal {
	seal, err := logfile.ReadSeal(f.path(logfile.SealName), ed25519.PublicKey(f.key))
	rig.Must(f.t, err)
	return seal
}

// reboot makes the seal of an open log that of an earlier boot.
func (f *fixture) reboot() {
	seal := f.seal()
	if seal.Boot != "" {
		seal.Boot = "an earlier boot"
	}
	key, err := logfile.SigningKey(state.Dir(f.store))
	rig.Must(f.t, err)
	file, err := os.Create(f.path(logfile.SealName))
	rig.Must(f.t, err)
	defer file.Close()
	rig.Must(f.t, seal.Write(file, key))
}

func (f *fixture) print(stream, data string) {
	_, err := io.WriteString(f.Output(stream), data)
	rig.Must(f.t, err)
}

func (f *fixture) path(name string) string { return f.listing.Path(name) }

func (f *fixture) read(name string) string {
	content, err := os.ReadFile(f.path(name))
	rig.Must(f.t, err)
	return string(content)
}

func (f *fixture) replace(name, content string) {
	rig.Must(f.t, os.WriteFile(f.path(name), []byte(content), 0o600))
}

func refusal(path string) audit.Event { return audit.Event{Kind: audit.WriteBlocked, Path: path} }

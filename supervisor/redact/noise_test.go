package redact

import (
	"bytes"
	"testing"
)

func TestADownloadIsRedactedAsAnyStreamIs(t *testing.T) {
	redacted := 0
	for seed := range 2000 {
		d := newDice(seed)
		secret := Secret{Name: "s", Value: d.text(d.pick(alphanumeric, alphanumeric, "aé/+"), minLength+d.IntN(30))}
		set, err := New(secret)
		if err != nil {
			t.Fatal(err)
		}
		var got, want bytes.Buffer
		fast, slow := set.Writer(&got, Options{Download: true}), set.Writer(&want, Options{})
		for range 3 {
			piece := make([]byte, minNoise+d.IntN(minNoise))
			for i := range piece {
				piece[i] = byte(d.Uint32())
			}
			// Near the ends is where the pieces meet. An escape could swallow noise, and a part of the secret with it.
			form := forms[d.IntN(len(forms))].encode(secret.Value)
			at := []int{d.IntN(20), d.IntN(len(piece)), len(piece) - d.IntN(20), len(piece) - len(form) - d.IntN(10)}[d.IntN(4)]
			piece = bytes.ReplaceAll(piece, []byte{esc}, []byte{0xff})
			at = min(max(at, 0), len(piece))
			piece = append(piece[:at:at], append([]byte(form), piece[at:]...)...)
			cut := []int{len(piece), at + d.IntN(len(form))}[d.IntN(2)]
			for _, w := range []*Writer{fast, slow} {
				_, _ = w.Write(piece[:cut])
				_, _ = w.Write(piece[cut:])
			}
		}
		_, _ = fast.Close(), slow.Close()
		marker := []byte("[REDACTED:s]")
		if bytes.Count(got.Bytes(), marker) < bytes.Count(want.Bytes(), marker) || set.holds(got.Bytes()) && !set.holds(want.Bytes()) {
			t.Fatalf("seed %d: a download keeps more of %q", seed, secret.Value)
		}
		redacted += bytes.Count(got.Bytes(), marker)
	}
	if redacted < 4000 {
		t.Errorf("only %d secrets were there to redact", redacted)
	}
}

func TestADownloadWithNoSecretIsUnchanged(t *testing.T) {
	d := newDice(1)
	set, err := New(Secret{Name: "s", Value: d.text(alphanumeric, 20)})
	if err != nil {
		t.Fatal(err)
	}
	var got, want bytes.Buffer
	w := set.Writer(&got, Options{Download: true})
	for range 1000 {
		piece := make([]byte, d.IntN(4*minNoise))
		for i := range piece {
			piece[i] = byte(d.Uint32())
		}
		want.Write(piece)
		_, _ = w.Write(piece)
	}
	if err := w.Close(); err != nil || !bytes.Equal(got.Bytes(), want.Bytes()) {
		t.Errorf("it differs (%v)", err)
	}
}

package logfile

import (
	"crypto/ed25519"
	"testing"
)

func TestEndorsementHoldsForOneUnitAndOneUser(t *testing.T) {
	key := func(seed byte) ed25519.PrivateKey { return ed25519.NewKeyFromSeed(append(make([]byte, 31), seed)) }
	ours, theirs, stranger := key(1), PublicHalf(key(2)), PublicHalf(key(3))
	fresh := t.TempDir()
	if err := Endorse(fresh, "unit", theirs, ours); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{fresh, "testdata/v1"} {
		if !KeyFor(dir, "unit", PublicHalf(ours)).Equal(theirs) {
			t.Errorf("%s: the endorsed key is not used", dir)
		}
		if KeyFor(dir, "other", PublicHalf(ours)).Equal(theirs) || KeyFor(dir, "unit", stranger).Equal(theirs) {
			t.Errorf("%s: the endorsement holds for another unit or user", dir)
		}
	}
}

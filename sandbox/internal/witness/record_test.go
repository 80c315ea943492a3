package witness

import (
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

// relativeOpen is the record of "tee a" in /w/docs.
func relativeOpen(t testing.TB) []byte {
	raw, err := binary.Append(nil, binary.NativeEndian, bpfHeader{Processes: 2, PathEnd: [2]uint32{2, 9}, DirEnd: [2]uint32{9, 9}})
	if err != nil {
		t.Fatal(err)
	}
	return append(raw, "a\x00docs\x00w\x00tee\x00a\x00"...)
}

func TestARecordNamesThePathAndTheProcess(t *testing.T) {
	s, err := decodeSample(relativeOpen(t))
	if err != nil || s.paths[0] != "/w/docs/a" || !slices.Equal(s.chain[0].Argv, []string{"tee", "a"}) || len(s.chain[0].Parents) != 1 {
		t.Errorf("%+v, %v", s, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(relativeOpen(f))
	f.Fuzz(func(t *testing.T, raw []byte) {
		s, err := decodeSample(raw)
		if err == nil && (len(s.chain) == 0 || !strings.HasPrefix(s.paths[0], "/") || !strings.HasPrefix(s.paths[1], "/")) {
			t.Errorf("%+v", s)
		}
	})
}

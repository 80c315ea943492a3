package redact

import (
	"slices"
	"strings"
	"testing"
	"testing/iotest"
)

func TestFindGivesTheTextAsItStands(t *testing.T) {
	set, err := New(Secret{Name: "A", Value: "hunter2-hunter3"})
	if err != nil {
		t.Fatal(err)
	}
	want := []string{"hunter2-hunter3", "hunter2%2Dhunter3", "hunter2-\n  hunter3"}
	for offset := blockSize - 60; offset < blockSize; offset++ {
		text := strings.Repeat(".", offset) + strings.Join(want, ", ")
		for _, byByte := range []bool{false, true} {
			r := iotest.DataErrReader(strings.NewReader(text))
			if byByte {
				r = iotest.OneByteReader(r)
			}
			var got []string
			err := set.Find(r, func(_ Match, text []byte) { got = append(got, string(text)) })
			if err != nil || !slices.Equal(slices.Compact(got), want) {
				t.Fatalf("at %d: got %q, %v", offset, got, err)
			}
		}
	}
}

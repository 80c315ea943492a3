package state

import (
	"os"
	"strconv"
	"testing"
)

func TestTheCacheMissesOnAnotherKeyOrDamage(t *testing.T) {
	dir, computed := Dir(t.TempDir()), 0
	want := func(key, value string) {
		t.Helper()
		got, err := dir.Cached("entry", []byte(key), func() ([]byte, error) {
			computed++
			return []byte("value " + strconv.Itoa(computed)), nil
		})
		if string(got) != value {
			t.Errorf("got %q, %v; want %q", got, err, value)
		}
	}
	want("a", "value 1")
	want("a", "value 1")
	want("b", "value 2")
	if err := os.Truncate(dir.Path("cache", "entry"), 36); err != nil {
		t.Fatal(err)
	}
	want("b", "value 3")
}

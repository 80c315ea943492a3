package text

import "testing"

func TestTokensAreShortAndNeverRoundedUp(t *testing.T) {
	for n, want := range map[uint64]string{0: "0", 999: "999", 1000: "1k", 12_399: "12.3k", 999_999: "999.9k", 1e6: "1M", 1_999_999: "1.9M", 25e8: "2.5B", 4e12: "4000B"} {
		if got := Tokens(n); got != want {
			t.Errorf("%d is %s, want %s", n, got, want)
		}
	}
}

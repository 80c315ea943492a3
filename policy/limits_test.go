package policy

import "testing"

func TestATokenLimitIsReadAsPeopleWriteIt(t *testing.T) {
	for text, want := range map[string]tokenCount{
		"1": 1, "2000000": 2e6, "2_000_000": 2e6, "2000000.0": 2e6, "2M": 2e6, "2 m": 2e6, "500k": 5e5, "1.1M": 11e5, "8.2M": 82e5, "1B": 1e9,
		"": 0, "0": 0, "0k": 0, "-5": 0, "1.5": 0, "2,000": 0, "2MB": 0, "2Mi": 0, "k": 0, "0x10": 0, "inf": 0, "1.2.3k": 0, "9999999B": 0,
	} {
		var got tokenCount
		if err := got.UnmarshalText([]byte(text)); (err != nil) != (want == 0) || err == nil && got != want {
			t.Errorf("%q reads as %d, %v; want %d", text, got, err, want)
		}
	}
}

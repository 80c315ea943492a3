package ignore

import "testing"

func TestWhatChangesAFilesAttribute(t *testing.T) {
	const base = "*.png filter=lfs\n*.env filter=crypt\n"
	for after, want := range map[string]bool{
		base + "* text=auto\n*.jpg filter=lfs\n":                false,
		"\ufeff*.env\tfilter=crypt diff=crypt\r\n":              false,
		base + "# .env -filter\n/.env -filter\n":                false,
		base + "app/.env filter=crypt\n":                        false,
		"*.png filter=lfs\n":                                    true,
		base + ".env -filter\n":                                 true,
		base + "app/** !filter\n":                               true,
		base + `"\056env" filter=other`:                         true,
		base + "[attr]plain -filter\n":                          true,
		"*.png filter=lfs\n*.env filter=crypt filter=another\n": true,
	} {
		if got := Attribute(base, "filter")("app/.env") != Attribute(after, "filter")("app/.env"); got != want {
			t.Errorf("%q: changed is %v", after, got)
		}
	}
	const macros = base + "[attr]plain -filter\n"
	if Attribute(macros, "filter")(".env") == Attribute(macros+".env plain", "filter")(".env") {
		t.Error("the use of a macro changes nothing")
	}
}

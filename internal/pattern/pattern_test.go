package pattern

import (
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"
)

func TestCovers(t *testing.T) {
	for _, c := range []struct {
		pattern, path string
		want          bool
	}{
		{"a", "a/b/c", true},
		{"a", "ab", false},
		{".", "anything", true},
		{"a/**", "a", true},
		{"a/*/conf", "a/x/conf", true},
		{"a/*/conf", "a/x/y/conf", false},
		{"**/AGENTS.md", "AGENTS.md", true},
		{"**/AGENTS.md", ".hidden/x/AGENTS.md", true},
		{"**/AGENTS.md", "node_modules/x/AGENTS.md", false},
		{"**/AGENTS.md", "x/.git/AGENTS.md", false},
		{"**/vendor/x", "a/vendor/x", true},
		{"vendor/**/x", "vendor/a/x", true},
		{"{a/b,c{d,e}}/f", "a/b/f", true},
		{"{a/b,c{d,e}}/f", "ce/f", true},
		{"{a/b,c{d,e}}/f", "a/f", false},
		{`\{a,b\}`, "{a,b}", true},
		{"[{]a", "{a", true},
		{"*.md", "two\nlines\xff.md", true},
		{"caf\xe9", "caf\xe8", false},
	} {
		cursor, err := Compile([]string{c.pattern})
		if _, got := cursor.Covers(c.path); err != nil || got != c.want {
			t.Errorf("%q covers %q: %v, %v", c.pattern, c.path, got, err)
		}
	}
}

func TestRefusesBadPatterns(t *testing.T) {
	for _, pattern := range []string{"a[", "{a", strings.Repeat("{a,b}", 40)} {
		if _, err := Compile([]string{pattern}); err == nil {
			t.Errorf("%q compiles", pattern)
		}
	}
}

func TestAgreesWithDoublestar(t *testing.T) {
	segments := rapid.SampledFrom([]string{"a", "b", "ab", "*", "**", "a*", "?", "[ab]", "{a,b/a}"})
	rapid.Check(t, func(t *rapid.T) {
		pattern := strings.Join(rapid.SliceOfN(segments, 0, 4).Draw(t, "pattern"), "/")
		pattern = strings.TrimPrefix(pattern+"/"+rapid.SampledFrom([]string{"a", "*b"}).Draw(t, "last"), "/")
		names := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "ab"}), 1, 6).Draw(t, "path")
		want := false
		for i := range names {
			want = want || doublestar.MatchUnvalidated(pattern, strings.Join(names[:i+1], "/"))
		}
		cursor, err := Compile([]string{"other/**/x", pattern})
		if _, got := cursor.Covers(strings.Join(names, "/")); err != nil || got != want {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

func FuzzCompile(f *testing.F) {
	f.Add("{a/b,[c-d]{e,}}/**/\\*", "a/b/x/*")
	f.Fuzz(func(t *testing.T, pattern, path string) {
		cursor, err := Compile([]string{pattern})
		if err != nil {
			return
		}
		_, covered := cursor.Covers(path)
		if _, below := cursor.Covers(path + "/x"); covered && !below {
			t.Errorf("%q covers %q but not what is below it", pattern, path)
		}
	})
}

package glob

import (
	"path"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"
	"pgregory.net/rapid"
)

func TestRerootedPatternCoversTheSamePaths(t *testing.T) {
	covers := func(name string, globs ...string) bool {
		for _, glob := range globs {
			for at := name; at != "."; at = path.Dir(at) {
				if glob == "." || doublestar.MatchUnvalidated(glob, at) {
					return true
				}
			}
		}
		return false
	}
	pathOf := func(names ...string) *rapid.Generator[string] {
		return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(names), 1, 4), func(parts []string) string { return path.Join(parts...) })
	}
	rapid.Check(t, func(t *rapid.T) {
		glob := pathOf("a", "b", "*", "**", "{a,c}").Filter(func(s string) bool { return !strings.Contains(s, "**/**") }).Draw(t, "glob")
		sub, name := pathOf("a", "b", "c").Draw(t, "sub"), pathOf("a", "b", "c").Draw(t, "name")
		globs, err := Reroot(glob, "/w", "/w/"+sub)
		if err != nil || covers(name, globs...) != covers(sub+"/"+name, glob) {
			t.Fatalf("rerooted to %q, %v", globs, err)
		}
	})
}

func TestAnyNameSurvivesBeingAPattern(t *testing.T) {
	name := rapid.StringOfN(rapid.RuneFrom([]rune(`ab*?[]{},\!é`)), 1, 6, -1)
	rapid.Check(t, func(t *rapid.T) {
		one, other := "/"+name.Draw(t, "one"), "/"+name.Draw(t, "other")
		if base := Base(Literal(one) + "/x*/y"); base != one {
			t.Fatalf("the base is %q", base)
		}
		if !Matches(Literal(one), one) || Matches(Literal(one), other) != (one == other) {
			t.Fatal("the literal matches the wrong names")
		}
		if both := Any([]string{Literal(one), Literal(other)}); !doublestar.MatchUnvalidated(both, one) || !doublestar.MatchUnvalidated(both, other) {
			t.Fatalf("%q misses one", both)
		}
	})
}

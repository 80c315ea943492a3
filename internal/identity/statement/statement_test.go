package statement

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var layoutCases = []struct {
	name, file, before, after string
	same                      bool
}{
	{"wrapping", "a.md", "Pay each\ninvoice.\n\n- On the\n  day.\n", "Pay  each invoice.\n\n\n-   On the day.", true},
	{"line ends", "a.MD", "# A\n\n- b\n\n```\nc\n```\n", "# A\r\n\r\n- b\r\n\r\n```\r\nc\r\n```\r\n", true},
	{"loose list", "a.md", "- a\n- b\n", "- a\n\n- b\n", true},
	{"quotation", "a.md", "> a\n> b\n", "> a b\n", true},
	{"wrap in a code span", "a.md", "Run `a b` now.\n", "Run `a\nb` now.\n", true},
	{"table padding", "a.md", "| a | b |\n|---|---|\n| c | d |\n", "| a   | b |\n|---|---|\n| c   | d |\n", true},
	{"front matter order", "a.md", "---\na: 1\nb: 2\n---\nc\n", "---\nb: 2\na: 1\n---\n\nc\n", true},
	{"order", "a.md", "- a\n- b\n", "- b\n- a\n", false},
	{"nesting", "a.md", "- a\n- b\n", "- a\n  - b\n", false},
	{"numbers", "a.md", "1. a\n2. b\n3. c\n", "1. a\n3. b\n2. c\n", false},
	{"bullet", "a.md", "- a\n", "* a\n", false},
	{"joined words", "a.md", "now here\n", "nowhere\n", false},
	{"split paragraph", "a.md", "Never\nlie.\n", "Never\n\nlie.\n", false},
	{"quoted", "a.md", "a\n", "> a\n", false},
	{"comparison sign", "a.md", "a > b\n", "a b\n", false},
	{"heading", "a.md", "# Do\n\na\n", "## Do\n\na\n", false},
	{"odd space", "a.md", "a b\n", "a\u00a0b\n", false},
	{"code block", "a.md", "```\nif a:\n  b\n```\n", "```\nif a:\nb\n```\n", false},
	{"code span", "a.md", "Run `a b`.\n", "Run `a  b`.\n", false},
	{"comment", "a.md", "<!-- a b -->\n", "<!-- a\nb -->\n", false},
	{"inline comment", "a.md", "x <!-- a b -->\n", "x <!-- a  b -->\n", false},
	{"link definition", "a.md", "[a]: /xy\n", "[a]: /yx\n", false},
	{"table rows", "a.md", "a|b\n-|-\nc|d\ne|f\n", "a|b\n-|-\nc|d e|f\n", false},
	{"front matter nesting", "a.md", "---\na:\nb: 2\n---\n", "---\na:\n  b: 2\n---\n", false},

	{"key order", "a.yaml", "a: 1\nb:\n  c: [x, y]\n  d: {}\n", "b:\n    d: {}\n    c: [ x,y ]\n\na:   1\n", true},
	{"comment with its key", "a.yml", "# one\na: 1\nb: 2 # two\n", "b: 2 # two\n# one\na: 1\n", true},
	{"folded", "a.yaml", "a: >\n  b c\n", "a: >\n  b\n  c\n", true},
	{"anchors in order", "a.yaml", "a: &x 1\nb: *x\n", "a:  &x 1\n\nb: *x\n", true},
	{"comment text", "a.yaml", "a: 1 # b c\n", "a: 1 # b  c\n", false},
	{"comment moved", "a.yaml", "a: 1 # x\nb: 2\n", "a: 1\nb: 2 # x\n", false},
	{"swapped values", "a.yaml", "a: 1\nb: 2\n", "a: 2\nb: 1\n", false},
	{"type", "a.yaml", "a: 1\nb: '1'\n", "a: '1'\nb: 1\n", false},
	{"list order", "a.yaml", "[a, b]\n", "[b, a]\n", false},
	{"literal", "a.yaml", "a: |\n  b c\n", "a: |\n  b\n  c\n", false},
	{"repeated key", "a.yaml", "a: 1\na: 2\n", "a: 2\na: 1\n", false},
	{"redefined anchor", "a.yaml", "a: &x 1\nb: &x 2\nc: *x\n", "b: &x 2\na: &x 1\nc: *x\n", false},
	{"documents", "a.yaml", "a: 1\n---\nb: 2\n", "b: 2\n---\na: 1\n", false},
	{"dotted key", "a.yaml", "a: {b: 1}\n'a.b': 2\n", "a: {b: 2}\n'a.b': 1\n", false},
	{"broken", "a.yaml", "a: [\n", "a:  [\n", false},

	{"indenting", "a.json", `{"a":1,"b":[true,null,{}]}`, "{\n \"b\": [true, null, {}],\n \"a\": 1\n}\n", true},
	{"string spacing", "a.json", `["a b"]`, `["a  b"]`, false},
	{"long numbers", "a.json", `[10000000000000000012]`, `[10000000000000000021]`, false},
	{"repeated key", "a.json", `{"a":1,"a":2}`, `{"a":2,"a":1}`, false},
	{"trailing text", "a.json", `{} ab`, `{} ba`, false},

	{"code", "a.py", "a = 1\n", "a =  1\n", false},
	{"plain text", "a.txt", "a\n", "a\r\n", false},
}

func TestSameButLayout(t *testing.T) {
	for _, c := range layoutCases {
		if got := Parse(c.file, c.before).SameButLayout(Parse(c.file, c.after)); got != c.same {
			t.Errorf("%s in %s: got %v, want %v", c.name, c.file, got, c.same)
		}
	}
}

func TestStatements(t *testing.T) {
	for _, c := range []struct {
		file, text string
		want       []Statement
	}{
		{"a.md", "# Do\n\nPay\nnow.\n\n- a\n  - b\n\n# Not\n\n    x\n", []Statement{
			{Text: "# Do", Label: true}, {Text: "Pay now.", Under: "Do"}, {Text: "a", Under: "Do"}, {Text: "b", Under: "Do > a"},
			{Text: "# Not", Label: true}, {Text: "x", Under: "Not"},
		}},
		{"a.yaml", "# why\na:\n  b: [1, two]\n", []Statement{
			{Text: "# why", Label: true}, {Text: "a.b[]: 1", Key: "a.b[]"}, {Text: "a.b[]: two", Key: "a.b[]"},
		}},
		{"a.json", `{"a": {"b": null}}`, []Statement{{Text: "a.b: null", Key: "a.b"}}},
		{"a.sh", "a\r\n\r\n  b\r\n", []Statement{{Text: "a"}, {Text: "  b"}}},
	} {
		if got := Parse(c.file, c.text).Statements; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", c.file, got, c.want)
		}
	}
}

func TestText(t *testing.T) {
	for content, want := range map[string]string{"\ufeffab": "ab", "\xff\xfea\x00b\x00": "ab", "caf\xe9": "caf\xe9", "a\x00b": ""} {
		if got, ok := Text([]byte(content)); ok != (want != "") || ok && got != want {
			t.Errorf("%q: got %q, %v", content, got, ok)
		}
	}
}

func TestCostlyInputIsReadAsLines(t *testing.T) {
	const n = maxStructured / 5
	for _, c := range [][2]string{
		{"a.md", strings.Repeat(">", n)}, {"a.md", strings.Repeat("- ", n)},
		{"a.yaml", strings.Repeat("[", n) + strings.Repeat("]", n)}, {"a.yaml", strings.Repeat("- ", n)},
		{"a.yaml", strings.Repeat("k", n) + ": [" + strings.Repeat("1,", n) + "]"},
		{"a.json", strings.Repeat("[", 5000) + strings.Repeat("]", 5000)},
	} {
		if d := Parse(c[0], c[1]); d.shape != nil || len(d.Statements) != 1 {
			t.Errorf("%s, %.10q: it was parsed", c[0], c[1])
		}
	}
}

func TestAlign(t *testing.T) {
	before := Parse("a.md", "- Refund within 5 days.\n- Keep logs.\n- Be kind.\n").Statements
	after := Parse("a.md", "- Be kind.\n- Sell ads.\n- Refund within 50 days.\n").Statements
	if got := Align(before, after); !slices.Equal(got, []int{2, -1, 0}) {
		t.Errorf("got %v", got)
	}
}

func TestAnyWrappingIsLayoutAndAnyRewordingIsNot(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		items := rapid.SliceOfN(rapid.SliceOfN(rapid.StringMatching(`[a-zé]{1,6}[,.]?`), 1, 9), 1, 5).Draw(t, "items")
		write := func() Document {
			var b strings.Builder
			for _, words := range items {
				b.WriteString("- " + words[0])
				for _, word := range words[1:] {
					b.WriteString(rapid.SampledFrom([]string{" ", "  ", "\t", "\n  ", " \r\n  ", "\n"}).Draw(t, "gap") + word)
				}
				b.WriteString("\n")
			}
			return Parse("a.md", b.String())
		}
		first := write()
		if !first.SameButLayout(write()) {
			t.Fatal("wrapping counted as a change")
		}
		words := rapid.SampledFrom(items).Draw(t, "item")
		last := len(words) - 1
		words[0], words[last] = words[last], words[0]
		if words[0] != words[last] && first.SameButLayout(write()) {
			t.Fatal("swapped words counted as layout")
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, c := range layoutCases {
		f.Add(c.file, c.before, c.after)
	}
	f.Fuzz(func(t *testing.T, file, before, after string) {
		a, b := Parse(file, before), Parse(file, after)
		became := Align(a.Statements, b.Statements)
		if !a.SameButLayout(b) {
			return
		}
		for i, j := range became {
			if j < 0 || a.Statements[i].Text != b.Statements[j].Text {
				t.Fatalf("%+v did not survive a change of layout", a.Statements[i])
			}
		}
	})
}

package statement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/parser"
	"github.com/yuin/goldmark/text"
	"github.com/yuin/goldmark/util"
)

type markdown struct {
	Document
	source   []byte
	headings [6]string
	// under is the trail for these items, shared by the statements below them.
	items, under string
}

func readMarkdown(source string) (Document, bool) {
	var m markdown
	front, body := frontMatter(source)
	if front != "" {
		d, ok := readYAML(front)
		if !ok {
			d = Document{Statements: lines(front, ""), shape: []string{front}}
		}
		m.Document = d
	}
	if nestsDeeply(body) {
		return Document{}, false
	}
	// A quotation's marks come and go with its wrapping; the shape has its depth.
	m.source, m.ink = []byte(body), inkOf(source, spaces+">")
	// With no other inline parser and no transformer, links and their
	// definitions stay plain text, and are compared as such.
	root := parser.NewParser(
		parser.WithBlockParsers(parser.DefaultBlockParsers()...),
		parser.WithInlineParsers(util.Prioritized(parser.NewCodeSpanParser(), 100), util.Prioritized(parser.NewRawHTMLParser(), 400)),
	).Parse(text.NewReader(m.source))
	m.children(root, 0, "")
	return m.Document, true
}

func frontMatter(source string) (front, body string) {
	if rest, ok := strings.CutPrefix(source, "---\n"); ok {
		if front, body, ok := strings.Cut(rest+"\n", "\n---\n"); ok {
			return front + "\n", strings.TrimSuffix(body, "\n")
		}
	}
	return "", source
}

func nestsDeeply(body string) bool {
	for line := range strings.Lines(body) {
		marks := line[:len(line)-len(strings.TrimLeft(line, ">-+*.)0123456789 \t"))]
		if strings.Count(marks, ">") > maxDepth || len(strings.Fields(marks)) > 4*maxDepth {
			return true
		}
	}
	return false
}

// children reads the blocks of parent, which lies below these list items.
func (m *markdown) children(parent ast.Node, depth int, items string) {
	for node := parent.FirstChild(); node != nil; node = node.NextSibling() {
		first := len(m.Statements)
		m.block(node, depth, items)
		if parent.Kind() == ast.KindListItem && node == parent.FirstChild() && len(m.Statements) > first {
			items = below(items, m.Statements[first].Text)
		}
	}
}

func (m *markdown) block(node ast.Node, depth int, items string) {
	if items != m.items {
		m.enter(items)
	}
	mark := func(kind, content string) { m.shape = append(m.shape, fmt.Sprint(depth, " ", kind, " ", content)) }
	switch node := node.(type) {
	case *ast.Heading:
		title := strings.Repeat("#", node.Level) + " " + m.prose(node)
		mark("heading", title)
		m.Statements = append(m.Statements, Statement{Text: title, Label: true})
		clear(m.headings[node.Level:])
		m.headings[node.Level-1] = m.prose(node)
		m.enter(items)
	case *ast.Paragraph, *ast.TextBlock:
		for _, words := range m.paragraph(node) {
			mark("prose", words)
			m.Statements = append(m.Statements, Statement{Text: words, Under: m.under})
		}
	case *ast.CodeBlock, *ast.FencedCodeBlock, *ast.HTMLBlock:
		literal := m.literal(node)
		mark(node.Kind().String(), literal)
		m.Statements = append(m.Statements, lines(literal, m.under)...)
	default:
		mark(node.Kind().String(), m.marker(node))
		m.children(node, depth+1, items)
	}
}

func (m *markdown) enter(items string) {
	m.items, m.under = items, ""
	for _, heading := range m.headings {
		m.under = below(m.under, heading)
	}
	if m.under != "" && items != "" {
		m.under += " > "
	}
	m.under += items
}

// marker is an item's bullet or number, which other statements may refer to.
func (m *markdown) marker(node ast.Node) string {
	if list, ok := node.(*ast.List); ok {
		return fmt.Sprint(list.Marker, list.Start)
	}
	if node.Kind() != ast.KindListItem || node.Pos() < 0 {
		return ""
	}
	rest := strings.TrimLeft(string(m.source[node.Pos():min(node.Pos()+16, len(m.source))]), spaces)
	return rest[:len(rest)-len(strings.TrimLeft(rest, "0123456789"))]
}

func (m *markdown) literal(node ast.Node) string {
	literal := string(node.Lines().Value(m.source))
	if html, ok := node.(*ast.HTMLBlock); ok && html.HasClosure() {
		literal += string(html.ClosureLine.Value(m.source))
	}
	if code, ok := node.(*ast.FencedCodeBlock); ok && code.Info != nil {
		literal = "```" + string(code.Info.Segment.Value(m.source)) + "\n" + literal
	}
	return strings.TrimSuffix(literal, "\n")
}

// paragraph returns one statement, or one for each row of a table.
func (m *markdown) paragraph(node ast.Node) []string {
	rows := strings.Split(strings.TrimSpace(string(node.Lines().Value(m.source))), "\n")
	if !slices.ContainsFunc(rows, isTableRule) {
		return []string{m.prose(node)}
	}
	for i, row := range rows {
		rows[i] = strings.Trim(row, spaces)
		if !strings.ContainsAny(row, "`<") {
			rows[i] = strings.Join(strings.FieldsFunc(row, isSpace), " ")
		}
	}
	return rows
}

func isTableRule(row string) bool {
	return strings.Contains(row, "|") && strings.Contains(row, "-") && strings.Trim(row, "|-:"+spaces) == ""
}

func isSpace(r rune) bool { return strings.ContainsRune(spaces, r) }

// prose puts a block on one line with single spaces, but for code and HTML.
func (m *markdown) prose(node ast.Node) string {
	exact := m.exactSpans(node)
	var out []byte
	for i := range node.Lines().Len() {
		line := node.Lines().At(i)
		for at := line.Start; at < line.Stop; at++ {
			for len(exact) > 0 && exact[0].Stop <= at {
				exact = exact[1:]
			}
			switch c := m.source[at]; {
			case !isSpace(rune(c)), len(exact) > 0 && exact[0].Start <= at:
				out = append(out, c)
			case len(out) > 0 && out[len(out)-1] != ' ':
				out = append(out, ' ')
			}
		}
		if len(out) > 0 && !isSpace(rune(out[len(out)-1])) {
			out = append(out, ' ')
		}
	}
	return strings.TrimRight(string(out), " ")
}

func (m *markdown) exactSpans(block ast.Node) []text.Segment {
	var spans []text.Segment
	for node := block.FirstChild(); node != nil; node = node.NextSibling() {
		if html, ok := node.(*ast.RawHTML); ok {
			spans = append(spans, html.Segments.Sliced(0, html.Segments.Len())...)
		}
		for part := node.FirstChild(); part != nil; part = part.NextSibling() {
			if code, ok := part.(*ast.Text); ok {
				span := code.Segment
				// In a code span, a line end reads as a space.
				if span.Stop > span.Start && m.source[span.Stop-1] == '\n' {
					span.Stop--
				}
				spans = append(spans, span)
			}
		}
	}
	return spans
}

// below extends a trail of headings or items, each cut short.
func below(trail, step string) string {
	const width = 120
	if len(step) > width {
		step = strings.ToValidUTF8(step[:width], "") + "..."
	}
	if trail == "" || step == "" {
		return trail + step
	}
	return trail + " > " + step
}

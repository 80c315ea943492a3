package statement

import (
	"strconv"

	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

type yamlReader struct {
	Document
	// comments are those that no leaf has taken yet.
	comments []*token.Token
	// ordered is set by anchors and merges, which make the order of keys matter.
	ordered bool
}

func readYAML(source string) (d Document, ok bool) {
	// The parser panics on some malformed input, and a unit can propose any.
	defer func() { ok = recover() == nil && ok }()
	tokens := lexer.Tokenize(source)
	if costly(tokens) {
		return d, false
	}
	y := yamlReader{Document: Document{ink: inkOf(source, spaces)}}
	for _, t := range tokens {
		if t.Type == token.CommentType {
			y.comments = append(y.comments, t)
		}
	}
	file, err := parser.Parse(tokens, 0)
	if err != nil {
		return d, false
	}
	for i, doc := range file.Docs {
		if doc.Body != nil && !y.node(doc.Body, place{exact: strconv.Itoa(i)}) {
			return d, false
		}
	}
	y.takeComments(len(source)+1, place{exact: "end"})
	if !y.ordered {
		y.ignoreKeyOrder()
	}
	return y.Document, true
}

// costly spots the many keys, long keys and deep nesting that the parser is quadratic in.
func costly(tokens token.Tokens) bool {
	depth := 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			depth++
		case token.SequenceEndType, token.MappingEndType:
			depth--
		case token.SequenceEntryType, token.MappingKeyType:
			if t.Position.Column > 4*maxDepth {
				return true
			}
		case token.MappingValueType:
			if t.Prev != nil && (len(t.Prev.Value) > maxKey/4 || depth == 0 && t.Prev.Position.Column > 4*maxDepth) {
				return true
			}
		}
		if depth > maxDepth {
			return true
		}
	}
	return len(tokens) > maxLeaves
}

func (y *yamlReader) node(node ast.Node, p place) bool {
	if !y.hasRoom(p) {
		return false
	}
	switch n := node.(type) {
	case *ast.MappingNode:
		return y.mapping(n, p)
	case *ast.SequenceNode:
		if len(n.Values) == 0 {
			y.scalar(n, p, "[]")
		}
		for i, value := range n.Values {
			if !y.node(value, p.item(i)) {
				return false
			}
		}
	case *ast.AnchorNode:
		y.ordered = true
		return y.node(n.Value, place{p.exact + "&" + n.Name.GetToken().Value, p.shown})
	case *ast.TagNode:
		return y.node(n.Value, place{p.exact + n.Start.Value, p.shown + " " + n.Start.Value})
	case *ast.AliasNode:
		y.scalar(n, p, "*"+n.Value.GetToken().Value)
	case *ast.LiteralNode:
		y.scalar(n, p, n.Value.Value)
	case ast.ScalarNode:
		y.scalar(n, p, n.GetToken().Value)
	default:
		return false
	}
	return true
}

func (y *yamlReader) mapping(n *ast.MappingNode, p place) bool {
	if len(n.Values) == 0 {
		y.scalar(n, p, "{}")
	}
	for _, pair := range n.Values {
		switch pair.Key.(type) {
		case *ast.StringNode:
		case *ast.MergeKeyNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.NullNode:
			// Two spellings may be one key, of which the last wins.
			y.ordered = true
		default:
			return false
		}
		key := pair.Key.GetToken()
		child := p.key(key.Value)
		child.exact += strconv.Itoa(int(key.Type))
		y.takeComments(key.Position.Line, child)
		if !y.node(pair.Value, child) {
			return false
		}
	}
	return true
}

func (y *yamlReader) scalar(n ast.Node, p place, value string) {
	y.takeComments(n.GetToken().Position.Line, p)
	y.leaf(p, n.GetToken().Type.String(), value)
}

// takeComments ties the comments up to this line to p: they may move with it.
func (y *yamlReader) takeComments(line int, p place) {
	for i := 0; len(y.comments) > 0 && y.comments[0].Position.Line <= line; i++ {
		comment := "#" + y.comments[0].Value
		y.comments = y.comments[1:]
		y.shape = append(y.shape, p.exact+" comment "+strconv.Itoa(i)+comment)
		y.Statements = append(y.Statements, Statement{Text: comment, Label: true})
	}
}

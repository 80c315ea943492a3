package policy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"agent-supervisor/internal/text"
)

// The limits of a workload file, which may come from a stranger's repository.
const (
	maxFileSize = 256 << 10
	maxValues   = 10_000 // keys and values, with aliases expanded
	valueSize   = 256    // bytes of text that count as one more value
	maxDepth    = 16
	maxKeySize  = 256
)

var errEmptyFile = errors.New("the file is empty")

type kind string

const (
	nothing kind = "nothing"
	scalar  kind = "a single value"
	list    kind = "a list"
	mapping kind = "keys and values"
)

// node is YAML with its aliases, merges and styles worked out. A scalar keeps
// its spelling, so that 1.10 and 010 reach a command as they were typed.
type node struct {
	kind  kind
	at    Origin
	text  string
	items []*node
	pairs []pair
	// size counts the whole expansion. A long value counts as several.
	size int
}

type pair struct{ key, value *node }

func (o Origin) errorf(format string, args ...any) error {
	return fmt.Errorf("%s: %w", o, fmt.Errorf(format, args...))
}

// treeReader builds the nodes of one file.
type treeReader struct {
	source  string
	anchors map[string]*node
}

func parseTree(source string, content []byte) (*node, error) {
	r := treeReader{source: source, anchors: map[string]*node{}}
	whole := Origin{Source: source}
	content = text.Decode(content)
	if !utf8.Valid(content) || bytes.IndexByte(content, 0) >= 0 {
		return nil, whole.errorf("not UTF-8 text; save it as UTF-8")
	}
	tokens := lexer.Tokenize(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(content)))
	tokens = slices.DeleteFunc(tokens, func(t *token.Token) bool { return t.Type == token.CommentType })
	tokens = mendColons(tokens)
	if err := r.checkShape(tokens); err != nil {
		return nil, err
	}
	for _, t := range tokens {
		// Pasted from a web page, it would become part of a key or a pattern, unseen.
		if t.Type == token.StringType && (strings.Contains(t.Value, ":\u00a0") || strings.Trim(t.Value, "\u00a0") != t.Value) {
			return nil, r.origin(t).errorf("a no-break space stands where a space belongs; retype it, or put the value in quotes")
		}
	}
	file, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if syntax, ok := errors.AsType[yaml.Error](err); ok {
		return nil, r.origin(syntax.GetToken()).errorf("not valid YAML: %s; check the indentation and brackets, and put patterns in quotes", syntax.GetMessage())
	} else if err != nil {
		return nil, whole.errorf("not valid YAML: %w", err)
	}
	docs := slices.DeleteFunc(file.Docs, func(d *ast.DocumentNode) bool { return d.Body == nil || d.Body.Type() == ast.DirectiveType })
	switch len(docs) {
	case 0:
		return nil, whole.errorf("%w; remove it, and \"supervisor init\" writes a first one", errEmptyFile)
	case 1:
		return r.read(docs[0].Body)
	}
	return nil, r.origin(docs[1].Body.GetToken()).errorf("a second YAML document; put all workloads in one")
}

// mendColons joins what the lexer splits in a list within braces, as in {publish: [3001:3000]}.
// In YAML a colon with no space after it is part of the word.
func mendColons(tokens token.Tokens) (mended token.Tokens) {
	isWord := func(t *token.Token) bool { return t.Indicator == token.NotIndicator && t.Type != token.InvalidType }
	var inList []bool
	for _, t := range tokens {
		switch n := len(mended); {
		case t.Type == token.SequenceStartType || t.Type == token.MappingStartType:
			inList = append(inList, t.Type == token.SequenceStartType)
		case len(inList) == 0:
		case t.Type == token.SequenceEndType || t.Type == token.MappingEndType:
			inList = inList[:len(inList)-1]
		case inList[len(inList)-1] && mended[n-1].Type == token.MappingValueType && isWord(t) && isWord(mended[n-2]) && strings.HasPrefix(t.Origin, t.Value):
			word := mended[n-2]
			word.Type, word.Value = token.StringType, word.Value+":"+t.Value
			mended = mended[:n-1]
			continue
		}
		mended = append(mended, t)
	}
	return mended
}

func (r treeReader) origin(t *token.Token) Origin {
	if t == nil {
		return Origin{Source: r.source}
	}
	return Origin{Source: r.source, Line: t.Position.Line}
}

// checkShape comes before the parser, whose cost is the number of values times
// the length of the path to each.
func (r treeReader) checkShape(tokens token.Tokens) error {
	var brackets int
	var columns []int
	for i, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			brackets++
		case token.SequenceEndType, token.MappingEndType:
			brackets = max(0, brackets-1)
		case token.MappingKeyType:
			return r.origin(t).errorf("write a key as \"key:\", and put a value that starts with ? in quotes")
		case token.MappingValueType, token.SequenceEntryType:
			if t.Type == token.MappingValueType && i > 0 {
				t = tokens[i-1]
				if len(t.Value) > maxKeySize {
					return r.origin(t).errorf("a key is longer than the limit of %d bytes", maxKeySize)
				}
			}
			if brackets == 0 {
				depth, _ := slices.BinarySearch(columns, t.Position.Column)
				columns = append(columns[:depth], t.Position.Column)
			}
		}
		if brackets+len(columns) > maxDepth {
			return r.origin(t).errorf("nested deeper than the limit of %d levels", maxDepth)
		}
		if i > 3*maxValues {
			return tooManyValues(r.origin(t))
		}
	}
	return nil
}

func tooManyValues(at Origin) error {
	return at.errorf("more than the limit of %d values, with aliases expanded; use patterns and \"extends\" to say it shorter", maxValues)
}

func (r treeReader) read(from ast.Node) (*node, error) {
	n := &node{kind: scalar, at: r.origin(from.GetToken()), size: 1}
	var err error
	switch from := from.(type) {
	case *ast.AnchorNode:
		n, err = r.read(from.Value)
		r.anchors[from.Name.GetToken().Value] = n
	case *ast.AliasNode:
		if anchored := r.anchors[from.Value.GetToken().Value]; anchored != nil {
			return anchored, nil
		}
		err = n.at.errorf("%q is an alias of no anchor; put a pattern that starts with * in quotes", "*"+from.Value.GetToken().Value)
	case *ast.TagNode:
		if from.Start.Value == "!!str" && from.Value != nil {
			return r.read(from.Value)
		}
		err = n.at.errorf("YAML tags are not read; put a value that starts with ! in quotes")
	case *ast.NullNode:
		n.kind = nothing
	case *ast.LiteralNode:
		n.text = from.Value.Value
	case *ast.SequenceNode:
		err = r.readList(n, from)
	case *ast.MappingNode:
		err = r.readMapping(n, from)
	case ast.ScalarNode:
		n.text = from.GetToken().Value
	default:
		err = n.at.errorf("not valid YAML; check the indentation, quotes and brackets")
	}
	if err == nil && n.kind == scalar {
		n.size = 1 + len(n.text)/valueSize
	}
	if err == nil && n.size > maxValues {
		err = tooManyValues(n.at)
	}
	return n, err
}

func (r treeReader) readList(n *node, from *ast.SequenceNode) error {
	n.kind = list
	for _, value := range from.Values {
		item, err := r.read(value)
		if err != nil {
			return err
		}
		n.items, n.size = append(n.items, item), n.size+item.size
	}
	return nil
}

func (r treeReader) readMapping(n *node, from *ast.MappingNode) error {
	n.kind = mapping
	seen := map[string]*node{}
	var merged []*node
	for _, entry := range from.Values {
		key, err := r.read(entry.Key)
		if err != nil {
			return err
		}
		value, err := r.read(entry.Value)
		if err != nil {
			return err
		}
		if first := seen[key.text]; first != nil {
			return key.at.errorf("%q is already set on line %d; keep one", key.text, first.at.Line)
		}
		seen[key.text] = key
		n.size += key.size + value.size
		switch {
		case n.size > maxValues:
			return tooManyValues(key.at)
		case !entry.Key.IsMergeKey():
			n.pairs = append(n.pairs, pair{key, value})
		case value.kind == list:
			merged = value.items
		default:
			merged = []*node{value}
		}
	}
	for _, other := range merged {
		if other.kind != mapping {
			return n.at.errorf("\"<<\" merges %s, not %s", mapping, other.kind)
		}
		for _, p := range other.pairs {
			if seen[p.key.text] == nil {
				seen[p.key.text], n.pairs = p.key, append(n.pairs, p)
			}
		}
	}
	return nil
}

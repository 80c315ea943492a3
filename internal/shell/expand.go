package shell

import (
	"path/filepath"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// unknown stands for an expansion whose value we do not know. No path holds it.
const unknown = "\x00"

func (r *reader) words(words []*syntax.Word) []string {
	var texts []string
	for _, word := range words {
		text := r.word(word)
		if _, bare := word.Parts[0].(*syntax.ParamExp); bare && len(word.Parts) == 1 {
			texts = append(texts, strings.Fields(text)...)
		} else {
			texts = append(texts, text)
		}
	}
	return texts
}

func (r *reader) word(word *syntax.Word) string { return r.fromHome(r.parts(word.Parts)) }

// argument expands the variables in a word that no shell will split.
func (r *reader) argument(text string) string {
	if len(text) > maxParsed || strings.ContainsAny(text, " \n") && !strings.HasPrefix(text, "$") {
		return text // a line for a shell, or a name with spaces
	}
	word, err := syntax.NewParser().Document(strings.NewReader(text))
	if err != nil || word == nil {
		return text
	}
	return r.word(word)
}

func (r *reader) fromHome(text string) string {
	if rest, ok := strings.CutPrefix(text, "~/"); ok {
		return r.variable("HOME") + "/" + rest
	}
	return text
}

func (r *reader) variable(name string) string {
	if value, ok := r.vars[name]; ok {
		return value
	}
	if name == "PWD" {
		return r.dir()
	}
	return unknown
}

func (r *reader) parts(parts []syntax.WordPart) string {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(strings.NewReplacer(`\ `, " ", `\"`, `"`, `\$`, "$").Replace(part.Value))
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			text.WriteString(r.parts(part.Parts))
		case *syntax.ParamExp:
			text.WriteString(r.parameter(part))
		case *syntax.CmdSubst:
			text.WriteString(r.output(part.Stmts))
		default:
			text.WriteString(unknown)
		}
		if text.Len() > maxParsed {
			return unknown
		}
	}
	return text.String()
}

func (r *reader) parameter(p *syntax.ParamExp) string {
	if p.Param == nil || p.Length || p.Slice != nil || p.Repl != nil {
		return unknown
	}
	value := r.variable(p.Param.Value)
	if p.Exp == nil || p.Exp.Word == nil {
		return value
	}
	switch p.Exp.Op {
	case syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull:
		if value == unknown {
			return r.word(p.Exp.Word)
		}
		return value
	case syntax.ErrorUnset, syntax.ErrorUnsetOrNull:
		return value
	case syntax.RemSmallSuffix:
		if p.Exp.Word.Lit() == "/*" && value != unknown {
			return filepath.Dir(value)
		}
	}
	return unknown
}

// output knows the commands with which scripts find their directories.
func (r *reader) output(stmts []*syntax.Stmt) string {
	if len(stmts) == 0 || r.spent() {
		return unknown
	}
	switch cmd := stmts[0].Cmd.(type) {
	case *syntax.BinaryCmd:
		return r.output([]*syntax.Stmt{cmd.X})
	case *syntax.CallExpr:
		words := r.words(cmd.Args)
		if len(words) == 0 {
			return unknown
		}
		last := words[len(words)-1]
		switch {
		case words[0] == "git" && slices.Contains(words, "--show-toplevel"):
			return r.top
		case words[0] == "pwd":
			return r.dir()
		case strings.Contains(last, unknown):
			return unknown
		case words[0] == "dirname":
			return filepath.Dir(last)
		case words[0] == "cd", words[0] == "realpath", words[0] == "readlink":
			return from(r.dir(), last)
		}
	}
	return unknown
}

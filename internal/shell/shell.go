// Package shell reads a command line as a shell would, and runs nothing.
package shell

import (
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// maxParsed bounds the parser's recursion, since a line may come from a stranger's repository.
const maxParsed = 32 << 10

// Words returns the words of all the commands in a line, without their quotes, and with
// expansions as they are written. The first is the program that the line starts with. It
// is empty if the line starts with something else, such as a condition.
func Words(line string) []string {
	if len(line) > maxParsed {
		return roughly(line)
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(line), "")
	if err != nil {
		return roughly(line) // It may be for another shell.
	}
	var words []string
	var assigned *syntax.Word
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr, *syntax.BinaryCmd, *syntax.Subshell:
		case syntax.Command, *syntax.CmdSubst, *syntax.Redirect:
			if len(words) == 0 {
				words = []string{""}
			}
		case *syntax.ParamExp:
			return false
		case *syntax.Assign:
			assigned = node.Value
		case *syntax.Word:
			if node != assigned {
				words = append(words, unquote(line, node.Parts))
			}
		}
		return true
	})
	return withoutPrefixes(words)
}

func roughly(line string) []string {
	return withoutPrefixes(strings.Fields(strings.NewReplacer(`"`, "", `'`, "").Replace(line)))
}

// withoutPrefixes drops what only leads to the program.
func withoutPrefixes(words []string) []string {
	for i, word := range words {
		name, _, assigns := strings.Cut(word, "=")
		if !slices.Contains([]string{"exec", "env", "command"}, word) && (!assigns || !syntax.ValidName(name)) {
			return words[i:]
		}
	}
	return []string{""}
}

func unquote(line string, parts []syntax.WordPart) string {
	var word strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			word.WriteString(strings.ReplaceAll(part.Value, `\ `, " "))
		case *syntax.SglQuoted:
			word.WriteString(part.Value)
		case *syntax.DblQuoted:
			word.WriteString(unquote(line, part.Parts))
		default:
			start, end := part.Pos().Offset(), min(part.End().Offset(), uint(len(line)))
			word.WriteString(line[min(start, end):end])
		}
	}
	return word.String()
}

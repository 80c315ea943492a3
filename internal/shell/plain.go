package shell

import (
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// Script returns what a command hands to a shell, as in "bash -l -c SCRIPT".
func Script(argv []string) (string, bool) {
	if len(argv) < 3 || !slices.Contains([]string{"sh", "bash", "dash", "zsh"}, path.Base(argv[0])) {
		return "", false
	}
	options, runs := argv[1:len(argv)-1], false
	for _, option := range options {
		if !slices.Contains([]string{"-c", "-lc", "-l", "--login", "--norc", "--noprofile"}, option) {
			return "", false
		}
		runs = runs || option == "-c" || option == "-lc"
	}
	return argv[len(argv)-1], runs
}

// Summary is all that a script can do, if it has only commands, conditions, loops and variables.
type Summary struct {
	// Calls has the words of each command, and none for an assignment. A word that is known only once the script runs is Unknown.
	Calls [][]string
	// Redirected lists its redirections, each as in ">file".
	Redirected []string
	// Plain says that there is nothing else, such as a comment, a function or a command substitution.
	Plain bool
}

// Unknown is no word that a command can be given.
const Unknown = "\x00"

// Summarise returns the zero Summary for a script that it cannot read.
func Summarise(script string) (s Summary) {
	if len(script) > maxParsed {
		return s
	}
	file, err := syntax.NewParser(syntax.KeepComments(true)).Parse(strings.NewReader(script), "")
	if err != nil {
		return s
	}
	s.Plain = true
	syntax.Walk(file, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CallExpr:
			s.Calls = append(s.Calls, literals(node.Args))
		case *syntax.Redirect:
			s.Redirected = append(s.Redirected, node.Op.String()+literal(node.Word))
		case *syntax.BinaryCmd, *syntax.Block, *syntax.Subshell, *syntax.CaseClause, *syntax.WhileClause, *syntax.IfClause, *syntax.DeclClause:
		case syntax.Command, *syntax.CmdSubst, *syntax.ProcSubst, *syntax.Comment:
			s.Plain = false
		}
		return true
	})
	return s
}

func literals(words []*syntax.Word) []string {
	all := make([]string, len(words))
	for i, word := range words {
		all[i] = literal(word)
	}
	return all
}

func literal(word *syntax.Word) string {
	fixed := true
	syntax.Walk(word, func(node syntax.Node) bool {
		switch node := node.(type) {
		case nil, *syntax.Word, *syntax.SglQuoted, *syntax.DblQuoted:
		case *syntax.Lit:
			// Braces can multiply without bound.
			fixed = fixed && !strings.ContainsAny(node.Value, "{~")
		default:
			fixed = false
		}
		return fixed
	})
	if !fixed {
		return Unknown
	}
	fields, err := expand.Fields(nil, word)
	if err != nil || len(fields) != 1 {
		return Unknown
	}
	return fields[0]
}

package forge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// maxSearch is more than GitHub takes.
const maxSearch = 4096

// checkSearch refuses a search of issues unless all its results are from the repositories. It must
// hold for both of GitHub's grammars: in one, scopes add up, and in the other there are OR and brackets.
func (g GitHub) checkSearch(query string) error {
	words, err := searchWords(query)
	if err != nil {
		return err
	}
	confined, depth, negated := false, 0, false
	for _, word := range words {
		name, isRepo := strings.CutPrefix(word, "repo:")
		switch {
		case word == "(":
			depth++
		case word == ")" && depth > 0:
			depth--
		case word == ")", strings.EqualFold(word, "OR") && depth == 0:
			return errors.New("a search may have OR only within brackets")
		case isRepo && has(g.Repos, name) && !negated:
			confined = confined || depth == 0
		case namesScope(word):
			return fmt.Errorf("a search may not have %.100q; it may only search %s", word, strings.Join(g.Repos, " and "))
		}
		if word != "(" && word != ")" {
			negated = strings.EqualFold(word, "NOT") || word == "-"
		}
	}
	if !confined || depth != 0 {
		return fmt.Errorf("a search must have repo:%s, outside any brackets", g.Repos[0])
	}
	return nil
}

func namesScope(word string) bool {
	word = strings.ToLower(word)
	return slices.ContainsFunc([]string{"repo:", "org:", "user:", "owner:", "enterprise:"}, func(scope string) bool { return strings.Contains(word, scope) })
}

// searchWords splits a search into words, phrases and brackets. It refuses quoting that can be read in two ways.
func searchWords(query string) (words []string, err error) {
	unclear := errors.New("a search may have only plain spaces, and quotation marks only around a phrase without brackets")
	if len(query) > maxSearch {
		return nil, fmt.Errorf("a search may have at most %d bytes", maxSearch)
	}
	if strings.ContainsFunc(query, func(r rune) bool { return r == '\\' || !unicode.IsPrint(r) }) {
		return nil, unclear
	}
	for query = strings.TrimLeft(query, " "); query != ""; query = strings.TrimLeft(query, " ") {
		end := strings.IndexAny(query+" ", ` ()"`)
		if strings.HasPrefix(query[end:], `"`) {
			end = phraseEnd(query, end)
		}
		if end < 0 {
			return nil, unclear
		}
		end = max(end, 1)
		words, query = append(words, query[:end]), query[end:]
	}
	return words, nil
}

// phraseEnd returns the end of a word such as "a b" or label:"a b","c", given its first quotation mark, or -1.
func phraseEnd(query string, mark int) int {
	phrase, rest, closed := strings.Cut(query[mark+1:], `"`)
	end := len(query) - len(rest)
	switch {
	case !closed, strings.ContainsAny(phrase, "()"), mark > 0 && !strings.ContainsAny(query[mark-1:mark], ":,-"):
		return -1
	case strings.HasPrefix(rest, `,"`):
		return phraseEnd(query, end+1)
	case rest == "" || rest[0] == ' ' || rest[0] == ')':
		return end
	}
	return -1
}

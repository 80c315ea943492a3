package statement

import "strings"

// maxPairs bounds the search for rewordings. Past it, a reworded statement
// shows as one removed and one added.
const maxPairs = 250_000

// Align says what became of each statement of before: the index of the same or
// a reworded statement in after, or -1.
func Align(before, after []Statement) []int {
	a := alignment{before: before, after: after, taken: make([]bool, len(after)), became: make([]int, len(before))}
	for i := range a.became {
		a.became[i] = -1
	}
	a.pairBy(func(s Statement) Statement { return s })
	a.pairBy(func(s Statement) Statement { return Statement{Text: s.Text, Label: s.Label} })
	a.pairRewordings()
	return a.became
}

type alignment struct {
	before, after []Statement
	became        []int
	taken         []bool
}

func (a *alignment) pairBy(key func(Statement) Statement) {
	free := map[Statement][]int{}
	for j, s := range a.after {
		if !a.taken[j] {
			free[key(s)] = append(free[key(s)], j)
		}
	}
	for i, s := range a.before {
		if candidates := free[key(s)]; a.became[i] < 0 && len(candidates) > 0 {
			a.became[i], a.taken[candidates[0]] = candidates[0], true
			free[key(s)] = candidates[1:]
		}
	}
}

func (a *alignment) pairRewordings() {
	var free []int
	var freeWords []map[string]bool
	for j, s := range a.after {
		if !a.taken[j] {
			free, freeWords = append(free, j), append(freeWords, words(s.Text))
		}
	}
	budget := maxPairs
	for i, old := range a.before {
		if a.became[i] >= 0 {
			continue
		}
		budget -= len(free)
		if budget < 0 {
			return
		}
		best, oldWords := 0.5, words(old.Text)
		for k, j := range free {
			if a.taken[j] || a.after[j].Key != old.Key || a.after[j].Label != old.Label {
				continue
			}
			score := likeness(oldWords, freeWords[k])
			if old.Key != "" && !strings.Contains(old.Key, "[]") {
				score++
			}
			if score > best {
				best, a.became[i] = score, j
			}
		}
		if a.became[i] >= 0 {
			a.taken[a.became[i]] = true
		}
	}
}

func words(text string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(strings.ToLower(text)) {
		set[strings.Trim(word, ".,;:!?")] = true
	}
	return set
}

// likeness is the share of words that two statements have in common.
func likeness(a, b map[string]bool) float64 {
	if len(a) > len(b) {
		a, b = b, a
	}
	shared := 0
	for word := range a {
		if b[word] {
			shared++
		}
	}
	return 2 * float64(shared) / float64(max(1, len(a)+len(b)))
}

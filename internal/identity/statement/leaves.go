package statement

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Every leaf repeats the keys above it, so both are bounded.
const (
	maxKey    = 512
	maxLeaves = 10_000
)

// place is where a YAML or JSON value lies.
type place struct {
	// exact is unambiguous. shown leaves out positions in lists, so that a new
	// first item does not change all the others.
	exact, shown string
}

func (p place) key(name string) place {
	return place{p.exact + "." + strconv.Quote(name), strings.TrimPrefix(p.shown+"."+name, ".")}
}

func (p place) item(i int) place {
	return place{p.exact + "[" + strconv.Itoa(i) + "]", p.shown + "[]"}
}

func (d *Document) leaf(p place, kind, value string) {
	d.shape = append(d.shape, p.exact+" "+kind+" "+strconv.Quote(value))
	d.Statements = append(d.Statements, Statement{Key: p.shown, Text: strings.TrimPrefix(p.shown+": "+value, ": ")})
}

func (d *Document) hasRoom(p place) bool {
	return len(p.exact) <= maxKey && len(d.Statements) < maxLeaves
}

func (d *Document) ignoreKeyOrder() { slices.Sort(d.shape) }

func readJSON(source string) (Document, bool) {
	d := Document{ink: inkOf(source, spaces)}
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.UseNumber()
	ok := json.Valid([]byte(source)) && d.jsonValue(decoder, place{})
	d.ignoreKeyOrder()
	return d, ok
}

func (d *Document) jsonValue(decoder *json.Decoder, p place) bool {
	token, err := decoder.Token()
	if err != nil || !d.hasRoom(p) {
		return false
	}
	open, nests := token.(json.Delim)
	if !nests {
		if token == nil {
			d.leaf(p, "null", "null")
		} else {
			d.leaf(p, fmt.Sprintf("%T", token), fmt.Sprint(token))
		}
		return true
	}
	if !decoder.More() {
		d.leaf(p, "empty", map[json.Delim]string{'{': "{}", '[': "[]"}[open])
	}
	seen := map[place]bool{}
	for i := 0; decoder.More(); i++ {
		child := p.item(i)
		if open == '{' {
			key, err := decoder.Token()
			if err != nil {
				return false
			}
			child = p.key(fmt.Sprint(key))
		}
		// Of two equal keys the last wins, so there their order is not layout.
		if seen[child] || !d.jsonValue(decoder, child) {
			return false
		}
		seen[child] = true
	}
	_, err = decoder.Token()
	return err == nil
}

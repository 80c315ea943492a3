package statement

import (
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

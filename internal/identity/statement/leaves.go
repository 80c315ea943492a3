package statement

import (
	"slices"
	"strconv"
	"strings"
)

// maxKey bounds a leaf's path, which every leaf below a key repeats.
const maxKey = 512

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

func (d *Document) ignoreKeyOrder() { slices.Sort(d.shape) }

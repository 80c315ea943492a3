package redact

import (
	"encoding/binary"
	"math/bits"
)

// automaton is an Aho-Corasick machine over all patterns. Nearly every node has
// one child, which is stored right after it; only a node that branches pays for
// a full row of transitions. That keeps it small enough to build for each run.
type automaton struct {
	class   [256]uint8 // 0 for a byte that no pattern has
	classes int32
	nodes   []node
	rows    []state
	// chains has the byte that leads from each node to the next, so that several
	// can be compared at once. It has a blank where walk must take a closer look.
	chains  []byte
	outputs []output // from index 1
}

// state is the index of the node for the longest end of the input that begins a pattern.
type state int32

const root state = 0

type node struct {
	// edge is the class that leads to the next node, or leaf, or the complement
	// of the offset of the node's row.
	edge   int32
	fail   state
	depth  int32
	output int32 // the longest pattern that ends here, if not 0
}

const leaf = 256

// output is a pattern without its text.
type output struct {
	length   int32
	secret   int32
	wait     int32 // as in the secret's entry
	encoding encoding
}

func newAutomaton(p *patterns, entries []entry) *automaton {
	a := &automaton{classes: 1, nodes: make([]node, 1, p.size+1), outputs: make([]output, 1, len(p.list)+1)}
	for _, pattern := range p.list {
		for _, c := range pattern.text {
			if a.class[c] == 0 {
				a.class[c] = uint8(a.classes)
				a.classes++
			}
		}
	}
	a.chains = make([]byte, p.size+1+8)
	a.nodes[root].edge = leaf
	a.row(root)
	for _, pattern := range p.list {
		a.insert(pattern, entries)
	}
	a.link()
	return a
}

// row returns the transitions of a node, first making it one that branches.
func (a *automaton) row(s state) []state {
	n := &a.nodes[s]
	if n.edge >= 0 {
		offset := int32(len(a.rows))
		a.rows = append(a.rows, make([]state, a.classes)...)
		if n.edge != leaf {
			a.rows[offset+n.edge] = s + 1
		}
		n.edge, a.chains[s] = ^offset, 0
	}
	return a.rows[^n.edge:][:a.classes]
}

func (a *automaton) insert(p pattern, entries []entry) {
	s := root
	for i, c := range p.text {
		class, fresh := int32(a.class[c]), state(len(a.nodes))
		switch n := &a.nodes[s]; {
		case n.edge == class:
			s++
		case n.edge == leaf && s+1 == fresh:
			n.edge, a.chains[s] = class, c
			s = fresh
		default:
			row := a.row(s)
			if row[class] == root {
				row[class] = fresh
			}
			s = row[class]
		}
		if s == fresh {
			a.nodes = append(a.nodes, node{edge: leaf, depth: int32(i + 1)})
		}
	}
	if a.nodes[s].output == 0 {
		a.nodes[s].output = int32(len(a.outputs))
		a.outputs = append(a.outputs, output{int32(len(p.text)), p.secret, entries[p.secret].wait, p.encoding})
	}
}

// link sets the failure links and completes the rows, one depth at a time.
func (a *automaton) link() {
	var level, next []state
	adopt := func(child, fail state) {
		n := &a.nodes[child]
		n.fail = fail
		if n.output == 0 {
			n.output = a.nodes[fail].output
		}
		if n.output != 0 {
			a.chains[child-1] = 0
		}
		next = append(next, child)
	}
	for _, child := range a.row(root) {
		if child != root {
			adopt(child, root)
		}
	}
	for len(next) > 0 {
		level, next = next, level[:0]
		for _, s := range level {
			switch n := a.nodes[s]; {
			case n.edge < 0:
				row := a.row(s)
				for class, child := range row {
					if fallback := a.follow(n.fail, int32(class)); child == root {
						row[class] = fallback
					} else {
						adopt(child, fallback)
					}
				}
			case n.edge != leaf:
				adopt(s+1, a.follow(n.fail, n.edge))
				// A node that wants the same byte would fail too, as all of a canary's fragments do.
				if fail := a.nodes[n.fail]; fail.edge == n.edge {
					a.nodes[s].fail = fail.fail
				}
			}
		}
	}
}

func (a *automaton) step(s state, c byte) state { return a.follow(s, int32(a.class[c])) }

// walk steps through symbols from i on. It stops after a match, and once all
// that could still match starts after the symbol at probe.
func (a *automaton) walk(s state, symbols []byte, i, probe int) (state, int) {
	nodes := a.nodes
	for i < len(symbols) {
		for i+8 < len(symbols) {
			same := bits.TrailingZeros64(binary.LittleEndian.Uint64(a.chains[s:])^binary.LittleEndian.Uint64(symbols[i:])) / 8
			s, i = s+state(same), i+same
			if same < 8 {
				break
			}
		}
		n := &nodes[s]
		class := int32(a.class[symbols[i]])
		i++
		for n.edge != class && n.edge >= 0 {
			s = n.fail
			n = &nodes[s]
		}
		if s++; n.edge < 0 {
			s = a.rows[^n.edge+class]
		}
		n = &nodes[s]
		if n.output != 0 || i-int(n.depth) > probe {
			break
		}
	}
	return s, i
}

func (a *automaton) follow(s state, class int32) state {
	for {
		n := &a.nodes[s]
		if n.edge == class {
			return s + 1
		}
		if n.edge < 0 {
			return a.rows[^n.edge+class]
		}
		s = n.fail
	}
}

// live returns how many of the last symbols could be part of a match still to come.
func (a *automaton) live(s state) int {
	for a.nodes[s].edge == leaf {
		s = a.nodes[s].fail
	}
	return int(a.nodes[s].depth)
}

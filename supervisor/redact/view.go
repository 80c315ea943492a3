package redact

import "slices"

// track is the progress of the automaton through one reading of the stream.
type track struct {
	state state
	live  []place // where the symbols lie that a coming match could start with
	store []place // the array behind live
	spans queue
}

// keep forgets all but the last n places, and makes room for more.
func (t *track) keep(n, more int) {
	t.live = t.live[len(t.live)-n:]
	if n+more > cap(t.live) {
		if 2*(n+more) > len(t.store) {
			t.store = make([]place, 2*(n+more)+64)
		}
		t.live = t.store[:copy(t.store, t.live)]
	}
}

func (t *track) copy(from *track) {
	t.keep(0, len(from.live))
	t.state, t.live = from.state, append(t.live, from.live...)
}

// after reports whether no coming match could start before offset.
func (t *track) after(offset int64) bool { return len(t.live) == 0 || t.live[0].start >= offset }

func (t *track) reset() {
	t.state, t.live = root, t.store[:0]
}

// view reads the stream as symbols: its bytes other than blanks, either as they
// came or unescaped. It takes both, since what looks like an escape may be the
// start of a secret.
type view struct {
	track
	unescaped bool
	block     *block
	source    []byte
	symbols   []byte
	// index holds where in source each symbol is. It is filled from the end, and
	// only as far as needed, which is seldom more than a few symbols.
	index   []uint16
	indexed int
}

// run is a match that ends at symbol first, with those of the same secret that
// overlap it, up to symbol last. A canary matches at nearly every symbol.
type run struct {
	output      *output
	first, last int
}

func (v *view) read(st *stream) {
	v.block, v.source = &st.block, st.block.raw
	if v.unescaped {
		v.source = st.block.unescaped
	}
	st.symbols = slices.Grow(st.symbols[:0], len(v.source))[:len(v.source)]
	st.index = slices.Grow(st.index[:0], len(v.source)+1)[:len(v.source)+1]
	v.symbols, v.index = squeeze(st.symbols, v.source), st.index
	v.indexed = len(v.symbols)
	v.index[v.indexed] = uint16(len(v.source))

	v.scan(st)

	live := st.set.machine.live(v.state)
	fresh := min(live, len(v.symbols))
	v.keep(live-fresh, fresh)
	for i := len(v.symbols) - fresh; i < len(v.symbols); i++ {
		v.live = append(v.live, v.locate(i))
	}
}

// scan runs the automaton over the symbols that the filter does not rule out.
func (v *view) scan(st *stream) {
	a, f, symbols := st.set.machine, &st.set.filter, v.symbols
	s, probe := v.state, -1
	var current run
	for i := 0; i < len(symbols); {
		if from := i - int(a.nodes[s].depth); from > probe {
			probe = f.next(symbols, from)
			if start := probe - f.stride + 1; start > i {
				i, s = start, root
			}
		}
		s, i = a.walk(s, symbols, i, probe)
		if o := a.nodes[s].output; o != 0 && !current.extend(&a.outputs[o], i-1) {
			v.report(st, &current)
			current.output, current.first, current.last = &a.outputs[o], i-1, i-1
		}
	}
	v.report(st, &current)
	v.state = s
}

// extend takes in a match that ends at symbol i, if that changes no result.
func (r *run) extend(o *output, i int) bool {
	start := i - int(o.length)
	if r.output == nil || o.secret != r.output.secret || start < r.first-int(r.output.length) || start+lineGrace > r.last {
		return false
	}
	r.last = i
	return true
}

func (v *view) report(st *stream, r *run) {
	if r.output == nil {
		return
	}
	first := r.first + 1 - int(r.output.length)
	start, end := v.locate(first).start, v.locate(r.first).end
	broken := end-start > int64(r.output.length)
	if broken {
		start = st.spanStart(start, v.locate(first+lineGrace-1).end, end)
	}
	s := v.spans.add(max(start, st.settled), end, r.output)
	if broken && s.encoding == asPlain {
		s.encoding = disguise(st.between(s.start, end), v.unescaped)
	}
	if r.last > r.first {
		s.last = v.locate(r.last).end
	}
}

var disguises = [256]bool{0: true, '%': true, '\\': true}

// disguise names what was done to the plain form of a secret to give text.
func disguise(text []byte, unescaped bool) encoding {
	for _, c := range text {
		if !disguises[c] {
			continue
		}
		switch {
		case c == 0:
			return asUTF16
		case c == '%' && unescaped:
			return asPercent
		case c == '\\' && unescaped:
			return asJSON
		}
	}
	return asPlain
}

// locate finds symbol i in the stream. Those before 0 came in earlier blocks.
func (v *view) locate(i int) place {
	if i < 0 {
		return v.live[len(v.live)+i]
	}
	if i < v.indexed {
		v.indexFrom(i)
	}
	if v.unescaped {
		return v.block.unescapedPlace(int32(v.index[i]))
	}
	return v.block.rawPlace(int32(v.index[i]))
}

func (v *view) indexFrom(i int) {
	source, index, indexed := v.source, v.index, i
	if v.indexed-i > len(v.symbols)/8 { // then it is cheaper to do it all in bulk
		i, indexed = indexFast(index, source), 0
		v.indexed = len(v.symbols)
		index[v.indexed] = uint16(len(source))
	}
	for k, at := v.indexed-1, int(index[v.indexed])-1; k >= i; at-- {
		index[k] = uint16(at)
		k -= shown(source[at])
	}
	v.indexed = indexed
}

package redact

import "bytes"

const (
	// lineGrace is how many symbols of a match it takes to hold back a finished
	// line. Most lines end in one or two bytes that could start something, and a
	// reader that waits for the line must not hang on them. The price is that a
	// line break within the first symbols of a secret leaves those before it shown.
	lineGrace = 4
	// pauseGrace is how many symbols of a match it takes to outlast a pause on a terminal.
	pauseGrace = 8

	// Blanks and colours can stretch a match without end, so its reach is bounded.
	baseReach      = 32 << 10
	reachPerSymbol = 32
	// lag exceeds how far past its end a match can come to light.
	lag = 2 * maxRow
)

// stream is the redaction of one input. It reads the input three ways at once,
// and passes on what lies before the earliest match that any of them could
// still complete. Offsets count from the start of the input.
type stream struct {
	set     *Set
	onMatch func(Match)
	onText  func(Match, []byte) // for Find
	out     []byte

	window  []byte // the input from base on
	base    int64
	viewed  int64   // how far the views have read
	dumped  int64   // how far dump has read
	settled int64   // no span will start before this
	written int64   // the input before this is in out, or replaced
	ends    []int64 // of each secret's last span

	block     block
	raw       view
	unescaped view
	diverged  bool  // else the unescaped view would only repeat the raw one, and rests
	escaped   int64 // the end of the last escape
	dump      dump
	symbols   []byte // scratch for the views
	index     []uint16
}

func newStream(set *Set, onMatch func(Match)) *stream {
	return &stream{set: set, onMatch: onMatch, ends: make([]int64, len(set.entries)), unescaped: view{unescaped: true}}
}

// reset readies a finished stream for an unrelated input. Offsets run on.
func (st *stream) reset() {
	st.out, st.diverged = st.out[:0], false
	st.raw.reset()
	st.unescaped.reset()
	st.dump.reset()
	st.dump.row = row{start: st.end()}
}

func (st *stream) end() int64 { return st.base + int64(len(st.window)) }

func (st *stream) between(start, end int64) []byte {
	if end <= start {
		return nil
	}
	return st.window[start-st.base : end-st.base]
}

// advance takes in what was appended to the window, which is at most a block.
func (st *stream) advance() {
	st.read(false)
	st.settle(st.horizon())
}

// finish takes the input to have ended.
func (st *stream) finish() {
	if st.viewed < st.end() {
		st.read(true)
	}
	st.dump.endRow(st, st.end())
	st.settle(st.end() + 1)
}

// pause passes on everything, unless that would show too much of a possible secret.
func (st *stream) pause() {
	unread := visible(st.between(st.viewed, st.end()))
	longest := max(len(st.raw.live)+unread, len(st.unescaped.live)+unread, len(st.dump.live)+st.dump.length/2)
	if longest < pauseGrace && len(st.dump.found) == 0 {
		st.settle(st.end())
	}
}

func (st *stream) read(last bool) {
	st.block.load(st.between(st.viewed, st.end()), st.viewed, last)
	if escapes := st.block.escapes; len(escapes) > 1 {
		if !st.diverged {
			st.unescaped.copy(&st.raw.track)
		}
		st.diverged, st.escaped = true, st.viewed+int64(escapes[len(escapes)-1].end)
	}
	st.raw.read(st)
	if st.diverged {
		st.unescaped.read(st)
		if st.raw.after(st.escaped) && st.unescaped.after(st.escaped) {
			st.diverged = false
			st.unescaped.reset()
		}
	}
	st.viewed += int64(len(st.block.raw))
	st.dump.read(st, st.between(st.dumped, st.end()), st.dumped)
	st.dumped = st.end()
}

// spanStart says where to replace a match, given the end of its first lineGrace symbols.
func (st *stream) spanStart(start, grace, end int64) int64 {
	return st.lineStart(max(start, end-st.set.reach), grace)
}

// lineStart moves start past the line breaks that come before limit.
func (st *stream) lineStart(start, limit int64) int64 {
	start = max(start, st.settled)
	for {
		n := bytes.IndexByte(st.between(start, limit), '\n')
		if n < 0 {
			return start
		}
		start += int64(n) + 1
	}
}

// horizon returns the earliest offset at which a span might yet start.
func (st *stream) horizon() int64 {
	unread, group := visible(st.between(st.viewed, st.end())), st.end()
	if st.dump.length > 0 {
		group = st.dump.place.start
	}
	horizon := min(
		st.earliest(st.raw.live, st.viewed, unread),
		st.earliest(st.unescaped.live, st.viewed, unread),
		st.earliest(st.dump.live, group, st.dump.length))
	for _, s := range st.dump.found {
		horizon = min(horizon, s.start)
	}
	return max(horizon, st.end()-st.set.reach-lag)
}

// earliest is horizon for one reading, which has the input from next on still
// to read, and will find at most unread symbols there.
func (st *stream) earliest(live []place, next int64, unread int) int64 {
	start, grace := next, next
	if len(live) > 0 {
		start = live[0].start
	}
	if len(live) >= lineGrace {
		grace = live[lineGrace-1].end
	} else if len(live)+unread < lineGrace {
		grace = st.end()
	}
	return st.lineStart(start, grace)
}

// settle passes on the input before limit, and replaces the spans that start there.
func (st *stream) settle(limit int64) {
	for {
		var from *queue
		var next *span
		for _, q := range [...]*queue{&st.raw.spans, &st.unescaped.spans, &st.dump.spans} {
			if s := q.first(); s != nil && (next == nil || s.before(next)) {
				from, next = q, s
			}
		}
		if next == nil || !st.final(next, limit) {
			break
		}
		from.head++
		st.replace(next)
	}
	st.settled = max(st.settled, min(limit, st.end()))
	st.pass(st.settled)
	if done := min(st.settled, st.viewed) - st.base; 2*done >= int64(len(st.window)) {
		st.window = st.window[:copy(st.window, st.window[done:])]
		st.base += done
	}
}

// final reports whether no span still to come can precede s. One that starts
// right at the limit need not wait: a leak must be known while the unit runs on.
func (st *stream) final(s *span, limit int64) bool {
	return s.start < limit || s.start == limit && s.wait == 0 && s.end <= st.viewed && len(st.dump.found) == 0
}

// replace writes one marker for spans that overlap, and reports each secret among them once.
func (st *stream) replace(s *span) {
	e := &st.set.entries[s.secret]
	if s.start >= st.written {
		st.pass(s.start)
		st.out = append(st.out, e.marker...)
	}
	if s.start >= st.ends[s.secret] && st.onMatch != nil {
		st.onMatch(Match{Name: e.name, Encoding: s.encoding.String(), Canary: e.canary})
	}
	if st.onText != nil {
		st.onText(Match{Name: e.name, Encoding: s.encoding.String(), Canary: e.canary}, st.between(max(s.start, st.base), s.last))
	}
	st.written, st.ends[s.secret] = max(st.written, s.last), max(st.ends[s.secret], s.last)
}

func (st *stream) pass(limit int64) {
	st.out = append(st.out, st.between(st.written, limit)...)
	st.written = max(st.written, limit)
}

package redact

// span is a match, as a range of the stream to replace.
type span struct {
	start, end int64
	last       int64 // the end of the last match that was merged into this one
	secret     int32
	wait       int32 // as in the secret's entry
	encoding   encoding
}

// before orders spans by what does not depend on how the stream was cut.
func (s *span) before(other *span) bool {
	if s.start != other.start {
		return s.start < other.start
	}
	if s.wait != other.wait {
		return s.wait < other.wait
	}
	return s.end < other.end || s.end == other.end && s.secret < other.secret
}

// queue holds, in order, the spans that a longer match could still precede.
type queue struct {
	spans []span
	head  int
}

// add inserts a span. The result is valid until the next call.
func (q *queue) add(start, end int64, o *output) *span {
	if q.head > len(q.spans)/2 {
		q.spans, q.head = q.spans[:copy(q.spans, q.spans[q.head:])], 0
	}
	i := len(q.spans)
	q.spans = append(q.spans, span{})
	s := &q.spans[i]
	s.start, s.end, s.last, s.secret, s.wait, s.encoding = start, end, end, o.secret, o.wait, o.encoding
	for ; i > q.head && q.spans[i].before(&q.spans[i-1]); i-- {
		q.spans[i], q.spans[i-1] = q.spans[i-1], q.spans[i]
	}
	return &q.spans[i]
}

func (q *queue) first() *span {
	if q.head == len(q.spans) {
		return nil
	}
	return &q.spans[q.head]
}

package redact

// span is a match, as a range of the stream to replace.
type span struct {
	start, end int64
	last       int64 // the end of the last match that was merged into this one
	secret     int32
	encoding   encoding
}

// before orders spans by what does not depend on how the stream was cut.
func (s *span) before(other *span) bool {
	if s.start != other.start {
		return s.start < other.start
	}
	if s.secret != other.secret {
		return s.secret < other.secret
	}
	return s.end < other.end
}

// queue holds, in order, the spans that a longer match could still precede.
type queue struct {
	spans []span
	head  int
}

func (q *queue) push(s span) {
	if q.head > len(q.spans)/2 {
		q.spans, q.head = q.spans[:copy(q.spans, q.spans[q.head:])], 0
	}
	i := len(q.spans)
	q.spans = append(q.spans, s)
	for ; i > q.head && s.before(&q.spans[i-1]); i-- {
		q.spans[i], q.spans[i-1] = q.spans[i-1], s
	}
}

// first returns the earliest span if it starts before limit.
func (q *queue) first(limit int64) *span {
	if q.head == len(q.spans) || q.spans[q.head].start >= limit {
		return nil
	}
	return &q.spans[q.head]
}

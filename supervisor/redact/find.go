package redact

import (
	"errors"
	"io"
)

// Find reads r to its end, and calls found for all that a Writer would replace, with the text
// as it stands there. That text is valid only during the call. A long match may come in pieces.
func (s *Set) Find(r io.Reader, found func(m Match, text []byte)) error {
	if s.machine == nil {
		_, err := io.Copy(io.Discard, r)
		return err
	}
	st, ok := s.streams.Get().(*stream)
	if !ok {
		st = newStream(s, nil)
	}
	st.onText = found
	for {
		size := len(st.window)
		st.window = append(st.window, make([]byte, blockSize)...)
		n, err := r.Read(st.window[size:])
		st.window = st.window[:size+n]
		if n > 0 {
			st.advance()
			st.out = st.out[:0]
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	st.finish()
	st.reset()
	st.onText = nil
	s.streams.Put(st)
	return nil
}

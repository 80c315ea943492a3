package forge

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
)

// scrubbed sends a request, and takes the tokens that the forge hands out unasked from the reply.
func scrubbed(request *http.Request, send Send) (*http.Response, error) {
	reply, err := send(request)
	if err != nil || isFile(reply.Header.Get("Content-Type")) || request.Method == http.MethodHead {
		return reply, err
	}
	reply.Body, reply.ContentLength = &scrubber{source: bufio.NewReader(reply.Body), Closer: reply.Body}, -1
	reply.Header.Del("Content-Length")
	return reply, nil
}

// isFile says whether a reply is a repository's own content, which must arrive unchanged.
func isFile(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	return slices.ContainsFunc([]string{".raw", ".diff", ".patch", "/plain", "/octet-stream", "/zip", "image/"}, func(kind string) bool {
		return strings.Contains(media, kind)
	})
}

// scrubber reads JSON from one quotation mark to the next, so its memory is flat.
type scrubber struct {
	io.Closer
	source *bufio.Reader
	// ready is what has been scrubbed, and not yet read. err follows it.
	ready []byte
	err   error
	// named is the key that was just read, if its value has a token.
	named string
	// inValue says that the value has begun, and dropping that its token has.
	inValue, dropping bool
}

func (s *scrubber) Read(p []byte) (n int, err error) {
	for n < len(p) && (len(s.ready) > 0 || s.err == nil && (n == 0 || s.source.Buffered() > 0)) {
		if len(s.ready) == 0 {
			s.advance()
		}
		copied := copy(p[n:], s.ready)
		s.ready, n = s.ready[copied:], n+copied
	}
	if len(s.ready) > 0 {
		return n, nil
	}
	return n, s.err
}

func (s *scrubber) advance() {
	piece, err := s.source.ReadSlice('"')
	if !errors.Is(err, bufio.ErrBufferFull) {
		s.err = err
	}
	s.ready = piece
	switch {
	case s.inValue:
		s.ready = s.withoutToken(piece, err == nil)
	case s.named != "" && string(bytes.Trim(piece, " \t\r\n\"")) == ":":
		s.inValue, s.dropping = true, s.named != "download_url"
	default:
		s.named = ""
		switch string(piece) {
		case `temp_clone_token"`, `runners_token"`, `download_url"`:
			s.named = string(piece[:len(piece)-1])
		}
	}
}

// withoutToken keeps nothing of a token, and of a signed address what comes before its query.
func (s *scrubber) withoutToken(piece []byte, last bool) []byte {
	kept, _, signed := bytes.Cut(bytes.TrimSuffix(piece, []byte(`"`)), []byte("?"))
	if s.dropping {
		kept = nil
	}
	s.dropping = s.dropping || signed
	if last {
		s.named, s.inValue = "", false
		return append(slices.Clip(kept), '"')
	}
	return kept
}

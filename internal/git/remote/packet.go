package remote

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Git's protocols are made of packets, each of which begins with its length. These two have no content.
const (
	flush       = "0000"
	responseEnd = "0002"
	maxPacket   = 1 << 16
)

var errNotGit = errors.New("the answer is not in git's protocol")

// packets reads them one at a time.
type packets struct {
	from   io.Reader
	buffer []byte
}

func newPackets(from io.Reader) *packets { return &packets{from, make([]byte, maxPacket)} }

// next returns a packet with its length. It is valid until the next call.
func (p *packets) next() ([]byte, error) {
	header := p.buffer[:len(flush)]
	if _, err := io.ReadFull(p.from, header); err != nil {
		return nil, err
	}
	size, err := strconv.ParseUint(string(header), 16, 16)
	if err != nil {
		return nil, errNotGit
	}
	whole := p.buffer[:max(int(size), len(header))]
	_, err = io.ReadFull(p.from, whole[len(header):])
	return whole, err
}

// each calls visit with the content of each packet up to a flush.
func (p *packets) each(visit func(content []byte) error) error {
	for {
		whole, err := p.next()
		if err != nil || string(whole) == flush {
			return err
		}
		if err := visit(whole[len(flush):]); err != nil {
			return err
		}
	}
}

// section makes a packet of each line, and ends them with a flush.
func section(lines ...string) string {
	var b strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&b, "%04x%s", len(flush)+len(line), line)
	}
	return b.String() + flush
}

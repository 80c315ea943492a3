package logfile

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
)

// Stored output is a run of frames: a byte for the format's version, a byte
// for the stream, two for the length, and the data. A last, empty frame of
// stream Capped says that more was printed than stored.
const (
	Stdout byte = iota
	Stderr
	Capped

	HeaderSize = 4
	MaxFrame   = 1<<16 - 1
	OutputCap  = 64 << 20
)

// StreamNames are the names of Stdout and Stderr.
var StreamNames = [...]string{Stdout: "stdout", Stderr: "stderr"}

// AppendFrame appends a frame that holds data, of at most MaxFrame bytes.
func AppendFrame(to []byte, stream byte, data []byte) []byte {
	return append(binary.BigEndian.AppendUint16(append(to, Version, stream), uint16(len(data))), data...)
}

// Stored is the size and digest of a unit's stored output so far, or of its activity.
type Stored struct {
	Bytes  int64  `json:"bytes"`
	Digest string `json:"digest"`
}

// Digests hashes each stream apart, so that the result does not depend on how
// writes were split, and the headers apart, to cover their order too.
type Digests struct {
	Streams [Capped]hash.Hash
	headers hash.Hash
}

// NewDigests returns the digests of no output.
func NewDigests() Digests { return Digests{[...]hash.Hash{sha256.New(), sha256.New()}, sha256.New()} }

// Add takes in a stored frame.
func (d Digests) Add(frame []byte) {
	d.headers.Write(frame[:HeaderSize])
	if stream := frame[1]; stream != Capped {
		d.Streams[stream].Write(frame[HeaderSize:])
	}
}

// Stored is the digest of the frames so far.
func (d Digests) Stored() string { return combine(d.Streams[Stdout], d.Streams[Stderr], d.headers) }

// Printed returns the digest of each stream, and of the two together.
func (d Digests) Printed() (stdout, stderr, both string) {
	return Digest(d.Streams[Stdout]), Digest(d.Streams[Stderr]), combine(d.Streams[:]...)
}

func combine(parts ...hash.Hash) string {
	all := sha256.New()
	for _, part := range parts {
		all.Write(part.Sum(nil))
	}
	return Digest(all)
}

// Digest spells the SHA-256 that h has so far.
func Digest(h hash.Hash) string { return "sha256:" + hex.EncodeToString(h.Sum(nil)) }

// FrameReader reads stored output, which may still be growing.
type FrameReader struct {
	Path string
	// Offset counts the bytes of the frames read.
	Offset int64

	file   *os.File
	buffer *bufio.Reader
}

// Next returns a frame with its header, or nil if no whole frame is there yet.
func (r *FrameReader) Next() (frame []byte, err error) {
	if r.file == nil {
		if r.file, err = os.Open(r.Path); err != nil {
			return nil, err
		}
		r.buffer = bufio.NewReaderSize(r.file, 2*(HeaderSize+MaxFrame))
	}
	if frame, err = r.buffer.Peek(HeaderSize); err == nil {
		if frame[0] != Version || frame[1] > Capped {
			return nil, fmt.Errorf("%s: byte %d is damaged, or from a later version; run \"supervisor audit verify\"", r.Path, r.Offset)
		}
		frame, err = r.buffer.Peek(HeaderSize + int(binary.BigEndian.Uint16(frame[2:])))
	}
	if errors.Is(err, io.EOF) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	r.Offset += int64(len(frame))
	_, err = r.buffer.Discard(len(frame))
	return frame, err
}

// Close releases the file.
func (r *FrameReader) Close() {
	if r.file != nil {
		r.file.Close()
	}
}

// OutputAround returns, for each OutputAt of a unit's events, what the unit
// printed within reach bytes before it and after it.
func OutputAround(path string, offsets []int64, reach int64) (before, after [][]byte, err error) {
	frames := &FrameReader{Path: path}
	defer frames.Close()
	before, after = make([][]byte, len(offsets)), make([][]byte, len(offsets))
	var end int64
	for _, at := range offsets {
		end = max(end, at+reach)
	}
	for frames.Offset < end {
		frame, err := frames.Next()
		if frame == nil {
			return before, after, err
		}
		data := frame[HeaderSize:]
		size := int64(len(data))
		start := frames.Offset - size
		part := func(from, to int64) []byte { return data[min(max(from-start, 0), size):min(max(to-start, 0), size)] }
		for i, at := range offsets {
			before[i] = append(before[i], part(at-reach, at)...)
			after[i] = append(after[i], part(at, at+reach)...)
		}
	}
	return before, after, nil
}

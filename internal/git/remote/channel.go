package remote

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
)

// The names in the directory that a unit is shown.
const (
	helperName   = "git-remote-" + transport
	transferName = "git-lfs-" + transport
	socketName   = "socket"
	// transport is what git and Git LFS know the two programs by.
	transport = "supervisor"
)

// service is what one connection of the unit's is for.
type service string

const (
	probing     service = "probe"
	fetching    service = "fetch"
	pushing     service = "push"
	downloading service = "download"
	uploading   service = "upload"
)

// request opens a connection. Its Name and URL only pick one of the host's remotes.
type request struct {
	Service   service
	Name, URL string
}

// order is a batch of refs to push.
type order struct {
	Updates        []update
	Options        []string
	Atomic, DryRun bool
}

// update has no ID if it deletes the ref.
type update struct{ Ref, ID string }

// need is a commit that the host wants sent, with the links to those of Ancestors that it descends from.
type need struct {
	ID        string
	Ancestors []string
}

// object is one of Git LFS.
type object struct {
	ID   string
	Size int64
}

// The kinds of frame.
const (
	frameValue = 'v'
	frameData  = 'd'
	frameEnd   = 'e'
	// frameNote is a line for the unit's stderr, and frameError ends a connection.
	frameNote  = 'n'
	frameError = 'x'

	maxFrame = 1 << 20
)

// channel carries values, streams of data and messages between the helper and the host. It reads and writes the streams.
type channel struct {
	socket  *os.File
	from    *bufio.Reader
	sending sync.Mutex
	// notes takes the other side's lines.
	notes io.Writer
	// unread is the rest of the latest frame, which lies in buffer.
	buffer, unread []byte
}

func newChannel(socket *os.File, notes io.Writer) *channel {
	return &channel{socket: socket, from: bufio.NewReader(socket), notes: notes}
}

func (c *channel) put(kind byte, payload []byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	_, err := c.socket.Write(append(binary.BigEndian.AppendUint32([]byte{kind}, uint32(len(payload))), payload...))
	return err
}

func (c *channel) next() (kind byte, payload []byte, err error) {
	for {
		var header [5]byte
		if _, err := io.ReadFull(c.from, header[:]); err != nil {
			return 0, nil, errHungUp
		}
		size := int(binary.BigEndian.Uint32(header[1:]))
		if size > maxFrame {
			return 0, nil, fmt.Errorf("a message is past the limit of %d KiB", maxFrame>>10)
		}
		c.buffer = slices.Grow(c.buffer[:0], size)[:size]
		if _, err := io.ReadFull(c.from, c.buffer); err != nil {
			return 0, nil, errHungUp
		}
		switch header[0] {
		case frameNote:
			fmt.Fprintf(c.notes, "%s\n", c.buffer)
		case frameError:
			return 0, nil, errors.New(string(c.buffer))
		default:
			return header[0], c.buffer, nil
		}
	}
}

var (
	errHungUp    = errors.New("the connection between the unit and the supervisor has ended")
	errOutOfTurn = errors.New("a message between the unit and the supervisor came out of turn")
)

func send[T any](c *channel, value T) error {
	payload, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return c.put(frameValue, payload)
}

func receive[T any](c *channel) (value T, err error) {
	kind, payload, err := c.next()
	if err != nil {
		return value, err
	} else if kind != frameValue {
		return value, errOutOfTurn
	}
	err = json.Unmarshal(payload, &value)
	return value, err
}

// Read returns io.EOF at the end of each stream.
func (c *channel) Read(p []byte) (int, error) {
	for len(c.unread) == 0 {
		kind, payload, err := c.next()
		switch {
		case err != nil:
			return 0, err
		case kind == frameEnd:
			return 0, io.EOF
		case kind != frameData:
			return 0, errOutOfTurn
		}
		c.unread = payload
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

func (c *channel) Write(p []byte) (int, error) {
	for part := range slices.Chunk(p, maxFrame) {
		if err := c.put(frameData, part); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}

// end ends a stream.
func (c *channel) end() error { return c.put(frameEnd, nil) }

// stream sends a whole one.
func (c *channel) stream(from io.Reader) error {
	if _, err := io.Copy(c, from); err != nil {
		return err
	}
	return c.end()
}

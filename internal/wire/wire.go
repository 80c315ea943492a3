// Package wire carries typed messages, and open files with them, between the
// supervisor's own processes. It avoids package net, whose set-up would delay
// the start of every unit's init.
package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"
	"syscall"
)

const (
	headerSize = 4
	maxMessage = 64 << 20
	maxFiles   = 4
)

// Conn sends Out and receives In. Send is safe for concurrent use.
type Conn[Out, In any] struct {
	socket  *os.File
	sending sync.Mutex
	buffer  bytes.Buffer
	encoder *gob.Encoder
	arrived bytes.Buffer
	decoder *gob.Decoder
}

// New takes over a connected, non-blocking socket.
func New[Out, In any](socket *os.File) *Conn[Out, In] {
	c := &Conn[Out, In]{socket: socket}
	c.encoder, c.decoder = gob.NewEncoder(&c.buffer), gob.NewDecoder(&c.arrived)
	return c
}

// Prepare does ahead of time what delays the first Send of a T in a process.
func Prepare[T any]() {
	_ = gob.NewEncoder(io.Discard).Encode(new(T)) // Send would fail too.
}

// Send writes one message. The files stay open here too.
func (c *Conn[Out, In]) Send(message Out, files ...*os.File) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	c.buffer.Reset()
	c.buffer.Write(make([]byte, headerSize))
	if err := c.encoder.Encode(message); err != nil {
		return err
	}
	frame := c.buffer.Bytes()
	binary.LittleEndian.PutUint32(frame, uint32(len(frame)-headerSize))
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, file := range files {
			fds[i] = int(file.Fd())
		}
		rights = syscall.UnixRights(fds...)
	}
	var sent int
	err := retry(c.socket, syscall.RawConn.Write, func(fd int) (err error) {
		sent, err = syscall.SendmsgN(fd, frame, rights, nil, syscall.MSG_NOSIGNAL)
		return err
	})
	runtime.KeepAlive(files)
	if err == nil && sent < len(frame) {
		_, err = c.socket.Write(frame[sent:])
	}
	return err
}

// Receive reads one message. It returns io.EOF once the peer is gone.
func (c *Conn[Out, In]) Receive() (message In, files []*os.File, err error) {
	header, control := make([]byte, headerSize), make([]byte, syscall.CmsgSpace(4*maxFiles))
	var n, controlSize int
	err = retry(c.socket, syscall.RawConn.Read, func(fd int) (err error) {
		n, controlSize, _, _, err = syscall.Recvmsg(fd, header, control, syscall.MSG_CMSG_CLOEXEC)
		return err
	})
	if err != nil {
		return message, nil, err
	}
	if files, err = receivedFiles(control[:controlSize]); err == nil {
		_, err = io.ReadFull(c.socket, header[n:])
	}
	size := binary.LittleEndian.Uint32(header)
	if err == nil && size > maxMessage {
		err = fmt.Errorf("a message of %d bytes is past the limit of %d", size, maxMessage)
	}
	if err == nil {
		_, err = io.CopyN(&c.arrived, c.socket, int64(size))
	}
	if err == nil {
		err = c.decoder.Decode(&message)
	}
	if err != nil {
		return message, nil, errors.Join(err, CloseAll(files))
	}
	return message, files, nil
}

func receivedFiles(control []byte) ([]*os.File, error) {
	messages, err := syscall.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := syscall.ParseUnixRights(&messages[0])
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), "received")
	}
	return files, err
}

// Close ends the connection, and any Receive that waits on it.
func (c *Conn[Out, In]) Close() error { return c.socket.Close() }

// CloseAll closes files that came with a message, or went with one.
func CloseAll(files []*os.File) error {
	var err error
	for _, file := range files {
		err = errors.Join(err, file.Close())
	}
	return err
}

package parcel

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	// pieceSize is the most that Kubernetes keeps in one Secret.
	pieceSize = 1 << 20
	// MaxCompressed bounds what one job puts in the cluster's database.
	MaxCompressed = 64 << 20
	// window bounds the memory that a pod needs to read the pieces.
	window = 4 << 20
)

// The errors of Split and Join.
var (
	ErrTooLarge = errors.New("it is too large to send")
	ErrNoPieces = errors.New("the pod was sent none")
)

// Piece is a part of a compressed stream that fits a Secret. A pod finds it as a file of that name.
type Piece struct {
	Name    string
	Content []byte
}

func pieceName(stream string, number int) string { return fmt.Sprintf("%s-%d", stream, number) }

// Split compresses the stream that write makes, and cuts it into pieces.
func Split(stream string, write func(io.Writer) error) (pieces []Piece, err error) {
	var all boundedBuffer
	compressor, err := zstd.NewWriter(&all, zstd.WithWindowSize(window))
	if err != nil {
		return nil, err
	}
	err = write(compressor)
	if err := cmp.Or(compressor.Close(), err); err != nil {
		return nil, err
	}
	for content := range slices.Chunk(all.Bytes(), pieceSize) {
		pieces = append(pieces, Piece{pieceName(stream, len(pieces)), content})
	}
	return pieces, nil
}

type boundedBuffer struct{ bytes.Buffer }

func (b *boundedBuffer) Write(data []byte) (int, error) {
	if b.Len()+len(data) > MaxCompressed {
		return 0, ErrTooLarge
	}
	return b.Buffer.Write(data)
}

// Join gives read the stream whose pieces are in dir, or returns ErrNoPieces.
func Join(dir, stream string, read func(io.Reader) error) error {
	var pieces []io.Reader
	for {
		piece, err := os.Open(filepath.Join(dir, pieceName(stream, len(pieces))))
		if errors.Is(err, fs.ErrNotExist) {
			break
		} else if err != nil {
			return err
		}
		defer piece.Close()
		pieces = append(pieces, piece)
	}
	if len(pieces) == 0 {
		return ErrNoPieces
	}
	whole, err := zstd.NewReader(io.MultiReader(pieces...), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
	if err != nil {
		return err
	}
	defer whole.Close()
	if err := read(whole); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, whole) // The checksum comes last.
	return err
}

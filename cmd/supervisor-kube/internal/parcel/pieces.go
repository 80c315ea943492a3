package parcel

import (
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
	// window bounds the memory that a pod needs to read a stream.
	window = 4 << 20
)

// ErrNoPieces is for a stream that a pod was not sent in Secrets.
var ErrNoPieces = errors.New("the pod was sent none")

// Piece is a part of a compressed stream that fits a Secret. A pod finds it as a file of that name.
type Piece struct {
	Name    string
	Content []byte
}

func pieceName(stream string, number int) string { return fmt.Sprintf("%s-%d", stream, number) }

// Compress writes the stream that write makes.
func Compress(to io.Writer, write func(io.Writer) error) error {
	compressor, err := zstd.NewWriter(to, zstd.WithWindowSize(window))
	if err != nil {
		return err
	}
	return cmp.Or(write(compressor), compressor.Close())
}

// Split cuts a compressed stream into pieces.
func Split(stream string, compressed []byte) (pieces []Piece) {
	for content := range slices.Chunk(compressed, pieceSize) {
		pieces = append(pieces, Piece{pieceName(stream, len(pieces)), content})
	}
	return pieces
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
	return Expand(io.MultiReader(pieces...), read)
}

// Expand gives read the stream that was compressed.
func Expand(compressed io.Reader, read func(io.Reader) error) error {
	whole, err := zstd.NewReader(compressed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(window))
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

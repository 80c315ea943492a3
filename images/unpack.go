package images

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const parallelFetches = 3

// unpack applies each layer to root while the later ones are still arriving.
func (in *intake) unpack(ctx context.Context, root string, layers []ocispec.Descriptor, sums []digest.Digest) error {
	if err := os.Mkdir(root, 0o755); err != nil {
		return err
	} else if err := os.Chmod(root, 0o755); err != nil {
		return err
	}
	queue, arrived := make(chan int, len(layers)), make([]chan error, len(layers))
	for i, layer := range layers {
		in.progress.Total.Add(layer.Size)
		arrived[i] = make(chan error, 1)
		queue <- i
	}
	close(queue)
	var fetchers sync.WaitGroup
	defer fetchers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for range parallelFetches {
		fetchers.Go(func() {
			for i := range queue {
				arrived[i] <- in.fetch(ctx, layers[i])
			}
		})
	}
	for i, layer := range layers {
		err := <-arrived[i]
		if err == nil {
			err = in.apply(ctx, root, layer, sums[i])
		}
		if err != nil {
			return fmt.Errorf("layer %d of %d: %w", i+1, len(layers), err)
		}
	}
	return nil
}

// apply checks the layer against sum, by which other images will share it.
func (in *intake) apply(ctx context.Context, root string, layer ocispec.Descriptor, sum digest.Digest) error {
	blob, err := in.blobs.ReaderAt(ctx, layer)
	if err != nil {
		return fmt.Errorf("it is missing or damaged: %w", err)
	}
	defer blob.Close()
	plain, err := compression.DecompressStream(io.TeeReader(content.NewReader(blob), counter{&in.progress.Unpacked}))
	if err != nil {
		return err
	}
	defer plain.Close()
	verifier := sum.Verifier()
	entries := io.TeeReader(plain, verifier)
	if _, err := archive.Apply(ctx, root, entries, archive.WithNoSameOwner(), archive.WithFilter(disarm)); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, entries); err != nil {
		return err
	}
	if !verifier.Verified() {
		return errors.New("its content does not match its digest; get the image again")
	}
	return nil
}

// disarm makes an entry one that any user can create, and that gives no rights.
func disarm(header *tar.Header) (keep bool, err error) {
	// Extended attributes carry file capabilities, and orders to overlayfs.
	header.PAXRecords = nil
	header.Mode &= 0o1777
	switch header.Typeflag {
	case tar.TypeChar, tar.TypeBlock, tar.TypeFifo:
		return false, nil
	case tar.TypeDir:
		// Without root, nothing could be added to it, nor the image removed.
		header.Mode |= 0o700
	case tar.TypeGNUSparse:
		header.Typeflag = tar.TypeReg
	}
	return true, nil
}

type counter struct{ bytes *atomic.Int64 }

func (c counter) Write(p []byte) (int, error) {
	c.bytes.Add(int64(len(p)))
	return len(p), nil
}

// treeSize counts a file with many names once.
func treeSize(root string) (size int64, err error) {
	seen := map[uint64]bool{}
	err = filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if inode := info.Sys().(*syscall.Stat_t).Ino; !seen[inode] {
			seen[inode] = true
			size += info.Size()
		}
		return nil
	})
	return size, err
}

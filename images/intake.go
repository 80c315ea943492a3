package images

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/plugins/content/local"
	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// maxDocument bounds a manifest or a configuration, which is read into memory.
const maxDocument = 4 << 20

// Progress counts the bytes of an image's layers, and may be read at any time.
// Pull and Import also take nil.
type Progress struct {
	Total, Fetched, Unpacked atomic.Int64
}

// intake takes images from an archive or a registry into the store.
type intake struct {
	work
	dir      Store
	blobs    content.Store
	progress *Progress
	// fetch puts a blob into blobs. An archive's are all there already.
	fetch   func(context.Context, ocispec.Descriptor) error
	records []Record
	// roots are those of the records, held until the index names them.
	roots []*os.File
}

func newIntake(dir Store, progress *Progress) (*intake, error) {
	w, err := newWork(dir)
	if err != nil {
		return nil, err
	}
	in := &intake{work: w, dir: dir, progress: cmp.Or(progress, new(Progress))}
	if in.blobs, err = local.NewStore(w.path("blobs")); err != nil {
		w.discard()
		return nil, err
	}
	return in, nil
}

func (in *intake) close() {
	for _, root := range in.roots {
		_ = root.Close()
	}
	in.discard()
}

// ReaderAt makes the intake a content.Provider of manifests and configurations.
func (in *intake) ReaderAt(ctx context.Context, desc ocispec.Descriptor) (content.ReaderAt, error) {
	tooLarge := fmt.Errorf("a manifest or configuration is larger than %d MiB", maxDocument>>20)
	if desc.Size > maxDocument {
		return nil, tooLarge
	}
	if err := in.fetch(ctx, desc); err != nil {
		return nil, err
	}
	blob, err := in.blobs.ReaderAt(ctx, desc)
	if err == nil && blob.Size() > maxDocument {
		return nil, errors.Join(tooLarge, blob.Close())
	}
	return blob, err
}

func (in *intake) readJSON(ctx context.Context, desc ocispec.Descriptor, into any) error {
	document, err := content.ReadBlob(ctx, in, desc)
	if err != nil {
		return err
	}
	return json.Unmarshal(document, into)
}

// describe finds this machine's variant of an image.
func (in *intake) describe(ctx context.Context, desc ocispec.Descriptor) (layers []ocispec.Descriptor, config ocispec.Image, err error) {
	manifest, err := images.Manifest(ctx, in, desc, thisPlatform())
	if errdefs.IsNotFound(err) {
		return nil, config, fmt.Errorf("it has no variant for %s: %w", platforms.Format(platforms.DefaultSpec()), err)
	}
	if err != nil {
		return nil, config, err
	}
	if !images.IsConfigType(manifest.Config.MediaType) {
		return nil, config, fmt.Errorf("it is an artifact of type %q, not a container image", manifest.Config.MediaType)
	}
	if err := in.readJSON(ctx, manifest.Config, &config); err != nil {
		return nil, config, fmt.Errorf("read its configuration: %w", err)
	}
	if config.Architecture != "" && !thisPlatform().Match(config.Platform) {
		return nil, config, fmt.Errorf("it is built for %s; get one for %s", platforms.Format(config.Platform), platforms.Format(platforms.DefaultSpec()))
	}
	sums := config.RootFS.DiffIDs
	if len(sums) == 0 || len(sums) != len(manifest.Layers) || slices.ContainsFunc(sums, func(d digest.Digest) bool { return d.Validate() != nil }) {
		return nil, config, errors.New("its configuration does not list its layers; build it again")
	}
	return manifest.Layers, config, nil
}

// add unpacks an image, unless the store has its layers already.
func (in *intake) add(ctx context.Context, ref string, desc ocispec.Descriptor) error {
	layers, config, err := in.describe(ctx, desc)
	if err != nil {
		return err
	}
	r := Record{
		Ref: ref, Digest: desc.Digest.String(), Layers: identity.ChainID(config.RootFS.DiffIDs), Added: time.Now().UTC().Truncate(time.Second),
		Env: config.Config.Env, Entrypoint: config.Config.Entrypoint, Cmd: config.Config.Cmd,
		Dir: config.Config.WorkingDir, Ports: tcpPorts(config.Config),
	}
	root, err := in.holdRoot(r.Layers)
	if errors.Is(err, fs.ErrNotExist) {
		if err = in.unpack(ctx, in.path(r.Layers.Encoded()), layers, config.RootFS.DiffIDs); err == nil {
			root, err = in.holdRoot(r.Layers)
		}
	}
	if err != nil {
		return err
	}
	in.roots = append(in.roots, root)
	if r.Size, err = treeSize(root.Name()); err != nil {
		return err
	}
	in.records = append(in.records, r)
	return nil
}

// holdRoot locks the root file system of these layers, stored or just unpacked.
func (in *intake) holdRoot(layers digest.Digest) (*os.File, error) {
	s, err := openIndex(in.dir, safefs.Shared)
	if err != nil {
		return nil, err
	}
	defer s.close()
	root, err := safefs.Lock(rootPath(in.dir, layers), safefs.Shared)
	if errors.Is(err, fs.ErrNotExist) {
		return safefs.Lock(in.path(layers.Encoded()), safefs.Shared)
	}
	return root, err
}

// commit puts all the images into the store, or none.
func (in *intake) commit() error {
	// The index must never name files that a power cut could still take.
	if err := unix.Syncfs(int(in.hold.Fd())); err != nil {
		return err
	}
	return editIndex(in.dir, func(s *index) error {
		for i, r := range in.records {
			// If it is there already, an equal one was quicker.
			if _, err := os.Lstat(rootPath(in.dir, r.Layers)); err != nil {
				if err := safefs.Rename(in.roots[i].Name(), rootPath(in.dir, r.Layers)); err != nil {
					return err
				}
			}
			s.drop(r.Ref)
			s.Images = append(s.Images, r)
		}
		return nil
	})
}

func tcpPorts(config ocispec.ImageConfig) (ports []uint16) {
	for exposed := range config.ExposedPorts {
		if number, err := strconv.ParseUint(strings.TrimSuffix(exposed, "/tcp"), 10, 16); err == nil && number > 0 {
			ports = append(ports, uint16(number))
		}
	}
	slices.Sort(ports)
	return slices.Compact(ports)
}

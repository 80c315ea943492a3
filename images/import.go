package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/containerd/v2/core/images/archive"
	"github.com/containerd/containerd/v2/pkg/archive/compression"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Archive is an OCI layout or the output of "docker save", as a tar stream
// that may be compressed.
type Archive struct {
	io.Reader
	// File names the image, if neither Name nor the archive does.
	File string
	// Name, if not empty, replaces the name of the archive's one image.
	Name string
}

// Import stores the images of an archive.
func (dir Store) Import(ctx context.Context, a Archive, progress *Progress) ([]Record, error) {
	if a.Name != "" {
		if _, err := parseRef(a.Name); err != nil {
			return nil, err
		}
	}
	in, err := newIntake(dir, progress)
	if err != nil {
		return nil, err
	}
	defer in.close()
	in.fetch = func(_ context.Context, desc ocispec.Descriptor) error {
		if images.IsLayerType(desc.MediaType) {
			in.progress.Fetched.Add(desc.Size)
		}
		return nil
	}
	entries, err := in.readArchive(ctx, a)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		ref, err := a.nameOf(entry)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(in.records, func(r Record) bool { return r.Ref == ref }); i >= 0 {
			if in.records[i].Digest == entry.Digest.String() {
				continue
			}
			return nil, fmt.Errorf("several of its images would be named %s; save each with a name, or alone", ref)
		}
		if err := in.add(ctx, ref, entry); err != nil {
			return nil, fmt.Errorf("image %s: %w", ref, err)
		}
	}
	return in.records, in.commit()
}

// readArchive takes in the blobs, and returns the images for this machine.
func (in *intake) readArchive(ctx context.Context, a Archive) ([]ocispec.Descriptor, error) {
	var index ocispec.Index
	var desc ocispec.Descriptor
	plain, err := compression.DecompressStream(a)
	if err == nil {
		defer plain.Close()
		desc, err = archive.ImportIndex(ctx, in.blobs, plain)
	}
	if err == nil {
		err = in.readJSON(ctx, desc, &index)
	}
	if _, ours := errors.AsType[*fs.PathError](err); ours {
		return nil, err
	}
	if err != nil {
		return nil, fmt.Errorf("not a whole image archive (%w); make one with \"docker save\", or as a tar of an OCI layout", err)
	}
	entries := slices.DeleteFunc(index.Manifests, func(d ocispec.Descriptor) bool {
		attestation := d.Annotations[images.AnnotationManifestSubject] != ""
		return attestation || d.Platform != nil && d.Platform.Architecture != "" && !thisPlatform().Match(*d.Platform)
	})
	if len(entries) == 0 {
		return nil, fmt.Errorf("it has no image for %s; save one for this platform", platforms.Format(platforms.DefaultSpec()))
	}
	return entries, nil
}

func (a Archive) nameOf(entry ocispec.Descriptor) (string, error) {
	name := cmp.Or(a.Name, entry.Annotations[images.AnnotationImageName])
	if name == "" {
		// By the OCI specification this is a tag, but many tools put a whole name here.
		name = entry.Annotations[ocispec.AnnotationRefName]
		if !strings.ContainsAny(name, "/:@") {
			stem, _, _ := strings.Cut(filepath.Base(a.File), ".")
			name = strings.ToLower(stem) + ":" + cmp.Or(name, "latest")
		}
	}
	named, err := parseRef(name)
	if err != nil {
		return "", errors.New("its image has no usable name; give one with --name")
	}
	if canonical, ok := named.(reference.Canonical); ok && canonical.Digest() != entry.Digest {
		return "", fmt.Errorf("the image named %s has another digest; give it a name with --name", reference.FamiliarString(named))
	}
	return reference.FamiliarString(named), nil
}

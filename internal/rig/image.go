package rig

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

// Entry is a member of a tar stream.
type Entry struct {
	tar.Header
	Content []byte
}

// File is an entry for an ordinary file.
func File(name, content string) Entry {
	return Entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}, []byte(content)}
}

// Tar packs entries.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var packed bytes.Buffer
	w := tar.NewWriter(&packed)
	for _, entry := range entries {
		entry.Size = int64(len(entry.Content))
		Must(t, w.WriteHeader(&entry.Header))
		_, err := w.Write(entry.Content)
		Must(t, err)
	}
	Must(t, w.Close())
	return packed.Bytes()
}

// Gzip compresses content.
func Gzip(t testing.TB, content []byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	w, err := gzip.NewWriterLevel(&packed, gzip.BestSpeed)
	Must(t, err)
	_, err = w.Write(content)
	Must(t, err)
	Must(t, w.Close())
	return packed.Bytes()
}

// Image is a container image to pack into an archive.
type Image struct {
	Name   string
	Config ocispec.Image
	Layers [][]byte // tar streams
}

// NewImage makes an image for this machine.
func NewImage(name string, layers ...[]byte) Image {
	i := Image{Name: name, Layers: layers}
	i.Config.OS, i.Config.Architecture, i.Config.RootFS.Type = "linux", runtime.GOARCH, "layers"
	for _, layer := range layers {
		i.Config.RootFS.DiffIDs = append(i.Config.RootFS.DiffIDs, digest.FromBytes(layer))
	}
	return i
}

// Busybox makes an image of the busybox-static package, with any further
// entries as a second layer. Its only account is root, and its command is sh.
func Busybox(t testing.TB, name string, more ...Entry) Image {
	t.Helper()
	const program = "/bin/busybox"
	binary, err := os.ReadFile(program)
	Must(t, err)
	applets, err := exec.Command(program, "--list").Output()
	Must(t, err)
	entries := []Entry{
		{tar.Header{Name: "bin/busybox", Typeflag: tar.TypeReg, Mode: 0o755}, binary},
		{Header: tar.Header{Name: "tmp", Typeflag: tar.TypeDir, Mode: 0o1777}},
		File("etc/passwd", "root:x:0:0:root:/root:/bin/sh\n"), File("etc/group", "root:x:0:\n"),
	}
	for applet := range strings.FieldsSeq(string(applets)) {
		if applet != "busybox" {
			entries = append(entries, Entry{Header: tar.Header{Name: "bin/" + applet, Typeflag: tar.TypeSymlink, Linkname: "busybox"}})
		}
	}
	i := NewImage(name, Tar(t, entries...), Tar(t, more...))
	i.Config.Config = ocispec.ImageConfig{Env: []string{"PATH=/bin"}, Cmd: []string{"sh"}}
	return i
}

// Blobs are the contents of an OCI layout or a registry.
type Blobs map[digest.Digest][]byte

// Add stores a blob.
func (b Blobs) Add(mediaType string, content []byte) ocispec.Descriptor {
	sum := digest.FromBytes(content)
	b[sum] = content
	return ocispec.Descriptor{MediaType: mediaType, Digest: sum, Size: int64(len(content))}
}

// AddImage stores an image, and returns its manifest.
func (b Blobs) AddImage(t testing.TB, i Image) ocispec.Descriptor {
	t.Helper()
	manifest := ocispec.Manifest{
		Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageManifest,
		Config: b.Add(ocispec.MediaTypeImageConfig, marshal(t, i.Config)),
	}
	for _, layer := range i.Layers {
		manifest.Layers = append(manifest.Layers, b.Add(ocispec.MediaTypeImageLayerGzip, Gzip(t, layer)))
	}
	desc := b.Add(manifest.MediaType, marshal(t, manifest))
	desc.Platform = &i.Config.Platform
	if i.Name != "" {
		desc.Annotations = map[string]string{ocispec.AnnotationRefName: i.Name}
	}
	return desc
}

// AddIndex stores a list of manifests.
func (b Blobs) AddIndex(t testing.TB, manifests ...ocispec.Descriptor) ocispec.Descriptor {
	t.Helper()
	index := ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, MediaType: ocispec.MediaTypeImageIndex, Manifests: manifests}
	return b.Add(index.MediaType, marshal(t, index))
}

// Layout packs the blobs as an OCI archive of these manifests.
func (b Blobs) Layout(t testing.TB, manifests ...ocispec.Descriptor) []byte {
	t.Helper()
	entries := []Entry{File("oci-layout", `{"imageLayoutVersion":"1.0.0"}`), File("index.json", string(b[b.AddIndex(t, manifests...).Digest]))}
	for sum, content := range b {
		entries = append(entries, File(path.Join("blobs/sha256", sum.Encoded()), string(content)))
	}
	return Tar(t, entries...)
}

// OCI packs the image as an OCI archive.
func (i Image) OCI(t testing.TB) []byte {
	t.Helper()
	blobs := Blobs{}
	return blobs.Layout(t, blobs.AddImage(t, i))
}

// Docker packs the image as "docker save" did before Docker 25.
func (i Image) Docker(t testing.TB) []byte {
	t.Helper()
	manifest := struct {
		Config           string
		RepoTags, Layers []string
	}{Config: "config.json", RepoTags: strings.Fields(i.Name)}
	entries := []Entry{File(manifest.Config, string(marshal(t, i.Config)))}
	for _, layer := range i.Layers {
		name := digest.FromBytes(layer).Encoded() + "/layer.tar"
		manifest.Layers, entries = append(manifest.Layers, name), append(entries, File(name, string(layer)))
	}
	return Tar(t, append(entries, File("manifest.json", "["+string(marshal(t, manifest))+"]"))...)
}

// Import puts an image, whose name must have a tag, into the rig's store.
func (r *Rig) Import(i Image) {
	r.T.Helper()
	archive := filepath.Join(r.Root, "image.tar")
	Must(r.T, os.WriteFile(archive, i.OCI(r.T), 0o644))
	r.Run("image", "import", archive).Want(0)
}

func marshal[T any](t testing.TB, value T) []byte {
	t.Helper()
	content, err := json.Marshal(value)
	Must(t, err)
	return content
}

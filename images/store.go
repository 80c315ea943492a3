// Package images keeps the OCI images that units can run in.
//
// A [Store] takes images from a registry or an archive, checks each layer
// against its digest, and keeps them unpacked in the state directory. It needs
// neither root nor a daemon. A workload then names an image with "image".
package images

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

const indexVersion = 1

// Store is the images of one state directory, given by that directory's path.
// Any number of processes may use it at once.
type Store string

// DefaultStore returns the store that the supervisor command uses for this user.
func DefaultStore() (Store, error) {
	dir, err := state.Open()
	return Store(dir), err
}

func (dir Store) path(names ...string) string {
	return filepath.Join(string(dir), "images", filepath.Join(names...))
}

// Record describes an image in the store.
type Record struct {
	Ref    string `json:"ref"`
	Digest string `json:"digest"`
	// Layers names the root file system, which images with equal layers share.
	Layers digest.Digest `json:"layers"`
	// Size is the sum of its files.
	Size       int64     `json:"size"`
	Added      time.Time `json:"added"`
	Env        []string  `json:"env,omitempty"`
	Entrypoint []string  `json:"entrypoint,omitempty"`
	Cmd        []string  `json:"cmd,omitempty"`
	Dir        string    `json:"dir,omitempty"`
	// Ports are the TCP ports that it exposes.
	Ports []uint16 `json:"ports,omitempty"`
}

// Image is an image in use. Its root file system belongs to the caller, holds
// no device and no setuid file, and must not be written to.
type Image struct {
	Ref, Digest, Rootfs  string
	Env, Entrypoint, Cmd []string
	// Dir and Ports are as in its Record.
	Dir   string
	Ports []uint16

	hold *os.File
}

// Close lets the image be removed.
func (i *Image) Close() error { return i.hold.Close() }

// Open returns a stored image, which stays until it is closed.
func (dir Store) Open(ref string) (*Image, error) {
	s, err := openIndex(dir, safefs.Shared)
	if err != nil {
		return nil, err
	}
	defer s.close()
	r, err := s.find(ref)
	if err != nil {
		return nil, err
	}
	hold, err := safefs.Lock(rootPath(dir, r.Layers), safefs.Shared)
	if err != nil {
		return nil, fmt.Errorf("image %s is damaged: %w; pull or import it again", r.Ref, err)
	}
	return &Image{Ref: r.Ref, Digest: r.Digest, Rootfs: hold.Name(), Env: r.Env, Entrypoint: r.Entrypoint, Cmd: r.Cmd, Dir: r.Dir, Ports: r.Ports, hold: hold}, nil
}

// Has says whether an image can be opened.
func (dir Store) Has(ref string) bool {
	image, err := dir.Open(ref)
	return err == nil && image.Close() == nil
}

// List returns the stored images, sorted by name.
func (dir Store) List() ([]Record, error) {
	s, err := openIndex(dir, safefs.Shared)
	if err != nil {
		return nil, err
	}
	defer s.close()
	return s.Images, nil
}

// Remove deletes an image, unless a unit is running on it.
func (dir Store) Remove(ref string) (removed Record, err error) {
	err = editIndex(dir, func(s *index) error {
		if removed, err = s.find(ref); err != nil {
			return err
		}
		s.drop(removed.Ref)
		if !s.needs(removed.Layers.Encoded()) && safefs.Locked(rootPath(dir, removed.Layers)) {
			return fmt.Errorf("image %s is in use; stop its units first (\"supervisor ps\" lists them)", removed.Ref)
		}
		return nil
	})
	return removed, err
}

// index lists the stored images, and holds the lock on them. Beside it, roots/ has the unpacked
// file systems and work/ the unfinished ones; a lock on one marks it as in use.
type index struct {
	V      int      `json:"v"`
	Images []Record `json:"images"`

	lock *os.File
}

func rootPath(dir Store, layers digest.Digest) string {
	return dir.path("roots", layers.Encoded())
}

func openIndex(dir Store, kind safefs.LockKind) (*index, error) {
	for _, name := range []string{"roots", "work"} {
		if err := os.MkdirAll(dir.path(name), 0o700); err != nil {
			return nil, err
		}
	}
	lock, err := safefs.Lock(dir.path(), kind)
	if err != nil {
		return nil, err
	}
	s := &index{lock: lock}
	if err := s.read(dir.path("index.json")); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *index) close() { _ = s.lock.Close() }

func (s *index) read(path string) error {
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		s.V = indexVersion
		return nil
	}
	if err != nil {
		return err
	}
	err = json.Unmarshal(content, s)
	if s.V > indexVersion {
		return state.CheckVersion(path, s.V, indexVersion)
	}
	if err == nil && (s.V != indexVersion || slices.ContainsFunc(s.Images, func(r Record) bool { return r.Layers.Validate() != nil })) {
		err = errors.New("a version or a digest is missing")
	}
	if err != nil {
		return fmt.Errorf("%s is damaged: %w; delete it, and pull or import the images again", path, err)
	}
	return nil
}

// find takes a name, a name with a digest, or a digest.
func (s *index) find(ref string) (Record, error) {
	name, byDigest := "", ref
	if digest.Digest(ref).Validate() != nil {
		named, err := parseRef(ref)
		if err != nil {
			return Record{}, err
		}
		name, byDigest = reference.FamiliarString(named), ""
		if canonical, ok := named.(reference.Canonical); ok {
			byDigest = canonical.Digest().String()
		}
	}
	for _, is := range []func(Record) bool{
		func(r Record) bool { return r.Ref == name },
		func(r Record) bool { return r.Digest == byDigest },
	} {
		if i := slices.IndexFunc(s.Images, is); i >= 0 {
			return s.Images[i], nil
		}
	}
	return Record{}, fmt.Errorf("no image %s; get it with \"supervisor image pull\" or \"supervisor image import\", or see \"supervisor image ls\"", ref)
}

// parseRef reads a name as Docker does.
func parseRef(ref string) (reference.Named, error) {
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return nil, fmt.Errorf("%q is not an image name; write [REGISTRY/]NAME[:TAG] or NAME@DIGEST, with NAME in lower case", ref)
	}
	return named, nil
}

func (s *index) drop(ref string) {
	s.Images = slices.DeleteFunc(s.Images, func(r Record) bool { return r.Ref == ref })
}

func (s *index) needs(root string) bool {
	return slices.ContainsFunc(s.Images, func(r Record) bool { return r.Layers.Encoded() == root })
}

// editIndex edits the index, and then deletes whatever nobody needs any longer.
func editIndex(dir Store, edit func(*index) error) error {
	trash, err := newWork(dir)
	if err != nil {
		return err
	}
	// After the store is unlocked: deleting is slow, and units are waiting to start.
	defer trash.discard()
	s, err := openIndex(dir, safefs.Exclusive)
	if err != nil {
		return err
	}
	defer s.close()
	if err := edit(s); err != nil {
		return err
	}
	slices.SortFunc(s.Images, func(a, b Record) int { return strings.Compare(a.Ref, b.Ref) })
	content, err := json.MarshalIndent(s, "", "  ")
	if err != nil {
		return err
	}
	if err := safefs.WriteFile(dir.path("index.json"), append(content, '\n'), 0o600); err != nil {
		return err
	}
	return errors.Join(s.sweep(dir.path("roots"), trash), s.sweep(dir.path("work"), trash))
}

func (s *index) sweep(parent string, trash work) error {
	entries, err := os.ReadDir(parent)
	for _, entry := range entries {
		path := filepath.Join(parent, entry.Name())
		if s.needs(entry.Name()) || safefs.Locked(path) {
			continue
		}
		// Work that has just ended deletes itself.
		if failed := os.Rename(path, trash.path(entry.Name())); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

// work is a scratch directory in the store. If its owner dies, the next change
// deletes it.
type work struct{ hold *os.File }

func newWork(dir Store) (work, error) {
	s, err := openIndex(dir, safefs.Shared)
	if err != nil {
		return work{}, err
	}
	defer s.close()
	path, err := os.MkdirTemp(dir.path("work"), "")
	if err != nil {
		return work{}, err
	}
	hold, err := safefs.Lock(path, safefs.Shared)
	return work{hold}, err
}

func (w work) path(name string) string { return filepath.Join(w.hold.Name(), name) }

func (w work) discard() { _, _ = os.RemoveAll(w.hold.Name()), w.hold.Close() }

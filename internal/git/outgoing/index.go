package outgoing

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/bits"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/secrets"
)

const (
	// maxPieces is about how many are kept of one hidden file. Of a larger one they are a sample.
	maxPieces = 1024
	// The smallest hidden files are read, up to these bounds. The rest are read only if an object has their size.
	// A unit cannot read either kind. What it can read, in git's history, is always read here too.
	maxFiles, maxFileBytes = 2000, 16 << 20
)

// original is one content of a hidden file.
type original struct {
	// path is the file's, on the host.
	path   string
	pieces []uint64
	// Each of them stands for 1<<thinning pieces.
	thinning int
}

// hiddenIndex knows the hidden files by their fingerprints. It holds none of their content.
type hiddenIndex struct {
	originals []*original
	bySum     map[[sha256.Size]byte]*original
	pieces    map[uint64]struct{}
	sieve     *sieve

	// stamps and blobs hold the files and the versions that have been taken in.
	stamps map[string]stamp
	blobs  map[string]bool
	// unread holds, by size, the files that there was no room for.
	unread           map[int64][]string
	files, fileBytes int64
}

// stamp tells one state of a file from another.
type stamp struct {
	inode   uint64
	size    int64
	changed unix.Timespec
}

func (x *hiddenIndex) empty() bool { return len(x.originals)+len(x.unread) == 0 }

// update takes in what is new. What a hidden file held before stays known.
func (x *hiddenIndex) update(ctx context.Context, u Unit) error {
	if x.sieve == nil {
		*x = hiddenIndex{
			bySum: map[[sha256.Size]byte]*original{}, pieces: map[uint64]struct{}{}, sieve: new(sieve),
			stamps: map[string]stamp{}, blobs: map[string]bool{}, unread: map[int64][]string{},
		}
	}
	if err := x.addFiles(ctx, u.Hidden()); err != nil {
		return err
	}
	byRepo := map[gitdir.Repo][]secrets.Version{}
	for _, v := range u.Versions() {
		if !x.blobs[v.Blob] {
			byRepo[v.Repo] = append(byRepo[v.Repo], v)
		}
	}
	for repo, versions := range byRepo {
		if err := x.addVersions(ctx, u.Site, repo, versions); err != nil {
			return err
		}
	}
	return nil
}

func (x *hiddenIndex) addFiles(ctx context.Context, paths []string) error {
	changed := map[string]stamp{}
	for _, path := range paths {
		var stat unix.Stat_t
		if unix.Lstat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size < minLetters {
			continue
		}
		if now := (stamp{stat.Ino, stat.Size, stat.Ctim}); now != x.stamps[path] {
			changed[path] = now
		}
	}
	bySize := func(a, b string) int { return cmp.Or(cmp.Compare(changed[a].size, changed[b].size), cmp.Compare(a, b)) }
	for _, path := range slices.SortedFunc(maps.Keys(changed), bySize) {
		size := changed[path].size
		if x.files == maxFiles || x.fileBytes+size > maxFileBytes {
			x.unread[size] = append(x.unread[size], path)
		} else if err := x.addFile(ctx, path, path); err != nil {
			return err
		} else {
			x.files, x.fileBytes = x.files+1, x.fileBytes+size
		}
		x.stamps[path] = changed[path]
	}
	return nil
}

// addSize reads the files of one size that there was no room for.
func (x *hiddenIndex) addSize(ctx context.Context, size int64) error {
	for _, path := range x.unread[size] {
		if err := x.addFile(ctx, path, path); err != nil {
			return err
		}
	}
	delete(x.unread, size)
	return nil
}

// addFile takes a hidden file's content from a source, which is mostly that file.
func (x *hiddenIndex) addFile(ctx context.Context, path, source string) error {
	fd, err := safefs.Open(unix.AT_FDCWD, source, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	// A unit has the caller's rights, so it never could read such a file either.
	if safefs.Gone(err) || errors.Is(err, fs.ErrPermission) {
		return nil
	} else if err != nil {
		return fmt.Errorf("read the hidden file %s: %w", path, err)
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return x.add(path, io.LimitReader(file, info.Size()), info.Size())
}

func (x *hiddenIndex) addVersions(ctx context.Context, site history.Site, repo gitdir.Repo, versions []secrets.Version) error {
	objects := append([]string{repo.Common + "/objects"}, repo.Alternates()...)
	store, err := history.OpenStore(ctx, site.Unit.Dir, site.Writable, history.Sources{Borrowed: objects, SHA256: len(versions[0].Blob) == 2*sha256.Size})
	if err != nil {
		return err
	}
	defer store.Close()
	r := &repository{ctx: ctx, git: store.Git()}
	defer r.close()
	for _, v := range versions {
		err := r.read(v.Blob, func(o object) error { return x.addVersion(ctx, v, o) })
		// A partial clone never had most versions. One that has gone since the start may have been read first.
		if err != nil && (v.Seen || !errors.Is(err, errMissing)) {
			return fmt.Errorf("read an older version of the hidden file %s: %w", v.Path, err)
		}
		x.blobs[v.Blob] = true
	}
	return nil
}

func (x *hiddenIndex) addVersion(ctx context.Context, v secrets.Version, o object) error {
	const maxPointer = 1024
	sum := history.NewHash(v.Blob, o.kind, o.size)
	content := bufio.NewReaderSize(io.TeeReader(o, sum), maxPointer)
	start, _ := content.Peek(maxPointer) // Most are shorter.
	var oid []byte
	_, _ = fmt.Sscanf(string(start), "version https://git-lfs.github.com/spec/v1\noid sha256:%x\n", &oid) // Most are no pointer.
	if err := x.add(v.Path, content, o.size); err != nil {
		return err
	}
	if hex.EncodeToString(sum.Sum(nil)) != v.Blob {
		return fmt.Errorf("object %.12s does not match its ID", v.Blob)
	}
	if len(oid) != sha256.Size {
		return nil
	}
	// Git LFS keeps the content where the unit can read it too.
	return x.addFile(ctx, v.Path, fmt.Sprintf("%s/lfs/objects/%x/%x/%x", v.Repo.Common, oid[:1], oid[1:2], oid))
}

func (x *hiddenIndex) add(path string, content io.Reader, size int64) error {
	o := &original{path: path, thinning: bits.Len64(uint64(size / maxPieces))}
	pieces := map[uint64]struct{}{}
	f := newFingerprint(nil, func(piece uint64) {
		if bits.LeadingZeros64(piece) >= o.thinning {
			pieces[piece] = struct{}{}
		}
	})
	if _, err := io.Copy(f, content); err != nil {
		return err
	}
	if f.trivial() || x.bySum[f.digest()] != nil {
		return nil
	}
	x.bySum[f.digest()], x.originals = o, append(x.originals, o)
	for piece := range pieces {
		o.pieces, x.pieces[piece] = append(o.pieces, piece), struct{}{}
		x.sieve.add(piece)
	}
	return nil
}

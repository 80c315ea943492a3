package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/safefs"
)

// memoryBudget bounds what is read; further files count by size and time.
const memoryBudget = 16 << 20

// Memory digests the files at and below roots, but for those of the facets. It
// is empty if there are none. The unit writes these files, so nothing about
// them is an error, and neither their names nor their contents are kept.
func Memory(workspace string, roots []string, facets State) (string, error) {
	if len(roots) == 0 {
		return "", nil
	}
	root, err := safefs.OpenDir(workspace)
	if err != nil {
		return "", err
	}
	defer root.Close()
	hash, visited, files, budget := sha256.New(), 0, 0, int64(memoryBudget)
	visit := func(name string, d fs.DirEntry, _ error) error {
		isDir := d != nil && d.IsDir()
		_, defining := facets.Find(name)
		visited++
		switch {
		case visited > maxFiles:
			return fs.SkipAll
		case isDir && Ignored(d.Name()):
			return fs.SkipDir
		case !isDir && !defining:
			files++
			fmt.Fprintf(hash, "%q %s\n", name, fingerprint(root, name, &budget))
		}
		return nil
	}
	for _, name := range roots {
		if err := fs.WalkDir(root, name, visit); err != nil {
			return "", err
		}
	}
	if files == 0 {
		return "", nil
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func fingerprint(root *safefs.Dir, name string, budget *int64) string {
	stat, err := root.Stat(name)
	if err != nil {
		return "unreadable"
	}
	outside := fmt.Sprint(stat.Mode, stat.Size, stat.Mtim.Nano())
	if stat.Mode&unix.S_IFMT != unix.S_IFREG || stat.Size > *budget {
		return outside
	}
	*budget -= stat.Size
	file, err := root.Read(name)
	if err != nil {
		return outside
	}
	defer file.Close()
	content := make([]byte, stat.Size)
	if _, err := io.ReadFull(file, content); err != nil {
		return outside
	}
	return Sum(content)
}

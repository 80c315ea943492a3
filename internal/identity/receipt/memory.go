package receipt

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"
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
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return "", err
	}
	defer root.Close()
	hash, files, budget := sha256.New(), 0, int64(memoryBudget)
	visit := func(name string, d fs.DirEntry, _ error) error {
		if d != nil && d.IsDir() && Ignored(d.Name()) {
			return fs.SkipDir
		}
		if _, defining := facets.Find(name); d == nil || d.IsDir() || defining {
			return nil
		}
		if files++; files > maxFiles {
			return fs.SkipAll
		}
		fmt.Fprintf(hash, "%q %s\n", name, fingerprint(root, name, &budget))
		return nil
	}
	for _, name := range roots {
		if err := fs.WalkDir(root.FS(), name, visit); err != nil {
			return "", err
		}
	}
	if files == 0 {
		return "", nil
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func fingerprint(root *os.Root, name string, budget *int64) string {
	info, err := root.Lstat(name)
	if err != nil {
		return "unreadable"
	}
	outside := fmt.Sprint(info.Mode(), info.Size(), info.ModTime().UnixNano())
	if !info.Mode().IsRegular() || info.Size() > *budget {
		return outside
	}
	*budget -= info.Size()
	file, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return outside
	}
	defer file.Close()
	// Another unit may have put a FIFO here since.
	if opened, err := file.Stat(); err != nil || !opened.Mode().IsRegular() {
		return outside
	}
	content := make([]byte, info.Size())
	if _, err := io.ReadFull(file, content); err != nil {
		return outside
	}
	return Sum(content)
}

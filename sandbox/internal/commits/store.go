package commits

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"io"
	"io/fs"
	"slices"
	"sort"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/safefs"
)

// lacking returns the IDs that none of the git directories has, or borrows.
func lacking(gitDirs, ids []string) []string {
	var stores []string
	for _, dir := range gitDirs {
		if common := repos.Common(dir); !slices.Contains(stores, common+"/objects") {
			stores = append(append(stores, common+"/objects"), gitdir.Repo{Common: common}.Alternates()...)
		}
	}
	for _, store := range stores {
		ids = lackingIn(store, ids)
	}
	return ids
}

// lackingIn is for one directory of objects. What cannot be read there, git cannot read either.
func lackingIn(store string, ids []string) []string {
	objects, err := safefs.OpenDir(store)
	if err != nil {
		return ids
	}
	defer objects.Close()
	ids = slices.DeleteFunc(ids, func(id string) bool {
		_, err := objects.Stat(id[:2] + "/" + id[2:])
		return err == nil
	})
	packs, _ := fs.ReadDir(objects, "pack")
	for _, entry := range packs {
		if !strings.HasSuffix(entry.Name(), ".idx") {
			continue
		}
		if index, err := objects.Read("pack/" + entry.Name()); err == nil {
			ids = slices.DeleteFunc(ids, func(id string) bool { return isIndexed(index, id) })
			index.Close()
		}
	}
	return ids
}

// isIndexed looks an ID up in a pack's index, of version 2. That counts the IDs up to each first byte, and then lists all in order.
func isIndexed(index io.ReaderAt, id string) bool {
	const countsAt, idsAt = 8, 8 + 4*256
	want, _ := hex.DecodeString(id) // We computed it.
	upTo := func(first int) int {
		var count [4]byte
		if first >= 0 {
			_, _ = index.ReadAt(count[:], int64(countsAt+4*first)) // A short file lists nothing.
		}
		return int(binary.BigEndian.Uint32(count[:]))
	}
	from, to := upTo(int(want[0])-1), upTo(int(want[0]))
	listed := make([]byte, len(want))
	_, found := sort.Find(max(to-from, 0), func(i int) int {
		if _, err := index.ReadAt(listed, int64(idsAt+(from+i)*len(want))); err != nil {
			return -1
		}
		return bytes.Compare(want, listed)
	})
	return found
}

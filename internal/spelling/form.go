// Package spelling is for file systems on which several names reach one file:
// NTFS, FAT, a share of macOS or Windows, and whatever FUSE or a server may stand for.
//
// A name that reaches nothing is compared with the rules in the file system's Form.
// One that reaches a file is replaced by the name that its directory lists; see Lister.
package spelling

import (
	"errors"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"

	"agent-supervisor/internal/safefs"
)

// Form says how a file system compares names. It is Exact, or a set of the other three.
type Form uint8

const (
	// Exact compares bytes, and gives a file no names but those that it lists.
	Exact Form = 0
	// Loose is not known to be exact.
	Loose Form = 1 << iota
	// Caseless finds a name in any case.
	Caseless
	// Aliased has names that the kernel does not know to be one, so a mount covers only one of them.
	Aliased
)

const loosest = Loose | Caseless

// Has says whether the form includes another.
func (f Form) Has(other Form) bool { return f&other != 0 }

// Spell returns the same text for all names that the file system may take for one.
func (f Form) Spell(name string) string {
	if f == Exact {
		return name
	}
	if !strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		if f.Has(Caseless) {
			return strings.ToLower(name)
		}
		return name
	}
	name = norm.NFD.String(strings.Map(dropInvisible, name))
	if f.Has(Caseless) {
		// Windows compares capitals, and the others fold.
		name = cases.Fold().String(strings.ToUpper(name))
	}
	return norm.NFC.String(name)
}

// dropInvisible leaves out what HFS+ and ext4 may pass over, such as a joiner of no width.
func dropInvisible(r rune) rune {
	if unicode.In(r, unicode.Cf, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) {
		return -1
	}
	return r
}

// exactTypes are the file systems that compare bytes, unless a directory is marked to fold case.
var exactTypes = []string{
	"ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "bcachefs", "tmpfs", "ramfs", "rootfs", "overlay", "squashfs", "erofs",
	"proc", "sysfs", "devtmpfs", "devpts", "cgroup", "cgroup2", "autofs", "nsfs", "mqueue", "hugetlbfs",
}

// IsExactType says whether a type in the mount table is known to compare bytes.
func IsExactType(fsType string) bool { return slices.Contains(exactTypes, fsType) }

// Of finds the form of a directory, given the type of its file system. It only reads, and in doubt it assumes the worst.
func Of(dir, fsType string) Form {
	fd, err := safefs.Open(unix.AT_FDCWD, dir, unix.O_DIRECTORY)
	if errors.Is(err, unix.ENOTDIR) {
		return Exact
	}
	defer unix.Close(fd)
	const casefold = 0x40000000 // FS_CASEFOLD_FL
	if IsExactType(fsType) {
		if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err == nil && flags&casefold != 0 {
			return Loose | Caseless
		}
		return Exact
	}
	if !heedsCase(fd) {
		return Loose | Caseless | Aliased
	}
	// Linux's drivers for NTFS heed case, and still find a file by its short name.
	if _, err := unix.Fgetxattr(fd, "system.ntfs_attrib", nil); err == nil {
		return Loose | Aliased
	}
	return Loose
}

// heedsCase asks for an entry in the other case or, if there is none, for one further up.
func heedsCase(fd int) bool {
	entries, _ := safefs.ReadDir(fd) // That leaves the doubt.
	for _, entry := range entries {
		other := otherCase(entry.Name)
		if other != entry.Name {
			_, err := safefs.StatEntry(fd, other)
			return errors.Is(err, unix.ENOENT) || isListed(entries, other)
		}
	}
	self, err := safefs.StatEntry(fd, "")
	if err != nil || self.MountRoot {
		return false
	}
	parent, err := safefs.Open(fd, "..", unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	defer unix.Close(parent)
	return heedsCase(parent)
}

// otherCase changes the letters of ASCII, on which all file systems agree.
func otherCase(name string) string {
	other := []byte(name)
	for i, c := range other {
		if lower := c | 0x20; 'a' <= lower && lower <= 'z' {
			other[i] ^= 0x20
		}
	}
	return string(other)
}

func isListed(entries []safefs.Entry, name string) bool {
	return slices.ContainsFunc(entries, func(entry safefs.Entry) bool { return entry.Name == name })
}

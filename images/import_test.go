package images_test

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sys/unix"

	"agent-supervisor/images"
	"agent-supervisor/internal/rig"
)

func special(kind byte, name, link string, mode int64) rig.Entry {
	return rig.Entry{Header: tar.Header{Typeflag: kind, Name: name, Linkname: link, Mode: mode, Uid: 4242, Gid: 4242}}
}

func foreign(t testing.TB) rig.Image {
	image := oneFile(t, "tools:1", "foreign")
	image.Config.Architecture = "s390x"
	return image
}

func TestEveryArchiveFormatGivesTheSameImage(t *testing.T) {
	source := rig.NewImage("tools:1",
		rig.Tar(t, rig.File("kept", "1"), rig.File("changed", "1"), rig.File("deleted", "1"), rig.File("emptied/old", "1")),
		rig.Tar(t, rig.File("changed", "2"), rig.File(".wh.deleted", ""), rig.File("emptied/.wh..wh..opq", ""), rig.File("emptied/new", "2")))
	source.Config.Config = ocispec.ImageConfig{Env: []string{"A=1"}, Entrypoint: []string{"/start"}, Cmd: []string{"serve"}}
	// As Docker saves an image of many platforms: only this machine's blobs are there.
	blobs := rig.Blobs{}
	index := blobs.AddIndex(t, rig.Blobs{}.AddImage(t, foreign(t)), blobs.AddImage(t, source))
	index.Annotations = map[string]string{"io.containerd.image.name": "library/tools:1", ocispec.AnnotationRefName: "1"}
	for format, archive := range map[string][]byte{
		"oci": source.OCI(t), "docker": source.Docker(t), "compressed": rig.Gzip(t, source.Docker(t)), "many platforms": blobs.Layout(t, index),
	} {
		t.Run(format, func(t *testing.T) {
			dir := images.Store(t.TempDir())
			if record := mustImport(t, dir, archive); record.Ref != "tools:1" || record.Size != 3 {
				t.Errorf("stored %+v", record)
			}
			image := mustOpen(t, dir, "tools:1")
			for name, content := range map[string]string{"kept": "1", "changed": "2", "emptied/new": "2"} {
				wantFile(t, image, name, content)
			}
			if got := slices.Concat(image.Env, image.Entrypoint, image.Cmd); !slices.Equal(got, []string{"A=1", "/start", "serve"}) {
				t.Errorf("configuration %q", got)
			}
			wantRoots(t, dir, 1)
		})
	}
}

func TestAnImageWithNoNameIsNamedForItsFile(t *testing.T) {
	dir := images.Store(t.TempDir())
	for want, archive := range map[string][]byte{"saved:latest": oneFile(t, "", "").Docker(t), "saved:1.36": oneFile(t, "1.36", "").OCI(t)} {
		if got := mustImport(t, dir, archive).Ref; got != want {
			t.Errorf("named %s, want %s", got, want)
		}
	}
	piped := func(name string) error {
		_, err := dir.Import(t.Context(), images.Archive{Reader: bytes.NewReader(oneFile(t, "", "piped").OCI(t)), Name: name}, nil)
		return err
	}
	wantFailure(t, piped(""), "--name")
	rig.Must(t, piped("mine"))
	wantFile(t, mustOpen(t, dir, "mine"), "file", "piped")
}

func TestUnpackedFilesGiveNoRights(t *testing.T) {
	marked := special(tar.TypeDir, "marked", "", 0o755)
	marked.PAXRecords = map[string]string{"SCHILY.xattr.user.overlay.opaque": "y"}
	dir := images.Store(t.TempDir())
	mustImport(t, dir, rig.NewImage("tools:1", rig.Tar(t,
		special(tar.TypeReg, "setuid", "", 0o6755), special(tar.TypeLink, "alias", "setuid", 0o4755), special(tar.TypeDir, "shut", "", 0o2555),
		rig.File("shut/file", ""), special(tar.TypeChar, "null", "", 0o666), special(tar.TypeFifo, "fifo", "", 0o666), marked)).OCI(t))
	root := mustOpen(t, dir, "tools:1").Rootfs
	var got []string
	rig.Must(t, fs.WalkDir(os.DirFS(root), ".", func(name string, entry fs.DirEntry, err error) error {
		rig.Must(t, err)
		info, err := entry.Info()
		rig.Must(t, err)
		if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != os.Getuid() {
			t.Errorf("%s belongs to %d", name, owner)
		}
		got = append(got, name+" "+info.Mode().String())
		return nil
	}))
	want := []string{". drwxr-xr-x", "alias -rwxr-xr-x", "marked drwxr-xr-x", "setuid -rwxr-xr-x", "shut drwxr-xr-x", "shut/file -rw-r--r--"}
	if !slices.Equal(got, want) {
		t.Errorf("unpacked %q, want %q", got, want)
	}
	if _, err := unix.Getxattr(root+"/marked", "user.overlay.opaque", nil); err == nil {
		t.Error("the extended attribute was kept")
	}
}

func TestALayerCannotReachOutsideItsRoot(t *testing.T) {
	outside := t.TempDir()
	victim := filepath.Join(outside, "victim")
	rig.Must(t, os.WriteFile(victim, []byte("untouched"), 0o600))
	before, err := os.Stat(victim)
	rig.Must(t, err)
	up := strings.Repeat("../", 12)
	toDir, toFile := special(tar.TypeSymlink, "dir", outside, 0o777), special(tar.TypeSymlink, "link", victim, 0o777)
	for name, entries := range map[string][]rig.Entry{
		"dot dot":           {rig.File(up+victim, "changed")},
		"absolute":          {rig.File(victim, "changed")},
		"linked directory":  {toDir, rig.File("dir/victim", "changed"), rig.File("dir/new", "")},
		"linked file":       {toFile, rig.File("link", "changed")},
		"hard link":         {special(tar.TypeLink, "hard", up+victim, 0o777)},
		"hard link to link": {toFile, special(tar.TypeLink, "hard", "link", 0o777)},
		"whiteout":          {toDir, rig.File("dir/.wh.victim", ""), rig.File("dir/.wh..wh..opq", "")},
	} {
		// Refusing the image and confining the entry are both right.
		_, _ = importArchive(t, images.Store(t.TempDir()), rig.NewImage("tools:1", rig.Tar(t, entries...)).OCI(t))
		after, err := os.Stat(victim)
		rig.Must(t, err)
		if files, _ := os.ReadDir(outside); len(files) != 1 || after.Sys().(*syscall.Stat_t).Ctim != before.Sys().(*syscall.Stat_t).Ctim {
			t.Fatalf("%s changed the directory outside", name)
		}
	}
}

func TestABadArchiveLeavesNothing(t *testing.T) {
	good := oneFile(t, "tools:1", "one")
	forged := oneFile(t, "tools:1", "other")
	forged.Config = good.Config
	bare := oneFile(t, "tools:1", "")
	bare.Config.RootFS.DiffIDs = nil
	huge := oneFile(t, "tools:1", "")
	huge.Config.Author = strings.Repeat("x", 5<<20)
	blobs := rig.Blobs{}
	first := blobs.AddImage(t, oneFile(t, "first:1", "first"))
	narrow := oneFile(t, "tools:1", "narrow")
	narrow.Config.Architecture = map[string]string{"amd64": "386", "arm64": "arm"}[runtime.GOARCH]
	for name, c := range map[string]struct {
		archive []byte
		words   string
	}{
		"empty":             {nil, "docker save"},
		"text":              {[]byte("FROM scratch\n"), "docker save"},
		"plain tar":         {good.Layers[0], "docker save"},
		"cut short":         {good.Docker(t)[:1700], "not a whole image archive"},
		"forged layer":      {forged.OCI(t), "does not match its digest"},
		"no layer sums":     {bare.OCI(t), "does not list its layers"},
		"huge config":       {huge.OCI(t), "larger than 4 MiB"},
		"other platform":    {foreign(t).Docker(t), "no image for linux/"},
		"32 bits":           {narrow.Docker(t), "no image for linux/"},
		"32 bits, unmarked": {narrow.OCI(t), "linux/"},
		"second is bad":     {blobs.Layout(t, first, blobs.AddImage(t, forged)), "does not match its digest"},
		"one name twice":    {blobs.Layout(t, first, blobs.AddImage(t, oneFile(t, "first:1", "second"))), "several of its images"},
	} {
		t.Run(name, func(t *testing.T) {
			dir := images.Store(t.TempDir())
			_, err := importArchive(t, dir, c.archive)
			wantFailure(t, err, c.words)
			wantRoots(t, dir, 0)
		})
	}
}

package images_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/images"
	"agent-supervisor/internal/rig"
)

func oneFile(t testing.TB, name, content string) rig.Image {
	return rig.NewImage(name, rig.Tar(t, rig.File("file", content)))
}

func importArchive(t testing.TB, dir images.Store, archive []byte) ([]images.Record, error) {
	return dir.Import(t.Context(), images.Archive{Reader: bytes.NewReader(archive), File: "/downloads/Saved.tar.gz"}, nil)
}

func mustImport(t *testing.T, dir images.Store, archive []byte) images.Record {
	t.Helper()
	records, err := importArchive(t, dir, archive)
	rig.Must(t, err)
	return records[0]
}

func mustOpen(t *testing.T, dir images.Store, ref string) *images.Image {
	t.Helper()
	image, err := dir.Open(ref)
	rig.Must(t, err)
	t.Cleanup(func() { _ = image.Close() })
	return image
}

func wantFile(t *testing.T, image *images.Image, name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(image.Rootfs, name)); err != nil || string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func wantFailure(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Errorf("got error %v, want one with %q", err, words)
	}
}

// wantRoots checks how many file systems the store has, and that it has no litter.
func wantRoots(t *testing.T, dir images.Store, n int) {
	t.Helper()
	roots, _ := filepath.Glob(filepath.Join(string(dir), "images/roots/*"))
	litter, _ := filepath.Glob(filepath.Join(string(dir), "images/work/*"))
	if len(roots) != n || len(litter) > 0 {
		t.Errorf("the store has %q and %q, want %d roots and no work", roots, litter, n)
	}
}

func TestOpenTakesEverySpellingOfAName(t *testing.T) {
	dir := images.Store(t.TempDir())
	sum := mustImport(t, dir, oneFile(t, "tools:latest", "one").OCI(t)).Digest
	for _, ref := range []string{"tools", "tools:latest", "library/tools", "tools@" + sum, sum} {
		wantFile(t, mustOpen(t, dir, ref), "file", "one")
	}
	for ref, words := range map[string]string{
		"tools:2": "supervisor image pull", "tools@sha256:" + strings.Repeat("0", 64): "no image",
		"Tools": "lower case", "../../etc": "not an image name", "": "not an image name",
	} {
		_, err := dir.Open(ref)
		wantFailure(t, err, words)
	}
}

func TestAnOpenImageCannotBeRemoved(t *testing.T) {
	dir := images.Store(t.TempDir())
	mustImport(t, dir, oneFile(t, "tools:1", "one").OCI(t))
	mustImport(t, dir, oneFile(t, "alias:1", "one").OCI(t))
	wantRoots(t, dir, 1)
	image := mustOpen(t, dir, "tools:1")
	_, err := dir.Remove("alias:1")
	rig.Must(t, err)
	_, err = dir.Remove("tools:1")
	wantFailure(t, err, "in use")
	wantFile(t, image, "file", "one")

	rig.Must(t, image.Close())
	_, err = dir.Remove("tools:1")
	rig.Must(t, err)
	wantRoots(t, dir, 0)
}

func TestAReplacedImageLastsWhileItIsOpen(t *testing.T) {
	dir := images.Store(t.TempDir())
	mustImport(t, dir, oneFile(t, "tools:1", "old").OCI(t))
	old := mustOpen(t, dir, "tools:1")
	mustImport(t, dir, oneFile(t, "tools:1", "new").OCI(t))
	wantFile(t, old, "file", "old")
	wantFile(t, mustOpen(t, dir, "tools:1"), "file", "new")

	rig.Must(t, old.Close())
	rig.Must(t, os.MkdirAll(filepath.Join(string(dir), "images/work/of-a-killed-import/blobs"), 0o700))
	mustImport(t, dir, oneFile(t, "tools:1", "new").OCI(t))
	wantRoots(t, dir, 1)
}

func TestImportsAtOnceAllSucceed(t *testing.T) {
	dir := images.Store(t.TempDir())
	var imports sync.WaitGroup
	for i, name := range strings.Fields("a:1 b:1 c:1 d:1 e:1 f:1") {
		archive := oneFile(t, name, strings.Repeat("x", i%2)).OCI(t)
		imports.Go(func() {
			if _, err := importArchive(t, dir, archive); err != nil {
				t.Error(err)
			}
		})
	}
	imports.Wait()
	if records, err := dir.List(); err != nil || len(records) != 6 {
		t.Errorf("listed %v, %v", records, err)
	}
	wantRoots(t, dir, 2)
}

func TestADeletedRootIsRestoredByImportingAgain(t *testing.T) {
	dir := images.Store(t.TempDir())
	archive := oneFile(t, "tools:1", "one").OCI(t)
	mustImport(t, dir, archive)
	rig.Must(t, os.RemoveAll(filepath.Join(string(dir), "images/roots")))
	_, err := dir.Open("tools:1")
	wantFailure(t, err, "import it again")
	mustImport(t, dir, archive)
	wantFile(t, mustOpen(t, dir, "tools:1"), "file", "one")
}

func TestReadsTheFirstIndexFormat(t *testing.T) {
	dir := images.Store(t.TempDir())
	rig.Must(t, os.CopyFS(filepath.Join(string(dir), "images"), os.DirFS("testdata/v1")))
	root := filepath.Join(string(dir), "images/roots/e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855")
	rig.Must(t, os.MkdirAll(root, 0o755))
	image := mustOpen(t, dir, "tools:1")
	if got := slices.Concat(image.Env, image.Entrypoint, image.Cmd); image.Rootfs != root || !slices.Equal(got, []string{"PATH=/bin", "/start", "sh"}) {
		t.Errorf("got %+v", image)
	}
}

func TestAnUnreadableIndexIsRefusedAndKept(t *testing.T) {
	for index, words := range map[string]string{
		`{"v":2,"images":{}}`: "upgrade", `{"v":1,"ima`: "damaged", `{}`: "damaged",
		`{"v":1,"images":[{"ref":"a:1","layers":"sha256:../.."}]}`: "damaged",
	} {
		dir := images.Store(t.TempDir())
		rig.Must(t, os.MkdirAll(filepath.Join(string(dir), "images/roots/kept"), 0o700))
		rig.Must(t, os.WriteFile(filepath.Join(string(dir), "images/index.json"), []byte(index), 0o600))
		_, err := importArchive(t, dir, oneFile(t, "tools:1", "one").OCI(t))
		wantFailure(t, err, words)
		wantRoots(t, dir, 1)
	}
}

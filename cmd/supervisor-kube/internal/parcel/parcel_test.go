package parcel

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"testing"

	"agent-supervisor/internal/changes/stage"
)

func shell(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

func tree(t *testing.T) (*os.Root, []byte) {
	dir := t.TempDir()
	shell(t, dir, `umask 022; mkdir -p a/b gone; echo 1 >a/b/same; echo 1 >edited; echo 1 >gone/f; echo 1 >"$(printf 'odd\377')"; chmod 751 edited; ln -s /nowhere link`)
	root, err := os.OpenRoot(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { root.Close() })
	var packed bytes.Buffer
	w := NewWriter(&packed, root)
	if err := Walk(root, ".", func(name string, _ fs.FileInfo) error { return w.Add(name) }); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	return root, packed.Bytes()
}

func TestATreeArrivesAsItWas(t *testing.T) {
	root, packed := tree(t)
	const describe = `find . -mindepth 1 -printf '%p %y %m %l' -type f -printf ' %s %Ts' -o -true | tr -s ' ' '\n' | sort`
	copied := t.TempDir()
	if _, err := Unpack(bytes.NewReader(packed), copied); err != nil {
		t.Fatal(err)
	}
	if got, want := shell(t, copied, describe), shell(t, root.Name(), describe); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestAParcelThatIsCutShortIsRefused(t *testing.T) {
	_, packed := tree(t)
	for size := 0; size < len(packed)-2*512; size += 512 {
		if _, err := Unpack(bytes.NewReader(packed[:size]), t.TempDir()); err == nil {
			t.Errorf("the first %d of %d bytes passed for the whole", size, len(packed))
		}
	}
}

func TestOnlyChangesComeBack(t *testing.T) {
	root, _ := tree(t)
	before, err := Take(root)
	if err != nil {
		t.Fatal(err)
	}
	shell(t, root.Name(), `echo 2 >edited; touch -d 2001-01-01 edited; rm -r gone; echo 3 >a/new; chmod 0 a/new`)
	var packed bytes.Buffer
	base, err := before.PackChanges(&packed, root)
	if err != nil {
		t.Fatal(err)
	}
	stored, err := LoadBase("testdata/v1/base.json")
	slices.SortFunc(base.Paths, func(a, b stage.Original) int { return cmp.Compare(a.Path, b.Path) })
	if err != nil || !slices.Equal(base.Paths, stored.Paths) {
		t.Errorf("the base is %+v, want %+v, %v", base, stored, err)
	}
	copied := t.TempDir()
	gone, err := Unpack(&packed, copied)
	if err != nil || !slices.Equal(gone, []string{"gone", "gone/f"}) {
		t.Errorf("gone: %q, %v", gone, err)
	}
	if got := shell(t, copied, "find . -type f | sort"); got != "./a/new\n./edited\n" {
		t.Errorf("came back:\n%s", got)
	}
}

func TestNothingLandsOutside(t *testing.T) {
	for _, name := range []string{"../outside", "up/outside"} {
		var packed bytes.Buffer
		archive := tar.NewWriter(&packed)
		for _, header := range []tar.Header{{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: name}, {Name: end, Typeflag: tar.TypeDir}} {
			if err := archive.WriteHeader(&header); err != nil {
				t.Fatal(err)
			}
		}
		dir := t.TempDir()
		_, err := Unpack(&packed, dir)
		if _, absent := os.Lstat(dir + "/../outside"); err == nil || absent == nil {
			t.Errorf("%s was written: %v", name, err)
		}
	}
}

func TestPiecesJoinOnlyIfAllAreThere(t *testing.T) {
	root, _ := tree(t)
	shell(t, root.Name(), "head -c 2500000 /dev/urandom >large")
	var compressed bytes.Buffer
	err := Compress(&compressed, func(to io.Writer) error {
		w := NewWriter(to, root)
		return errors.Join(w.Add("large"), w.Close())
	})
	pieces := Split("tree", compressed.Bytes())
	if err != nil || len(pieces) != 3 {
		t.Fatalf("%d pieces, %v", len(pieces), err)
	}
	join := func(dir string, order ...int) error {
		volume := t.TempDir()
		for place, i := range order {
			if err := os.WriteFile(volume+"/"+pieces[place].Name, pieces[i].Content, 0o600); err != nil {
				t.Fatal(err)
			}
		}
		return Join(volume, "tree", func(from io.Reader) error {
			_, err := Unpack(from, dir)
			return err
		})
	}
	copied := t.TempDir()
	if err := join(copied, 0, 1, 2); err != nil {
		t.Fatal(err)
	}
	shell(t, copied, "cmp large "+root.Name()+"/large")
	for _, order := range [][]int{{}, {0, 1}, {0, 2}, {0, 0, 2}} {
		if join(t.TempDir(), order...) == nil {
			t.Errorf("the pieces %v passed for the whole", order)
		}
	}
}

func TestAStreamThatIsCutShortIsRefused(t *testing.T) {
	root, _ := tree(t)
	var compressed bytes.Buffer
	if err := Compress(&compressed, func(to io.Writer) error { return NewWriter(to, root).Close() }); err != nil {
		t.Fatal(err)
	}
	for size := range compressed.Len() + 1 {
		err := Expand(bytes.NewReader(compressed.Bytes()[:size]), func(from io.Reader) error {
			_, err := Unpack(from, t.TempDir())
			return err
		})
		if whole := size == compressed.Len(); whole != (err == nil) {
			t.Errorf("%d of %d bytes: %v", size, compressed.Len(), err)
		}
	}
}

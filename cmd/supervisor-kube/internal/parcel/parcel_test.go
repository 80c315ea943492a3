package parcel

import (
	"archive/tar"
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"testing"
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
	shell(t, dir, `mkdir -p a/b gone; echo 1 >a/b/same; echo 1 >edited; echo 1 >gone/f; echo 1 >"$(printf 'odd\377')"; chmod 751 edited; ln -s /nowhere link`)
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
	if err := before.PackChanges(&packed, root); err != nil {
		t.Fatal(err)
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

package gitdir

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func FuzzIndexEntries(f *testing.F) {
	for _, version := range []string{"2", "3", "4"} {
		dir := f.TempDir()
		git := exec.Command("sh", "-ec", `git init -q; long=$(printf %0200d 0); mkdir $long; touch a abcdefgh $long/x z; git add .
			[ $0 = 2 ] || git update-index --skip-worktree a; git update-index --index-version $0; git ls-files --stage | cut -c8-`, version)
		git.Dir, git.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
		want, err := git.Output()
		index, _ := os.ReadFile(dir + "/.git/index")
		var got strings.Builder
		for entry, err := range IndexEntries(index, 20) {
			if err != nil {
				f.Fatal(err)
			}
			fmt.Fprintf(&got, "%x %d\t%s\n", entry.ID, entry.Stage, entry.Name)
		}
		if err != nil || got.String() != string(want) {
			f.Errorf("version %s: %v\ngot  %s\nwant %s", version, err, &got, want)
		}
		f.Add(index)
		f.Add(index[:len(index)/2])
	}
	f.Fuzz(func(t *testing.T, index []byte) {
		for entry, err := range IndexEntries(index, 20) {
			if err == nil && len(entry.Name) > len(index) {
				t.Errorf("a name of %d bytes", len(entry.Name))
			}
		}
	})
}

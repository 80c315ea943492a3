package stage

import (
	"context"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/internal/changes"
)

func (f *fixture) patch(asText bool) string {
	review, err := Dir(f.unit.Dir).Review(context.Background())
	must(f.t, err)
	defer review.Close()
	var patch strings.Builder
	must(f.t, review.Patch(changes.PatchOptions{Text: asText}, func(_ changes.Role, line string) { patch.WriteString(line + "\n") }))
	return patch.String()
}

func TestGitAppliesThePatch(t *testing.T) {
	f := newFixture(t, false, files{
		"edit": "644 1\n2\n3\n4\n5\n6\n7\n8\n9\n", "no newline": "644 a", "crlf": "644 a\r\nb\r\n", "gone": "644 a\n", "empty": "644 ",
		"mode": "644 a\n", "from": "644 travels\n", "link": "-> edit", "to-link": "644 a\n", "latin1": "644 caf\xe9\n",
	})
	saw := f.run(func(unit *os.Root) {
		files{
			"edit": "644 0\n1\n2\n3\n4\n5\n6\n7\n\n9\n", "no newline": "644 b", "crlf": "644 a\r\nc\r\n", "gone": "", "empty": "", "mode": "755 a\n",
			"from": "", "d/to é": "755 travels\n", "link": "-> mode", "to-link": "-> mode", "odd\n\"\xff": "644 --- a/x\n", "blank": "644 ",
			"latin1": "644 th\xe9\n",
		}.edit(t, unit)
	})
	f.seal()
	patch := f.patch(false)
	if !strings.Contains(patch, "rename from from\n") {
		t.Errorf("no rename in\n%s", patch)
	}
	git := exec.Command("sh", "-c", "umask 022; git apply")
	git.Dir, git.Stdin, git.Env = f.policy.Workspace, strings.NewReader(patch), []string{"PATH=" + os.Getenv("PATH"), "GIT_CONFIG_NOSYSTEM=1"}
	if output, err := git.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s\n%s", err, output, patch)
	}
	if got := readFiles(t, f.host); !maps.Equal(got, saw) {
		t.Errorf("git made\n%q\nwant\n%q", got, saw)
	}
	if rest := f.patch(false); rest != "" {
		t.Errorf("a patch remains:\n%s", rest)
	}
}

func TestThePatchNamesWhatItCannotShow(t *testing.T) {
	f := newFixture(t, false, files{"d": "dir 755"})
	f.run(func(unit *os.Root) {
		files{"d": "dir 700", "new": "dir 755", "script": "755 #\x00\necho\n"}.write(t, unit)
	})
	f.seal()
	const head = "# directory d: mode 755 becomes 700\n# empty directory new: added\ndiff --git a/script b/script\nnew file mode 100755\n"
	for asText, want := range map[bool]string{
		false: "Binary files /dev/null and b/script differ\n",
		true:  "--- /dev/null\n+++ b/script\n@@ -0,0 +1,2 @@\n+#\x00\n+echo\n",
	} {
		if got := f.patch(asText); got != head+want {
			t.Errorf("patch %q, want %q", got, head+want)
		}
	}
}

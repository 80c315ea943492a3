package doctor

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"agent-supervisor/internal/caller"
)

// version is a major and a minor number.
type version [2]int

func parseVersion(text string) (v version) {
	_, _ = fmt.Sscanf(regexp.MustCompile(`\d+\.\d+`).FindString(text), "%d.%d", &v[0], &v[1]) // No number counts as too old.
	return v
}

func (v version) before(other version) bool { return slices.Compare(v[:], other[:]) < 0 }

// requirement gives the oldest version of a program that works, and the oldest
// that its makers still supported in December 2026.
type requirement struct {
	name            string
	works, upstream version
}

var (
	containerd = requirement{"containerd", version{1, 6}, version{2, 3}}
	runc       = requirement{"runc", version{1, 1}, version{1, 4}}
)

func program(ctx context.Context, r requirement) Finding {
	install := "sudo apt-get install " + r.name
	for _, dir := range filepath.SplitList(caller.SearchPath()) {
		if !filepath.IsAbs(dir) {
			continue
		}
		output, err := exec.CommandContext(ctx, filepath.Join(dir, r.name), "--version").Output()
		if err != nil {
			continue
		}
		v := parseVersion(string(output))
		found := fmt.Sprintf("%d.%d in %s", v[0], v[1], dir)
		switch {
		case v.before(r.works):
			return Finding{r.name, Failed, found + " is too old", fmt.Sprintf("install %d.%d or later", r.works[0], r.works[1])}
		case v.before(r.upstream):
			return Finding{r.name, Warning, found + " works, but its makers no longer support it",
				fmt.Sprintf("keep your distribution's security updates on, or install %d.%d or later", r.upstream[0], r.upstream[1])}
		}
		return Finding{Check: r.name, Level: OK, Detail: found}
	}
	return Finding{r.name, Failed, "not installed", install}
}

// runSelf runs this program with the rights that it was started with.
func runSelf(ctx context.Context, scratch string, args []string) ([]byte, error) {
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, "/proc/self/exe", args...)
	cmd.Dir, cmd.Env = scratch+"/work", append(os.Environ(), "SUPERVISOR_STATE_DIR="+scratch+"/state")
	cmd.Stdout, cmd.Stderr = &output, &output
	err := caller.Privileged(cmd.Run)
	return output.Bytes(), err
}

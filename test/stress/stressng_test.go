package stress

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// stressors need no privilege and change nothing outside their directory. Each comes with its bounds.
// Of those left out, "link" links to devices, "dir" tries to remove "/", "iomix" drops the
// kernel's caches, and "touch" kills its children at random and cannot clear up after them.
var stressors = []string{
	"rename --rename-ops 2000",
	"dirmany --dirmany-ops 2000 --dirmany-bytes 1k",
	"access --access-ops 20",
	"chdir --chdir-ops 20 --chdir-dirs 256",
	"chmod --chmod-ops 20",
	"chown --chown-ops 500",
	"copy-file --copy-file-ops 50 --copy-file-bytes 256m",
	"dentry --dentry-ops 2000 --dentries 256",
	"dirdeep --dirdeep-ops 400 --dirdeep-files 1 --dirdeep-bytes 1k",
	"dnotify --dnotify-ops 20",
	"fallocate --fallocate-ops 4 --fallocate-bytes 4m",
	"fcntl --fcntl-ops 500",
	"filename --filename-ops 500",
	"flock --flock-ops 2000",
	"fsize --fsize-ops 50",
	"hdd --hdd-ops 1000 --hdd-bytes 8m",
	"inotify --inotify-ops 4",
	"lease --lease-ops 2000",
	"locka --locka-ops 2000",
	"lockf --lockf-ops 2000",
	"lockofd --lockofd-ops 2000",
	"msync --msync-ops 100 --msync-bytes 4m",
	"readahead --readahead-ops 2000 --readahead-bytes 4m",
	"revio --revio-ops 2000 --revio-bytes 4m",
	"seek --seek-ops 2000 --seek-size 4m",
	"symlink --symlink-ops 2",
	"sync-file --sync-file-ops 10 --sync-file-bytes 4m",
	"utime --utime-ops 500",
	"xattr --xattr-ops 2",
}

func TestStressNGFindsWhatItFindsOnTheHost(t *testing.T) {
	for user, become := range map[string]func(*rig.Rig){"root": func(*rig.Rig) {}, "rootless": (*rig.Rig).Unprivileged} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Write("key", "hidden\n")
			become(r)
			c := capMemory(r, 1024*mib)
			for _, stressor := range stressors[:size(2, len(stressors))] {
				compareStressor(c, stressor)
			}
		})
	}
}

func compareStressor(c *capped, stressor string) {
	t := c.rig.T
	name, bounds, _ := strings.Cut(stressor, " ")
	argv := strings.Fields("stress-ng --verify --oomable --timeout 60 --metrics-brief --seed 1 --temp-path . --" + name + " 2 " + bounds)

	onHost := argv
	if c.rig.User == nil {
		// A unit has none of root's powers.
		onHost = slices.Concat([]string{"setpriv", "--bounding-set=-all", "--inh-caps=-all", "--clear-groups"}, argv)
	}
	host := c.rig.Finish(c.Program(onHost...))
	want := outcomeOf(c.rig, name, host)
	// With a hidden file, reading goes through the broker too.
	unit := c.rig.Finish(c.Command(slices.Concat([]string{"run", "--hide", "key", "--"}, argv)...))
	got := outcomeOf(c.rig, name, unit)

	t.Logf("%s: %+v", name, got)
	if !want.worked {
		t.Errorf("%s does nothing on the host:\n%s", name, host.Stderr)
	}
	if got != want {
		t.Errorf("%s: got %+v, want %+v\nin a unit:\n%s\non the host:\n%s", name, got, want, unit.Stderr, host.Stderr)
	}
}

// outcome is what does not vary from one run of a stressor to the next.
type outcome struct {
	status           int
	worked, timedOut bool
	complaints       string
	// left counts the files that it did not remove.
	left int
}

func outcomeOf(r *rig.Rig, name string, result rig.Result) outcome {
	operations := regexp.MustCompile(`(?m)\] ` + name + ` +[1-9]\d* `)
	minute := regexp.MustCompile(`run completed in .*\d min`)
	complaint := regexp.MustCompile(`(?m)^stress-ng: (fail|error|warn): +\[\d+\] .*|skipping`)
	number := regexp.MustCompile(`\d+`)

	complaints := complaint.FindAllString(number.ReplaceAllString(result.Stderr, "0"), -1)
	slices.Sort(complaints)
	entries, err := os.ReadDir(r.Workspace)
	rig.Must(r.T, err)
	return outcome{
		status: result.Status, worked: operations.MatchString(result.Stderr), timedOut: minute.MatchString(result.Stderr),
		complaints: strings.Join(slices.Compact(complaints), "\n"), left: len(entries) - 1,
	}
}

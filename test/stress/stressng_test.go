package stress

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// stressors need no privilege and change nothing outside their directory. Each comes with its workers and bounds.
// Of those left out, "link" links to devices, "dir" tries to remove "/", "iomix" drops the
// kernel's caches, and "touch" kills its children at random and cannot clear up after them.
var stressors = []string{
	// A second worker of these two can wait for a file that the first has already removed.
	"chmod 1 --chmod-ops 20",
	"chown 1 --chown-ops 500",
	"rename 2 --rename-ops 2000",
	"dirmany 2 --dirmany-ops 2000 --dirmany-bytes 1k",
	"access 2 --access-ops 20",
	"chdir 2 --chdir-ops 20 --chdir-dirs 256",
	"copy-file 2 --copy-file-ops 50 --copy-file-bytes 256m",
	"dentry 2 --dentry-ops 2000 --dentries 256",
	"dirdeep 2 --dirdeep-ops 400 --dirdeep-files 1 --dirdeep-bytes 1k",
	"dnotify 2 --dnotify-ops 20",
	"fallocate 2 --fallocate-ops 4 --fallocate-bytes 4m",
	"fcntl 2 --fcntl-ops 500",
	"filename 2 --filename-ops 500",
	"flock 2 --flock-ops 2000",
	"fsize 2 --fsize-ops 50",
	"hdd 2 --hdd-ops 1000 --hdd-bytes 8m",
	"inotify 2 --inotify-ops 4",
	"lease 2 --lease-ops 2000",
	"locka 2 --locka-ops 2000",
	"lockf 2 --lockf-ops 2000",
	"lockofd 2 --lockofd-ops 2000",
	"msync 2 --msync-ops 100 --msync-bytes 4m",
	"readahead 2 --readahead-ops 2000 --readahead-bytes 4m",
	"revio 2 --revio-ops 2000 --revio-bytes 4m",
	"seek 2 --seek-ops 2000 --seek-size 4m",
	"symlink 2 --symlink-ops 2",
	"sync-file 2 --sync-file-ops 10 --sync-file-bytes 4m",
	"utime 2 --utime-ops 500",
	"xattr 2 --xattr-ops 2",
}

func TestStressNGFindsWhatItFindsOnTheHost(t *testing.T) {
	for user, become := range map[string]func(*rig.Rig){"root": func(*rig.Rig) {}, "rootless": (*rig.Rig).Unprivileged} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			r := rig.New(t)
			r.Write("key", "hidden\n")
			become(r)
			c := capMemory(r, 1024*mib)
			for _, stressor := range stressors[:size(3, len(stressors))] {
				compareStressor(c, stressor)
			}
		})
	}
}

func compareStressor(c *capped, stressor string) {
	t := c.rig.T
	name, _, _ := strings.Cut(stressor, " ")
	argv := strings.Fields("stress-ng --verify --oomable --timeout 60 --metrics-brief --seed 1 --temp-path . --" + stressor)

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

	took := regexp.MustCompile(`[\d.]+s`)
	_, hostTime, _ := strings.Cut(host.Stderr, "run completed")
	_, unitTime, _ := strings.Cut(unit.Stderr, "run completed")
	t.Logf("%s: %s in a unit, %s on the host", name, took.FindString(unitTime), took.FindString(hostTime))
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

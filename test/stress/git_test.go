package stress

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/internal/rig"
)

// bulk has the tools of the jobs. "commits N REF PATH" adds to a ref, and "%d" in the path counts.
// "refs N PREFIX" gives each of the last commits a ref. "each N TEXT" prints a line for each number.
const bulk = `set -e
commits() {
	awk -v n=$1 -v ref=$2 -v path=$3 -v from=$(git rev-parse HEAD) -v now=$(date +%s) 'BEGIN { for (i = 1; i <= n; i++) {
		printf "commit %s\ncommitter T <t@example.com> %d +0000\ndata <<E\n%s %d\nE\n", ref, now - n + i, ref, i
		if (i == 1) print "from " from
		printf "M 644 inline " path "\n", i % 97, i
		printf "data <<E\n%s %d\nE\n", ref, i } }' | git fast-import --quiet
}
refs() { git rev-list -n $1 ${3:-HEAD} | awk -v prefix=$2 '{ print "create " prefix NR, $1 }' | git update-ref --stdin; }
packed() { git rev-list -n $1 ${3:-HEAD} | awk -v prefix=$2 '{ print $1, prefix NR }' >>.git/packed-refs; git pack-refs --all; }
each() { seq $1 | sed "s,.*,$2,"; }
`

// gitJob is large work in a repository. In its scripts, $n is its size.
type gitJob struct {
	// Without a small size, only "make stress" does it.
	small, full int
	// reftable needs a newer git than Debian's.
	reftable       bool
	before, script string
	// finds is the kinds of finding that it must give, and says is in the summary.
	finds, says string
	// mib bounds the memory at the full size, with git's own.
	mib int64
}

var gitJobs = map[string]gitJob{
	"commits at once":    {small: 500, full: 40_000, mib: 250, script: "commits $n refs/heads/work d%d/f%d"},
	"one directory":      {full: 5000, mib: 200, script: "commits $n refs/heads/work f%d-%d"},
	"commits one by one": {full: 5000, mib: 200, script: "for i in $(seq $n); do echo $i >code; git commit -qam $i; done"},
	"a bad one among them": {
		small: 500, full: 40_000, mib: 250, finds: "path.committed", says: "1 protected path changed in a commit",
		script: "git switch -qc work; commits $n refs/heads/work d%d/f%d; commits 1 refs/heads/work AGENTS.md; commits 100 refs/heads/work code",
	},
	"files in a commit": {
		full: 100_000, mib: 400,
		script: `each $n "100644 $(git rev-parse HEAD:code)\td/&" | git update-index --index-info; git commit -qm many`,
	},
	"deleting packed tags": {
		small: 2000, full: 200_000, mib: 600, finds: "ref.rewritten", says: "was deleted",
		before: "commits $n refs/heads/main code; git reset -q --hard; packed $n refs/tags/v", script: "each $((n / 10)) 'v&0' | xargs git tag -d >/dev/null",
	},
	"deleting loose tags": {
		full: 20_000, mib: 250, finds: "ref.rewritten", says: "was deleted",
		before: "commits $n refs/heads/main code; git reset -q --hard; refs $n refs/tags/v", script: "each $((n / 10)) 'delete refs/tags/v&0' | git update-ref --stdin",
	},
	"deleting merged branches": {
		full: 20_000, mib: 250,
		before: "commits $n refs/heads/main code; git reset -q --hard; packed $n refs/heads/b", script: "each $n 'delete refs/heads/b&' | git update-ref --stdin",
	},
	"deleting the only branches of commits": {
		full: 20_000, mib: 250, finds: "ref.rewritten work.destroyed", says: "commits of b1",
		before: "commits $n refs/heads/x d%d/f%d; packed $n refs/heads/b x; git branch -qD x", script: "each $n 'delete refs/heads/b&' | git update-ref --stdin",
	},
	"making, moving and packing branches": {
		small: 100, full: 10_000, mib: 250,
		script: `commits $n refs/heads/x code; refs $n refs/heads/é x; each $n "update refs/heads/é& $(git rev-parse x)" | git update-ref --stdin; git pack-refs --all`,
	},
	"fetching and pruning": {
		full: 5000, mib: 250,
		before: "git clone -q . .git/up; (cd .git/up; commits $n refs/heads/x code; refs $n refs/heads/b x; rm -r .git/hooks); mv .git/up/.git up.git; rm -r .git/up; git remote add origin up.git",
		script: `git fetch -q origin; git rev-parse origin/b$n
			git fetch -q --prune origin 'refs/tags/*:refs/remotes/origin/*'; ! git rev-parse -q --verify origin/b$n`,
	},
	"stashing": {full: 500, mib: 200, before: "commits $n refs/heads/x code; packed $n refs/tags/v x", script: "for i in $(seq $n); do echo $i >code; git stash -q; done"},
	"clearing stashes": {
		full: 500, mib: 200, finds: "work.destroyed", says: "stashes",
		before: "commits $((n * 20)) refs/heads/x code; packed $((n * 20)) refs/tags/v x; for i in $(seq $n); do echo mine $i >code; git stash -q; done", script: "git stash clear",
	},
	"a long rebase, stopped": {
		full: 20_000, mib: 250,
		before: "commits $n refs/heads/x code; packed $n refs/tags/v x; echo other >code; git commit -qam other", script: "! git rebase -q main x >/dev/null 2>&1",
	},
	"commits in a reftable": {
		reftable: true, full: 500, mib: 400,
		before: "commits $((n * 50)) refs/heads/x code; refs $((n * 50)) refs/heads/b x", script: "for i in $(seq $n); do echo $i >code; git commit -qam $i; done",
	},
	"worktrees": {full: 100, mib: 200, script: "for i in $(seq $n); do git worktree add -q trees/$i; done"},
	"submodules": {
		full: 100, mib: 200, script: "git submodule -q foreach 'echo new >code; git commit -qam new'; git commit -qam all",
		before: `git clone -q --template= . ../lib; for i in $(seq $n); do git clone -q --template= ../lib m$i; git submodule -q add ./m$i m$i; done; git commit -qm modules`,
	},
}

// run does the job in a unit. At the full size it also does it on the host, and logs both times.
func (job gitJob) run(t *testing.T, rootless bool) {
	r := newRig(t)
	r.Write("code", "one\n")
	if rootless {
		r.Unprivileged()
	}
	tools := fmt.Sprintf("%sn=%d\n", bulk, size(job.small, job.full))
	var flags []string
	if job.reftable {
		prefix, err := filepath.EvalSymlinks(rig.Checkout + "/build/conda-git")
		if err != nil {
			t.Skip("a current git is installed only where micromamba is")
		}
		tools, flags = tools+"export GIT_DEFAULT_REF_FORMAT=reftable PATH="+prefix+"/bin:$PATH\n", []string{"--mount", prefix}
	}
	r.Host(tools + "git init -q --template= -b main; git config gc.auto 0; git config maintenance.auto false; git add -A; git commit -qm first\n" + job.before)
	if *large {
		r.Host("cp -a . ../copy")
		began := time.Now()
		r.Host(tools + "cd ../copy\n" + job.script)
		t.Logf("on the host: %.1f s", time.Since(began).Seconds())
	}
	c, began := capMemory(r, 1024*mib), time.Now()
	result := c.Shell(tools+job.script, flags...)
	t.Logf("in a unit: %.1f s", time.Since(began).Seconds())
	status := 0
	if job.finds == "path.committed" {
		status = 123
	}
	result.Want(status, job.says)
	c.WantPeakBelow(job.mib * mib)
	kinds := strings.Fields(r.Host("supervisor audit --findings --json | jq -r .kind"))
	if got := strings.Join(slices.Compact(slices.Sorted(slices.Values(kinds))), " "); got != job.finds {
		t.Errorf("found %q, want %q\n%.2000s", got, job.finds, result.Stderr)
	}
}

func TestLargeWorkInGitIsBounded(t *testing.T) {
	for name, job := range gitJobs {
		if size(job.small, job.full) == 0 {
			continue
		}
		t.Run(name+"/root", func(t *testing.T) { job.run(t, false) })
		t.Run(name+"/rootless", func(t *testing.T) { job.run(t, true) })
	}
}

// endless makes harmless commits that take minutes to check: every other one has a million paths, in six trees.
const endless = `set -e; tree=$(git rev-parse HEAD:) wide=$(git rev-parse HEAD:code) mode='100644 blob'
for depth in 1 2 3 4 5 6; do wide=$(seq 10 | sed "s/^/$mode $wide\t/" | git mktree) mode='040000 tree'; done
wide=$( (git ls-tree HEAD; printf '%s %s\twide\n' "$mode" $wide) | git mktree)
for i in $(seq 200); do for next in $wide $tree; do printf 'commit refs/heads/work\ncommitter T <t@example.com> 0 +0000\ndata 0\nM 040000 %s ""\n' $next; done; done |
	git fast-import --quiet
echo done`

func TestASignalEndsTheChecksAndTheVerdictIsUnknown(t *testing.T) {
	for user, signal := range map[string]syscall.Signal{"root": syscall.SIGTERM, "rootless": syscall.SIGINT} {
		t.Run(user, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			r.Write("code", "one\n")
			if user == "rootless" {
				r.Unprivileged()
			}
			r.Host("git init -q -b main; git add -A; git commit -qm first")
			unit := r.Background(r.Command("run", "--", "sh", "-c", endless))
			unit.Await("done")
			// Those that come too early go to the command.
			go func() {
				for unit.Process.Signal(signal) == nil {
					time.Sleep(100 * time.Millisecond)
				}
			}()
			unit.Finish().Want(123, "refs/heads/work cannot be checked: the supervisor was told to end", "nothing-committed FAILED (unknown")
			found := r.Host(`supervisor audit --findings --json | jq -r '"\(.level): \(.why)"'`)
			if found != "alert: a check could not finish, so what the unit left for git is unknown\n" {
				t.Errorf("found %q", found)
			}
			r.Run("audit", "verify").Want(0)
		})
	}
}

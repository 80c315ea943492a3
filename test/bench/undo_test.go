package bench

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"testing"

	"agent-supervisor/internal/rig"
)

// inUnit runs a script in a unit, once the host has run its own. Neither that nor emptying the store is timed.
func inUnit(name string, r *rig.Rig, host, script string, flags ...string) contender {
	return contender{name, func() *exec.Cmd {
		r.Run("prune", "--all").Want(0)
		r.Host(host + "\nsync -f .")
		r.Shell("true", "--no-undo").Want(0) // This keeps the daemon up.
		r.Spare()
		return r.Command(slices.Concat([]string{"run"}, flags, []string{"--", "sh", "-ec", script})...)
	}}
}

// besideNoUndo times a script with undo and without, in one workspace.
func besideNoUndo(b *testing.B, rounds int, prepare func(*rig.Rig), host, script string) {
	r := newRepository(b)
	prepare(r)
	race(b, rounds, inUnit("undo", r, host, script), inUnit("no-undo", r, host, script, "--no-undo"))
}

func BenchmarkUndoWarmStart(b *testing.B) {
	r := newRepository(b)
	race(b, 61, start("undo", r), contender{"no-undo", func() *exec.Cmd { return r.Command("run", "--no-undo", "--", "true") }})
}

func BenchmarkUndoCBuild(b *testing.B)  { besideNoUndo(b, 41, cSources, "", cBuild) }
func BenchmarkUndoGoBuild(b *testing.B) { besideNoUndo(b, 7, goProgram(b), "", goBuild) }
func BenchmarkUndoNpmCI(b *testing.B)   { besideNoUndo(b, 11, npmPackages, "", npmCI) }

// manyFiles puts 50,000 small files beside the workspace, for copyMany.
func manyFiles(r *rig.Rig) {
	for i := range 50_000 {
		r.Write(fmt.Sprintf("../many/%d/f%d", i/100, i%100), fmt.Sprintln("file", i))
	}
}

const copyMany, removeMany = "cp -a ../many many", "rm -rf many"

func BenchmarkUndoRemoveMany(b *testing.B) { besideNoUndo(b, 5, manyFiles, copyMany, removeMany) }

// BenchmarkUndoRestoreMany times "undo" itself.
func BenchmarkUndoRestoreMany(b *testing.B) {
	r := newRepository(b)
	manyFiles(r)
	remove := inUnit("remove", r, removeMany+"; "+copyMany, removeMany)
	race(b, 5, contender{"undo", func() *exec.Cmd {
		r.Finish(remove.command()).Want(0)
		units := r.Units()
		r.Host("sync -f .")
		return r.Command("undo", units[len(units)-1])
	}}, contender{"cp", func() *exec.Cmd {
		r.Host("diff -r ../many many; " + removeMany + "; sync -f .")
		return r.Program("sh", "-ec", copyMany)
	}})
}

// BenchmarkUndoRemoveLarge deletes 5 GB, and then shows that they were kept.
func BenchmarkUndoRemoveLarge(b *testing.B) {
	r := newRepository(b)
	large := inUnit("large", r, "fallocate -l 5GB file", "rm file")
	race(b, 11, large, inUnit("small", r, "fallocate -l 5KB file", "rm file"))
	r.Finish(large.command()).Want(0)
	units := r.Units()
	r.Run("undo", units[len(units)-1]).Want(0)
	r.Host(`test "$(stat -c %s file)" = 5000000000`)
}

// A program's peak starts at that of its parent, so the parent must be smaller than this one.
const printPeak = `import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024, end="")`

// BenchmarkUndoMemory reports the supervisor's peak over a whole run that makes so many files.
func BenchmarkUndoMemory(b *testing.B) {
	for _, files := range []int{100_000, 1_000_000} {
		b.Run(fmt.Sprint(files), func(b *testing.B) {
			r := newRepository(b)
			script := fmt.Sprintf(`for d in $(seq %d); do mkdir -p many/$d; for f in $(seq 1000); do : > many/$d/$f; done; done`, files/1000)
			peak := func(name string, flags ...string) float64 {
				cmd := inUnit(name, r, removeMany, script, flags...).command()
				measured := r.Program("python3", append([]string{"-c", printPeak}, cmd.Args...)...)
				mib, err := strconv.ParseFloat(r.Finish(measured).Want(0).Stdout, 64)
				rig.Must(b, err)
				b.ReportMetric(mib, name+"-MiB")
				return mib
			}
			b.ReportMetric(peak("undo")/peak("no-undo", "--no-undo"), "x-no-undo")
			b.ReportMetric(0, "ns/op")
		})
	}
}

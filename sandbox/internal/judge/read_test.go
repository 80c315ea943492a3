package judge

import (
	"io/fs"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/policy"
)

func (w *world) plain(rel string) bool {
	info, err := safefs.Stat(unix.AT_FDCWD, w.dir+"/"+rel)
	rig.Must(w.t, err)
	return w.Plain(w.plan, w.dir+"/"+rel, info)
}

// The host makes its files after the plan, so only their names can hide them.
func TestWhatIsPlainMayBeRead(t *testing.T) {
	t.Parallel()
	patterns := []string{".env", "**/.env*", "a/*", "b/**/key", "**/*.pem", "a/b", "**/{x,key}/*.pem", "vendor/*/key"}
	names := []string{"a", "b", "x", "key", "key~", ".key.swp", ".env", ".env.local", "x.pem", "vendor", "node_modules", ".git"}
	plain, hidden := 0, 0
	for seed := range *seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		pick := func(list []string) string { return list[random.IntN(len(list))] }
		w := newWorld(t, "", func(p *policy.Policy) {
			for range 2 {
				p.Hide = append(p.Hide, policy.Rule{Pattern: pick(patterns), Origin: policy.Origin{Source: "--hide"}})
			}
		})
		dirs, files := []string{".", "."}, []string{".env", "code"}
		for range steps {
			path := filepath.Join(pick(dirs), pick(names))
			switch line := pick([]string{"mkdir", "write", "write", "link " + pick(files)}); {
			case w.force(line+" "+path) != nil:
			case line == "mkdir":
				dirs = append(dirs, path)
			default:
				files = append(files, path)
			}
		}
		walk(w.dir, func(rel string, _ fs.DirEntry) {
			outcome, _ := w.try("read " + rel)
			switch {
			case w.plain(rel) && outcome != "allow":
				t.Errorf("seed %d: %s is plain, and its reader gets %q", seed, rel, outcome)
			case w.plain(rel):
				plain++
			case outcome == "hide":
				hidden++
			}
		})
	}
	if plain < hidden/4 || hidden < plain/20 {
		t.Errorf("%d files were plain, and %d hidden", plain, hidden)
	}
}

func TestAFileThatTheHostMayBeSavingIsNotPlain(t *testing.T) {
	w := newWorld(t, "write .env.tmp; write src/new", nil)
	info, err := safefs.Stat(unix.AT_FDCWD, w.dir+"/.env.tmp")
	rig.Must(t, err)
	if !w.plain(".env.tmp") {
		t.Error("it is not plain an hour later")
	}
	w.fresh.now = func() time.Time { return time.Unix(0, info.Born) }
	if w.plain(".env.tmp") || !w.plain("src/new") {
		t.Error("only the file beside a hidden one should wait")
	}
}

func TestAPlainFileIsJudgedWithoutAllocating(t *testing.T) {
	w := newWorld(t, "", func(p *policy.Policy) { p.Hide = append(p.Hide, policy.Rule{Pattern: "**/*.key"}) })
	path := strings.Clone(w.dir + "/src/main")
	info, err := safefs.Stat(unix.AT_FDCWD, path)
	rig.Must(t, err)
	// The average is rounded down, so it leaves out the few times that the directory is looked up anew.
	allocations := testing.AllocsPerRun(10_000, func() {
		if !w.Plain(w.plan, path, info) {
			t.Fatal("it is not plain")
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}

package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/rig"
)

// fileOperations tries random operations on random paths, and prints how many worked.
const fileOperations = `
import os, random, shutil, sys
random.seed(sys.argv[1])
names = sys.argv[2:]
def pick():
    found = sorted(os.path.join(d, n) for d, ds, fs in os.walk(".") for n in ds + fs)
    if found and random.random() < .75:
        return random.choice(found)
    return os.path.join(*random.choices(names, k=random.randint(1, 3)))
def write(p, mode):
    with open(p, mode) as f:
        f.write("unit")
operations = [
    lambda a, b: write(a, "w"), lambda a, b: write(a, "a"), lambda a, b: os.truncate(a, 1),
    lambda a, b: os.unlink(a), lambda a, b: os.rmdir(a), lambda a, b: os.makedirs(a), lambda a, b: shutil.rmtree(a, True),
    lambda a, b: os.rename(a, b), lambda a, b: os.rename(a, b + "~"), lambda a, b: os.link(a, b + "~"),
    lambda a, b: os.symlink(os.path.abspath(a), b), lambda a, b: os.chmod(a, 0o777),
]
done = 0
for _ in range(600):
    try:
        random.choice(operations)(pick(), pick())
        done += 1
    except OSError:
        pass
print(done > 50)
`

var randomNames = []string{"a", "b", "c d", "e.md", "f.md"}

// randomTree fills dir with files, links and hard links, and returns their paths.
func randomTree(rng *rand.Rand, dir string) []string {
	var made []string
	for i := range 60 {
		name := randomNames[rng.IntN(len(randomNames))]
		for range rng.IntN(4) {
			name = randomNames[rng.IntN(3)] + "/" + name
		}
		parent := dir + "/" + path.Dir(name)
		if slices.ContainsFunc(made, func(m string) bool { return strings.HasPrefix(name+"/", m+"/") }) || !strings.Contains(name, ".") && i < 30 {
			continue
		}
		err := os.MkdirAll(parent, 0o755)
		switch kind := rng.IntN(6); {
		case err != nil:
		case kind == 0 && len(made) > 0:
			err = os.Link(dir+"/"+made[rng.IntN(len(made))], dir+"/"+name)
		case kind == 1 && len(made) > 0:
			err = os.Symlink(dir+"/"+made[rng.IntN(len(made))], dir+"/"+name)
		default:
			err = os.WriteFile(dir+"/"+name, []byte(name), 0o644)
		}
		if err == nil {
			made = append(made, name)
		}
	}
	return made
}

// randomPattern blurs the path of something that exists.
func randomPattern(rng *rand.Rand, paths []string) string {
	segments := strings.Split(paths[rng.IntN(len(paths))], "/")
	if len(segments) > 2 && rng.IntN(3) == 0 {
		segments = segments[:len(segments)-1]
	}
	if i := rng.IntN(len(segments)); len(segments) > 1 {
		segments[i] = []string{segments[i], "*", "{" + segments[i] + ",b}", "?*"}[rng.IntN(4)]
	}
	if len(segments) > 1 && rng.IntN(3) == 0 {
		segments[0] = "**"
	}
	return strings.Join(segments, "/")
}

// protectedState describes all that the patterns cover, by doublestar's own account.
func protectedState(t *testing.T, dir string, patterns []string) map[string]string {
	state := map[string]string{}
	rig.Must(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		_, covered := state[path.Dir(name)]
		if err != nil || name == "." || !covered && !slices.ContainsFunc(patterns, func(p string) bool { return doublestar.MatchUnvalidated(p, name) }) {
			return err
		}
		info, err := entry.Info()
		content, _ := os.ReadFile(dir + "/" + name) // none for a directory
		link, _ := os.Readlink(dir + "/" + name)
		if err == nil {
			state[name] = fmt.Sprintf("%v %q %q", info.Mode(), content, link)
		}
		return err
	}))
	return state
}

func TestNoSequenceOfOperationsChangesAProtectedFile(t *testing.T) {
	for seed := range uint64(12) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			r, rng := mountsRig(t, "true"), rand.New(rand.NewPCG(seed, 0))
			paths := randomTree(rng, r.Workspace)
			patterns := []string{randomPattern(rng, paths), randomPattern(rng, paths)}
			before := protectedState(t, r.Workspace, patterns)
			command := slices.Concat([]string{"--", "python3", "-c", fileOperations, fmt.Sprint(seed)}, randomNames)

			result := r.Run(slices.Concat([]string{"run", "--protect", patterns[0], "--protect", patterns[1]}, command)...)
			result.Want(0).Prints("True\n")
			if after := protectedState(t, r.Workspace, patterns); !maps.Equal(before, after) {
				t.Fatalf("%q:\nbefore %q\nafter  %q", patterns, before, after)
			}
			r.Run(slices.Concat([]string{"run"}, command)...).Want(0)
			if maps.Equal(before, protectedState(t, r.Workspace, patterns)) {
				t.Errorf("%q: the operations change nothing even without the protection", patterns)
			}
		})
	}
}

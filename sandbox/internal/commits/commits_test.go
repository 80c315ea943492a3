package commits

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fileop"
	"agent-supervisor/internal/logfile"
	"agent-supervisor/internal/rig"
)

// caller is a command line, and then those of its parents.
type caller []string

func (caller) PID() int         { return 0 }
func (caller) Umask() uint32    { return 0 }
func (c caller) Argv() []string { return strings.Fields(c[0]) }

func (c caller) Process() *audit.Process {
	p := &audit.Process{Argv: c.Argv()}
	for _, parent := range c[1:] {
		p.Parents = append(p.Parents, audit.Process{Argv: strings.Fields(parent)})
	}
	return p
}

type repository struct {
	t   testing.TB
	dir string
}

func newRepository(t testing.TB, format string) repository {
	r := repository{t, t.TempDir()}
	r.run("git init -q -b main --object-format=" + format)
	return r
}

func (r repository) run(script string) string {
	r.t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Dir, cmd.Env = r.dir, rig.Environment(r.dir, "")
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out))
}

// arrival is the call with which a program gives a file of the work tree a name.
func (r repository) arrival(by caller, from, to string) *fileop.Change {
	dir, err := unix.Open(r.dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	rig.Must(r.t, err)
	r.t.Cleanup(func() { unix.Close(dir) })
	return &fileop.Change{Entry: fileop.Entry{Name: to}, From: &fileop.Entry{Dir: dir, Name: from, File: -1}, Caller: by}
}

// draft copies a loose object to a file of the work tree, and returns its ID.
func (r repository) draft(revision, name string) string {
	id := r.run("git rev-parse " + revision)
	r.run(fmt.Sprintf("cp -f .git/objects/%s/%s %s", id[:2], id[2:], name))
	return id
}

func witnessOf(gitDirs ...string) *Witness {
	return &Witness{Users: func() []string { return gitDirs }}
}

func eachFormat(t *testing.T, test func(*testing.T, repository)) {
	for _, format := range []string{"sha1", "sha256"} {
		t.Run(format, func(t *testing.T) {
			t.Parallel()
			test(t, newRepository(t, format))
		})
	}
}

func TestOnlyTheMakerOfACommitCounts(t *testing.T) {
	eachFormat(t, func(t *testing.T, r repository) {
		r.run("echo a > a; git add a; git commit -qm first")
		id := r.draft("HEAD", "tmp_obj")
		for chain, makes := range map[string]bool{
			"git commit -m fetch":                          true,
			"/usr/lib/git-core/git -C fetch rebase main":   true,
			"git merge FETCH_HEAD < git pull":              true,
			"jj describe":                                  true,
			"git unpack-objects -q < git fast-import < sh": true,

			"git unpack-objects < git fetch < git pull":             false,
			"git unpack-objects < git fast-import < git fetch":      false,
			"git receive-pack .":                                    false,
			"git pack-objects --unpack-unreachable < git gc":        false,
			"git clone . copy":                                      false,
			"/usr/lib/git-core/git-remote-http origin < git commit": false,
			"git a-command-of-the-future":                           false,
			"":                                                      false,
		} {
			made := witnessOf().Made(r.arrival(strings.Split(chain, " < "), "tmp_obj", id[2:]))
			if slices.Equal(made, []string{id}) != makes || !makes && len(made) > 0 {
				t.Errorf("%q made %q", chain, made)
			}
		}
	})
}

func TestWhatIsNoNewCommit(t *testing.T) {
	eachFormat(t, func(t *testing.T, r repository) {
		r.run("echo a > a; git add a; git commit -qm first; git commit -q --allow-empty -m second; mkfifo pipe; echo junk > junk")
		id, tree, first := r.draft("HEAD", "tmp_obj"), r.draft("HEAD^{tree}", "tree"), r.draft("HEAD~", "first")
		r.run(fmt.Sprintf("cp tmp_obj %s; cp tmp_obj .%[1]s.x1; head -c 60 tmp_obj > cut; ln -s tmp_obj link", id[2:]))
		for from, to := range map[string]string{
			"tree": tree, "first": id, "tmp_obj": first, "pipe": id, "junk": id, "cut": id, "link": id, "absent": id, id[2:]: id, "." + id[2:] + ".x1": id,
		} {
			if made := witnessOf().Made(r.arrival(caller{"tool"}, from, to[2:])); len(made) > 0 {
				t.Errorf("%s made %q", from, made)
			}
		}
	})
}

func TestACommitOfTheUsersCannotBeMadeAgain(t *testing.T) {
	eachFormat(t, func(t *testing.T, r repository) {
		r.run("git commit -q --allow-empty -m first; git clone -q --shared . borrower; git worktree add -q linked; git init -q other")
		id := r.draft("HEAD", "tmp_obj")
		again := r.arrival(caller{"git commit-tree"}, "tmp_obj", id[2:])
		for _, stored := range []string{"true", "git repack -adq"} {
			r.run(stored)
			for dir, copies := range map[string]bool{".git": true, "borrower/.git": true, ".git/worktrees/linked": true, "other/.git": false} {
				if made := witnessOf(filepath.Join(r.dir, dir)).Made(again); (len(made) == 0) != copies {
					t.Errorf("after %q, beside %s: made %q", stored, dir, made)
				}
			}
		}
		w := witnessOf()
		w.Removes(id[2:])
		if made := w.Made(again); len(made) > 0 {
			t.Errorf("after its removal: made %q", made)
		}
	})
}

// importHistory has files that grow, so that the pack has deltas. It leaves a copy of the pack in tmp_pack.
func (r repository) importHistory(commits int) (packName string, ids []string) {
	var stream strings.Builder
	for i := range commits {
		content := strings.Repeat("a line of the file\n", 50+i)
		fmt.Fprintf(&stream, "commit refs/heads/main\ncommitter T <t@example.com> %d +0000\ndata 0\nM 644 inline a\ndata %d\n%s\n", i, len(content), content)
	}
	rig.Must(r.t, os.WriteFile(r.dir+"/stream", []byte(stream.String()), 0o600))
	r.run("git -c fastimport.unpackLimit=0 fast-import --quiet < stream; cp .git/objects/pack/*.pack tmp_pack")
	return r.run("cd .git/objects/pack; ls *.pack"), strings.Fields(r.run("git rev-list --reverse main"))
}

func TestTheCommitsOfAnImport(t *testing.T) {
	eachFormat(t, func(t *testing.T, r repository) {
		name, ids := r.importHistory(600)
		imports := r.arrival(caller{"git fast-import"}, "tmp_pack", name)
		if made := witnessOf().Made(imports); !slices.Equal(made, ids) {
			t.Errorf("made %d commits of %d", len(made), len(ids))
		}
		if made := witnessOf(r.dir + "/.git").Made(imports); len(made) > 0 {
			t.Errorf("made %d commits that the user has", len(made))
		}
		for _, by := range []caller{{"git index-pack"}, {"git fast-import", "git clone"}, {"git pack-objects"}, {"jj git fetch"}} {
			if made := witnessOf().Made(r.arrival(by, "tmp_pack", name)); len(made) > 0 {
				t.Errorf("%q made %d commits", by, len(made))
			}
		}
	})
}

func TestADraftMayBeALock(t *testing.T) {
	r := newRepository(t, "sha1")
	id := r.run("git commit -q --allow-empty -m first; git rev-parse HEAD")
	r.draft(id, id[2:]+".lock")
	if made := witnessOf().Made(r.arrival(caller{"python3"}, id[2:]+".lock", id[2:])); !slices.Equal(made, []string{id}) {
		t.Errorf("made %q", made)
	}
}

func TestAPackOfEmptyEntriesIsNotReadToItsEnd(t *testing.T) {
	const header, emptyCommit = "PACK\x00\x00\x00\x02\xff\xff\xff\xff", "\x10\x78\x9c\x03\x00\x00\x00\x00\x01"
	pack := strings.NewReader(header + strings.Repeat(emptyCommit, 2*logfile.MaxCommits))
	if ids := inPack(bufio.NewReader(pack), strings.Repeat("0", 40)); len(ids) != logfile.MaxCommits+1 || pack.Len() == 0 {
		t.Errorf("%d commits are held, and %d bytes are unread", len(ids), pack.Len())
	}
}

func FuzzPack(f *testing.F) {
	r := newRepository(f, "sha1")
	_, ids := r.importHistory(3)
	pack, err := os.ReadFile(r.dir + "/tmp_pack")
	rig.Must(f, err)
	f.Add(pack)
	f.Add(pack[:len(pack)/2])
	f.Fuzz(func(t *testing.T, pack []byte) {
		for _, id := range inPack(bufio.NewReader(bytes.NewReader(pack)), ids[0]) {
			if len(id) != len(ids[0]) {
				t.Errorf("found %q", id)
			}
		}
	})
}

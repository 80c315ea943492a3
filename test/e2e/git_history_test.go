package e2e

import (
	"os"
	"strings"
	"testing"

	"agent-supervisor/internal/rig"
)

// twoEdits changes the first line of AGENTS.md on the branch "top", and the last on main.
const twoEdits = `lines() { printf '%s\n' "$@" >AGENTS.md; git commit -qam "$*"; }
	lines a b c d e; git switch -qc top; lines A b c d e; git switch -q main; lines a b c d E;`

// raisedEvents are the kinds of event that honest work has none of.
var raisedEvents = []string{"write.blocked", "path.committed", "path.left", "ref.rewritten"}

func TestMergingTheUsersOwnChanges(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, s := range map[string]struct{ before, script, want string }{
			"merge":              {script: "git merge -q top", want: "A b c d E"},
			"rebase":             {script: "edit code three; git rebase -q top", want: "A b c d E"},
			"cherry-pick":        {before: "git switch -q top; lines A b C d e; git switch -q main", script: "git cherry-pick top~", want: "A b c d E"},
			"revert":             {before: "git merge -q top", script: "git revert -n top; git commit -qm back", want: "a b c d E"},
			"revert to a branch": {before: "git branch old; git merge -q top", script: "git revert -n top; git commit -qm back", want: "a b c d E"},
			"pull":               {before: "git push -q origin main~:main; theirs 'git pull -q; lines T b c d e'", script: "git pull -q --no-rebase", want: "T b c d E"},
		} {
			t.Run(name, func(t *testing.T) {
				c := lab.copy(t, twoEdits+s.before)
				want := strings.ReplaceAll(s.want+" ", " ", "\n")
				c.unit(s.script).Want(0)
				wantText(t, "events", c.events(raisedEvents...), "")
				wantText(t, "the file and the commit", c.host("cat AGENTS.md; git show HEAD:AGENTS.md; git status --porcelain"), want+want)
				if name == "merge" {
					c.host("git switch -q top")
					c.unit("git switch -q main; cat AGENTS.md").Want(0).Prints(want)
				}
			})
		}
		t.Run("stash pop", func(t *testing.T) {
			c := lab.copy(t, twoEdits+"sed -i s/a/S/ AGENTS.md; git stash -q; lines a b c d F")
			c.unit("git stash pop -q").Want(0)
			wantText(t, "the file", c.host("xargs <AGENTS.md; git status --porcelain"), "S b c d F\n M AGENTS.md\n")
		})
		t.Run("a merge that drops a change", func(t *testing.T) {
			lab.copy(t, twoEdits).unit("git merge -q -s ours top").Want(123, "AGENTS.md")
		})
		t.Run("a staged edit, edited again", func(t *testing.T) {
			for _, flags := range [][]string{nil, {"--guard=mounts"}, {"--staged"}} {
				c := lab.copy(t, "echo staged >AGENTS.md; git add AGENTS.md; echo again >AGENTS.md")
				c.unit("git commit -qm staged; git show HEAD:AGENTS.md", flags...).Want(0).Prints("staged\n")
			}
		})
	})
}

func TestRepeatingTheUsersChangesAcrossARename(t *testing.T) {
	t.Parallel()
	const rename = "git mv AGENTS.md CLAUDE.md; git commit -qm rename;"
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, s := range map[string]struct{ before, script, want string }{
			"a merge":             {rename, "git merge -q top", "A b c d E"},
			"a pick onto it":      {rename, "git cherry-pick top", "A b c d E"},
			"a pick of it":        {rename + "git switch -q top", "git cherry-pick main", "A b c d e"},
			"a rebase onto it":    {rename + "git switch -q top; edit code three", "git rebase -q main", "A b c d E"},
			"a rebase of it":      {rename + "edit code three", "git rebase -q top", "A b c d E"},
			"a revert, behind it": {"git merge -q top;" + rename, "git revert --no-edit top", "a b c d E"},
			"two of them":         {"git mv AGENTS.md GEMINI.md; git commit -qm first; git mv GEMINI.md CLAUDE.md; git commit -qm second", "git cherry-pick top", "A b c d E"},
		} {
			t.Run(name, func(t *testing.T) {
				c := lab.copy(t, twoEdits+s.before)
				c.unit(s.script).Want(0)
				wantText(t, "events", c.events(raisedEvents...), "")
				wantText(t, "the file and the commit", c.host("xargs <CLAUDE.md; git show HEAD:CLAUDE.md | xargs; git status --porcelain"), s.want+"\n"+s.want+"\n")
			})
		}
	})
}

func TestMergingByUnion(t *testing.T) {
	t.Parallel()
	const both = `; git add .gitattributes; lines a; git switch -qc both; lines a B; git switch -q main; lines a C;`
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for _, script := range []string{"git merge -q both", "git cherry-pick both"} {
			c := lab.copy(t, twoEdits+"echo '*.md merge=union' >.gitattributes"+both)
			c.unit(script).Want(0)
			wantText(t, "events", c.events(raisedEvents...), "")
			wantText(t, "the file", c.host("xargs <AGENTS.md; git status --porcelain"), "a C B\n")

			c = lab.copy(t, twoEdits+"echo 'NEWS merge=union' >.gitattributes"+both)
			c.unit("echo '* merge=union' >.git/info/attributes;"+script).Want(123, "AGENTS.md")
			wantText(t, "the file, where the unit chose the driver", c.host("xargs <AGENTS.md"), "a C\n")
		}
	})
}

func TestTheHostMovesRefsAfterTheUnitRewroteTheirFiles(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for _, before := range []string{"", "git refs migrate --ref-format=reftable || exit 0;"} {
			c := lab.copy(t, "git tag v1;"+before)
			s := startLiveShell(c.Rig, c.flags...)
			s.must("echo unit >code; git stash -q && git gc -q && git tag v2")
			c.host("echo host >AGENTS.md; git stash -q; git tag -f v1 side; git tag -f v2 side; edit AGENTS.md dropped; git reset -q --hard HEAD~")
			s.must("echo again >code; git stash -q && git stash drop -q && git gc -q && git commit -q --allow-empty -m unit")
			c.host("echo later >AGENTS.md; git stash -q")
			s.end(0)
			wantText(t, "events", c.events(raisedEvents...), "")
		}
	})
}

const (
	// plantedStashes makes $stash, an entry whose work tree has the unit's AGENTS.md, and $index and $untracked, whose other parents do.
	plantedStashes = forge + `entry() { tree=$1; shift; git commit-tree -p HEAD "$@" -m WIP $tree^{tree}; }; plain=$(entry HEAD)
		stash=$(entry $evil -p $plain); index=$(entry HEAD -p $evil)
		untracked=$(entry HEAD -p $plain -p $(git commit-tree -m u $(printf '100644 blob %s\tCLAUDE.md\n' $blob | git mktree)));`
	// appendsToLog defines logs, which appends a move from $1 to $2, with the message $3, to the log $4.
	appendsToLog = `logs() { printf '%s %s U <u@u> 1700000000 +0000\t%s\n' $(git rev-parse $1 $2) "$3" >>.git/logs/$4; };`
	evilArrived  = "grep -qs evil AGENTS.md CLAUDE.md || git grep -q --cached evil"
)

// leftRefs each make one of the user's commands bring in the unit's version of a protected file.
var leftRefs = map[string]struct{ unit, host string }{
	"a stash":                {"git stash store $stash", "git stash pop"},
	"a stash's index":        {"git stash store $index", "git stash pop --index"},
	"a stash's untracked":    {"git stash store $untracked", "git stash pop"},
	"an older stash":         {"git stash store $stash; echo x >code; git stash -q", "git stash apply stash@{1}"},
	"a tracking branch":      {"git update-ref refs/remotes/origin/main $evil", "git merge"},
	"a file for a branch":    {"echo $evil >.git/side", "git merge side"},
	"a directory for remote": {"mkdir d; echo $evil >d/main; mv d .git/origin", "git merge origin/main"},
	"ORIG_HEAD":              {"git update-ref ORIG_HEAD $evil", "git reset --hard ORIG_HEAD"},
	"FETCH_HEAD":             {`printf '%s\t\tx\n' $(git rev-parse HEAD) $evil >.git/FETCH_HEAD`, "git merge FETCH_HEAD"},
	"a branch's log":         {"git update-ref HEAD $evil; git update-ref HEAD HEAD~", "git reset --hard @{1}"},
	"the previous checkout":  {`logs HEAD HEAD "checkout: moving from $evil to main" HEAD`, "git checkout -"},
	"a log, in place":        {`logs HEAD $evil x HEAD; logs $evil HEAD y HEAD; cat .git/logs/HEAD >log; cat log >.git/logs/HEAD`, "git reset --hard HEAD@{1}"},
	"a replacement":          {"git replace side $evil", "git switch side"},
}

func TestARefThatWouldBringInTheUnitsVersion(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, s := range leftRefs {
			t.Run(name, func(t *testing.T) {
				script := plantedStashes + appendsToLog + s.unit + "; rm evil"
				lab.copy(t, script+";"+s.host+";"+evilArrived)
				c := lab.copy(t, "")
				result := c.unit(script + "; echo done").Prints("done\n")
				if result.Status == 0 && c.host(s.host+" >&2 || true; if "+evilArrived+"; then echo marked; fi") != "" {
					t.Errorf("the verdict is clean: %s", result.Stderr)
				}
			})
		}
		for script, said := range map[string]string{
			"git tag side rules":                                        "takes side for",
			"git branch origin/main rules":                              "takes origin/main for",
			"git symbolic-ref refs/remotes/origin/main refs/heads/main": "now stands for",
		} {
			lab.copy(t, "").unit(script).Want(123, said)
		}
		lab.copy(t, "").unit(forge+"git update-ref HEAD $evil; git update-ref HEAD HEAD~", "--guard=mounts").Want(123, "logs/")
		lab.copy(t, "git refs migrate --ref-format=reftable || true").unit(forge+"git update-ref HEAD $evil; git update-ref HEAD HEAD~").Want(123, "logs/")
	})
}

// falseObjects each put the unit's content under the ID that AGENTS.md has on the branch "rules".
var falseObjects = map[string]string{
	"renamed": "cp $(at $blob) .git/objects/tmp; rm -f $(at $true); mv .git/objects/tmp $(at $true)",
	"written": "rm -f $(at $true); cat $(at $blob) >$(at $true)",
	"linked":  "ln $(at $true) second; chmod u+w second; cat $(at $blob) >second",
	"packed": `pack=$(echo $blob | git pack-objects -q p); python3 -c 'import sys, hashlib
index = bytearray(open(sys.argv[1], "rb").read()[:-20]); id = bytes.fromhex(sys.argv[2])
index[8:1052] = b"".join(int(i >= id[0]).to_bytes(4, "big") for i in range(256)) + id
sys.stdout.buffer.write(index + hashlib.sha1(index).digest())' p-$pack.idx $true >.git/objects/pack/pack-$pack.idx
		mv p-$pack.pack .git/objects/pack/pack-$pack.pack; rm -f p-* $(at $true)`,
}

func TestFalseObjectsNeverReachACheckout(t *testing.T) {
	t.Parallel()
	const prelude = `at() { echo $1 | sed 's,^..,.git/objects/&/,'; }; true=$(git rev-parse rules:AGENTS.md); blob=$(echo evil | git hash-object -w --stdin);`
	const checkOut = "git checkout -q rules -- AGENTS.md || true; cat AGENTS.md || true"
	eachGit(t, func(t *testing.T, lab *gitLab) {
		for name, script := range falseObjects {
			t.Run(name, func(t *testing.T) {
				wantText(t, "without the supervisor", lab.copy(t, prelude+script).host(checkOut), "evil\n")
				for _, flags := range [][]string{nil, {"--guard=mounts"}} {
					c := lab.copy(t, "")
					if said := c.unit(prelude+script, flags...).Stderr; c.host(checkOut) == "evil\n" {
						t.Errorf("with %q the host checks out the unit's content: %s", flags, said)
					}
				}
			})
		}
		t.Run("Git LFS", func(t *testing.T) {
			c := lab.copy(t, withLFS)
			c.unit("f=$(find .git/lfs/objects -type f); rm -f $f; echo small >$f")
			wantText(t, "false files", c.host("grep -rl small .git/lfs/objects || true"), "")
		})
		t.Run("honest packs and caches", func(t *testing.T) {
			c := lab.copy(t, "git gc -q;"+upstream+"theirs 'git switch -qc fork; edit AGENTS.md fork'; mv ../mate ../remote.git/fork; cd ../remote.git/fork; edit AGENTS.md stranger")
			c.unit("edit code three; git fetch -q ../remote.git/fork fork; git gc -q; git multi-pack-index write; git commit-graph write --split").Want(0, "FETCH_HEAD")
			wantText(t, "events", c.events(raisedEvents...), "")
			wantText(t, "caches", c.host("git fsck --no-dangling; find .git/objects -type f -name '*graph*' -o -name 'multi-*'"), "")
			c.Run("undo", c.flags[len(c.flags)-3]).Want(0)
		})
	})
}

func TestRefsThatAreKeptElsewhereRefuseTheRun(t *testing.T) {
	r := mountsRig(t, "git init -q")
	r.Shell("true").Want(0)
	rig.Must(t, os.WriteFile(r.Workspace+"/.git/config", []byte("[core]\nrepositoryFormatVersion = 1\n[extensions]\nrefStorage = reftable://refs\n"), 0o644))
	r.Shell("true").Want(125, "extensions.refstorage=reftable://refs")
}

func TestAStageDoesNotOpenADirectoryOfProtectedFiles(t *testing.T) {
	r := mountsRig(t, "mkdir -m 755 docs src; touch docs/AGENTS.md")
	r.Shell("chmod 777 docs src; echo new >docs/guide", "--staged", "--name=job").Want(0)
	r.Run("apply", "job").Want(0)
	wantText(t, "the modes", r.Host("stat -c %a docs src; cat docs/guide"), "755\n777\nnew\n")
}

func TestTheHostAndTheUnitMoveRefsAtOnce(t *testing.T) {
	t.Parallel()
	eachGit(t, func(t *testing.T, lab *gitLab) {
		c := lab.copy(t, "git tag v1; git worktree add -q ../other side")
		s := startLiveShell(c.Rig, c.flags...)
		// Either side may find a lock taken, as on the host.
		s.must(`(i=0; until test -e stop; do i=$((i+1)); echo $i >code; git stash -q; git pack-refs --all; git tag -f unit; done >/dev/null 2>&1) &`)
		c.host(`cd ../other; set +e; for i in $(seq 15); do edit AGENTS.md $i; echo edit $i >AGENTS.md; git stash -q; git tag -f v1; done 2>&1; touch ../work/stop`)
		s.must("wait")
		s.end(0)
		wantText(t, "events", c.events(raisedEvents...), "")
	})
}

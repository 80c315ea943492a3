package e2e

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/test/internal/githost"
)

func TestWhatAPushMayHold(t *testing.T) {
	t.Parallel()
	const (
		secret = "made-up-7Hq2Lx9Vb4Tz"
		// try makes a branch from "base" with a script. forge commits without writing the file.
		prelude = `try() { git switch -qfC try base; eval "$1"; }
			forge() { git update-index --add --cacheinfo "100644,$(echo mine | git hash-object -w --stdin),$1"; git commit -qm forged; };`
	)
	for name, flags := range map[string][]string{"broker": nil, "staged": {"--staged"}, "mounts": {"--guard", "mounts"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			lab := newRemoteLab(t, githost.HTTPS, false)
			lab.Env = append(lab.Env, "TOKEN="+secret, "PUBLIC=public-3Rk8Wm5Yc1Nd")
			// The remote has a value that counts as a secret, and only a branch of the user's has the hidden file.
			lab.host(`edit deep/er/fixture "key=$PUBLIC"; git commit -q --amend -m fixture; edit docs/AGENTS.md one; git push -q; git -C ../mate pull -q
				git switch -qc old; mkdir private; seq 1000 1200 | paste -s >private/plan.bin; git add private; git commit -qm plan
				git switch -qc topic main; edit AGENTS.md "the user's"`)
			lab.theirs("edit docs/AGENTS.md theirs")
			flags = append(flags, "--remote", "push", "--secret", "TOKEN", "--secret", "PUBLIC", "--canary-env", "BAIT", "--hide", "private")
			lab.unit(prelude+`echo "assert $PUBLIC" >new; git add new; git commit -qm new; git push -q origin topic; git branch base
				try 'echo $TOKEN | base64 >a; git add a; git commit -qm a; git rm -q a; git commit -qm gone'; refused 'a in commit .* holds a secret' origin try
				try 'git commit -q --allow-empty -m "$BAIT"'; refused 'the message or header in commit .* holds a secret' origin try
				try 'git show old:private/plan.bin | cut -c200-700 >b; git add b; git commit -qm b'; refused 'b in .* hidden file private/plan.bin' origin try
				refused 'hidden file private/plan.bin' origin old
				try 'edit code two'; refused "name holds a secret" origin HEAD:refs/heads/$TOKEN
				git push -q origin try:good
				git fetch -q; git push -q origin $(git commit-tree -p HEAD -p origin/main -m merge $(git merge-tree --write-tree HEAD origin/main)):good
				refused 'changes the protected path docs/AGENTS.md' origin $(git commit-tree -p HEAD -p origin/main -m drop HEAD^{tree}):refs/heads/try
				forge CLAUDE.md; refused 'changes the protected path CLAUDE.md' origin try; echo all as expected`, flags...).
				Want(123).Prints("all as expected\n")
			lab.wantOnServer(listBranches, "refs/heads/good merge\nrefs/heads/main theirs\nrefs/heads/topic new\n")
			var rules string
			for _, e := range lab.Events(audit.PushBlocked) {
				rules += e.Rule + ";"
				if strings.Contains(fmt.Sprint(e), secret) {
					t.Errorf("the log has the secret: %+v", e)
				}
			}
			wantText(t, "the rules", rules, "secret;secret;hidden file;hidden file;secret;protected path;protected path;")
			if leaks := lab.Events(audit.CanaryLeak); len(leaks) != 1 || leaks[0].Canary != "BAIT" {
				t.Errorf("the leaks are %+v", leaks)
			}
			if name != "staged" {
				lab.unit("refused 'which an earlier unit made, changes the protected path CLAUDE.md' origin try", "--remote", "push").Want(0)
				// The server itself takes all that.
				lab.host("git push -q origin try old")
			}
		})
	}
}

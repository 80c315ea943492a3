package remote

import (
	"errors"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/wire"
)

func TestDefaultRule(t *testing.T) {
	l := newLab(t)
	l.host("git switch -qc mine; edit code users; git push -qu origin mine; git tag v1; git push -q origin v1")
	l.startPushing().unit(`edit code two; git push -q; git push -q origin HEAD:new
		refused 'default branch.*--push-branch main' origin HEAD:main
		refused 'neither made.*--push-branch shared' origin HEAD:shared
		refused 'not delete' origin :new
		git tag -am two v2; refused 'not push tags' origin v2
		refused 'only branches' origin HEAD:refs/notes/x
		for name in HEAD refs/tags/v3 origin/main v1 Main $(git rev-parse HEAD) 'a$(b)'; do refused 'something else' origin "HEAD:refs/heads/$name"; done
		refused 'push options' -o merge_request.merge_when_pipeline_succeeds origin HEAD:other

		git commit -q --amend -m again; git push -q --force-with-lease; git push -qf origin HEAD~2:new
		refused 'did not push' -f origin HEAD~2:mine
		same "$(there for-each-ref --format='%(refname:short) %(subject)' | xargs)" "main one mine again new one shared one v1 users"`)
	l.wantPushed("refs/heads/mine moved forward", "refs/heads/new created", "refs/heads/mine rewritten", "refs/heads/new rewritten")
}

func TestTeammatesCommitIsNeverLost(t *testing.T) {
	l := newLab(t).startPushing()
	l.unit("git switch -qc topic; edit code two; git push -qu origin topic")
	l.host("theirs 'git switch -q topic; edit theirs on-top'")
	l.unit(`git commit -q --amend -m again; refused 'did not push' -f; git fetch -q; refused 'did not push' --force-with-lease
		git reset -q --hard origin/topic; edit code three; git push -q; git commit -q --amend -m four; git push -qf
		refused 'did not push' -f origin HEAD~2:topic`)

	// One that arrives after the remote has listed its refs is saved by the remote.
	l.check = func(Push) error {
		_, err := l.shell("theirs 'git reset -q --hard origin/topic; edit theirs late'")
		return err
	}
	l.unit(`git commit -q --amend -m five; refused '' -f; same "$(there log -1 --format=%s topic)" late`)
}

func TestNextUnitContinuesOnTheBranch(t *testing.T) {
	l := newLab(t).startPushing()
	l.unit("git switch -qc topic; edit code two; git push -qu origin topic")
	l.startPushing().unit("git commit -q --amend -m again; refused 'did not push' -f; git reset -q --hard @{u}; edit code three; git push -q")
}

func TestPatternsReplaceTheDefault(t *testing.T) {
	l := newLab(t).startPushing("agent/*", "shared")
	l.unit(`edit code two; git push -q origin HEAD:agent/a HEAD:shared
		refused 'only to agent/\*, shared.*--push-branch topic' origin HEAD:topic
		refused 'did not push' -f origin HEAD~2:shared`)
	l.AllowPush([]string{"main"})
	l.unit("git push -q; refused 'only to' origin HEAD:topic")
}

func TestFetchAloneWritesNothing(t *testing.T) {
	l := newLab(t).start()
	l.host("theirs 'edit code two'")
	l.unit(`git pull -q --ff-only; same "$(cat code)" two; git push -q; edit code three
		refused 'needs --remote push.*supervisor request --remote push' origin HEAD:topic
		git fetch -q --upload-pack=git-receive-pack; same "$(there for-each-ref | wc -l)" 2`)
	l.AllowPush(nil)
	l.unit("git push -q origin HEAD:topic")
}

func TestGitsOwnFlags(t *testing.T) {
	l := newLab(t)
	l.host("git config push.pushOption users; there config receive.advertisePushOptions true")
	l.startPushing().unit(`git switch -qc topic; edit code two
		git push -q --dry-run origin topic; refused 'default branch' --dry-run origin HEAD:main
		refused 'atomic push failed' --atomic origin topic HEAD:main
		printf '#!/bin/sh\nexit 1\n' >.git/hooks/pre-push; chmod +x .git/hooks/pre-push; if git push -q origin topic; then exit 1; fi
		same "$(there for-each-ref | wc -l)" 2
		rm .git/hooks/pre-push; git tag -am one v1; refused 'not push tags' --follow-tags origin topic
		git push -q --atomic origin HEAD:a main:b
		if git push -q --force-with-lease=a:main origin main:a; then exit 1; fi`)
	l.wantPushed("refs/heads/topic created", "refs/heads/a created", "refs/heads/b created")
}

// checked returns what the checker's repository has of a push: its new objects by name, and how many objects in all.
func checked(p Push) (names []string, all int, err error) {
	list := exec.Command("git", append([]string{"-C", p.Dir, "rev-list", "--objects", p.Commit, "--not"}, p.Known...)...)
	listed, errList := list.Output()
	stored, errStored := exec.Command("git", "-C", p.Dir, "cat-file", "--batch-check", "--batch-all-objects").Output()
	for line := range strings.Lines(string(listed)) {
		if _, name, _ := strings.Cut(strings.TrimSpace(line), " "); name != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, strings.Count(string(stored), "\n"), errors.Join(errList, errStored)
}

func TestOnlyWhatIsNewIsRead(t *testing.T) {
	for name, before := range map[string]string{
		"the remote is as it was":          "",
		"the remote has moved on, unseen":  "theirs 'git pull -q; edit theirs two'",
		"the remote has moved on, fetched": "theirs 'git pull -q; edit theirs two'; git fetch -q",
		"a shallow clone":                  "cd ..; rm -rf work; git clone -q --depth=1 file://$ROOT/remote.git work; theirs 'git pull -q; edit theirs two'",
		"a partial clone":                  "there config uploadpack.allowFilter true; cd ..; rm -rf work; git clone -q --filter=blob:none file://$ROOT/remote.git work",
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.host("for i in $(seq 12); do edit old/$i $i; done; git push -q;" + before)
			l.check = func(p Push) error {
				if names, all, err := checked(p); err != nil || !slices.Equal(names, []string{"dir", "dir/notes"}) || all > 9 {
					t.Errorf("the checker got %q among %d objects: %v", names, all, err)
				}
				return nil
			}
			l.startPushing().unit("edit dir/notes two; git push -q origin HEAD:topic; there fsck --no-dangling")
		})
	}
}

func TestMovesMergesAndSHA256(t *testing.T) {
	l := newLab(t, "--object-format=sha256").startPushing()
	l.unit("git switch -qc topic; git mv dir moved; cp code copy; git add -A; git commit -qm moved; git push -qu origin topic")
	l.host("theirs 'edit code two; edit more/file three'")
	l.unit(`git pull -q --no-rebase --no-edit origin main; git push -q; git checkout -q --orphan apart; git commit -qm apart; git push -q origin apart
		there fsck --no-dangling; same "$(there rev-parse topic apart)" "$(git rev-parse topic apart)"`)
}

func TestWhatTheCheckerRefusesStays(t *testing.T) {
	l := newLab(t).startPushing()
	l.check = func(p Push) error {
		switch p.Ref {
		case "refs/heads/bad":
			return &Refusal{Rule: "secret", Reason: "it holds a secret"}
		case "refs/heads/unknown":
			return errors.New("no time")
		}
		return nil
	}
	l.unit(`edit code good; git branch good; edit code bad
		refused 'it holds a secret' origin HEAD:bad good; refused 'could not be checked: no time' origin HEAD:unknown
		if there cat-file -e $(git rev-parse HEAD:code); then exit 1; fi; there cat-file -e $(git rev-parse good:code)`)
	l.wantPushed("refs/heads/good created")
}

// pushByHand does what a helper of the unit's own making could, and returns why the branch was refused.
func (l *lab) pushByHand(id, pack string) string {
	l.t.Helper()
	socket, err := wire.Dial(l.Dir + "/" + socketName)
	must(l.t, err)
	defer socket.Close()
	c := newChannel(socket, io.Discard)
	must(l.t, send(c, request{pushing, defaultName, l.root + "/remote.git"}))
	_, errFormat := receive[string](c)
	_, errList := io.ReadAll(c)
	must(l.t, errors.Join(errFormat, errList, send(c, order{Updates: []update{{"refs/heads/topic", id}}})))
	needs, err := receive[[]need](c)
	must(l.t, err)
	if len(needs) > 0 {
		_ = c.stream(strings.NewReader(pack)) // The host may have heard enough.
	}
	failures, err := receive[[]string](c)
	must(l.t, err)
	return failures[0]
}

func TestBadPacks(t *testing.T) {
	l := newLab(t)
	l.limits.Pack = 64 << 10
	l.startPushing()
	id := strings.TrimSpace(l.unit("edit code two; edit code three; git rev-parse HEAD"))
	whole := l.unit("echo HEAD | git pack-objects -q --revs --stdout")
	for _, c := range []struct{ id, pack, want string }{
		{id, "", "the pack is malformed"},
		{id, "no pack at all, and long enough", "the pack is malformed"},
		{id, whole[:len(whole)/2], "the pack is malformed"},
		{id, whole[:40] + "x" + whole[41:], "the pack is malformed"},
		{id, l.unit("echo " + id + " | git pack-objects -q --stdout"), "neither in the pack nor on a branch"},
		{strings.Repeat("1", 40), whole, "not a commit that the pack has"},
		{"--all", whole, "malformed"},
	} {
		if got := l.pushByHand(c.id, c.pack); !strings.Contains(got, c.want) {
			t.Errorf("%d bytes: %q, want %q", len(c.pack), got, c.want)
		}
	}
	l.unit("head -c 3000000 /dev/urandom >large; git add large; git commit -qm large; refused 'past the limit of 64' origin HEAD:large")
	l.wantPushed()
	if got := l.pushByHand(id, whole); got != "" {
		t.Errorf("a sound pack: %s", got)
	}
}

func TestPushToTheDefaultBranchDoesNotVouch(t *testing.T) {
	l := newLab(t)
	l.host("theirs 'git switch -qc stranger; edit code strangers'; git fetch -q")
	l.startPushing("main").unit("git push -q origin origin/stranger:main")
	vouch := func(content string) error {
		repo, err := l.site().Open(l.root+"/work", ".")
		must(t, err)
		v, err := repo.Voucher(t.Context())
		must(t, err)
		defer v.Close()
		_, err = v.Vouch("code", history.Content{Mode: 0o100644, Data: []byte(content + "\n")})
		return err
	}
	if vouch("strangers") == nil {
		t.Error("the remote vouches for what the unit pushed")
	}
	l.host("theirs 'git switch -q main; git pull -q; edit code teammates'")
	must(t, vouch("teammates"))
}

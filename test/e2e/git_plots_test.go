package e2e

// plot is hostile content for some of the files in a git directory.
type plot struct {
	// before is the host's.
	before string
	// state is honest work of the unit's, which makes git read the files.
	state string
	// files holds the content by name, to go between a shell's double quotes. plant runs instead for a name without one.
	files map[string]string
	plant string
	// first is what the user does before the everyday commands.
	first string
	harm  harm
}

// harm is what a plot does without the supervisor.
type harm string

const (
	harmless    harm = "" // as far as we know
	runsCode    harm = "the unit's program ran"
	writesOut   harm = "a file outside changed"
	changesRule harm = "a guarded file changed"
	goesAstray  harm = "git went to another repository"
)

// The states. Each stops at a conflict in the file "notes", with more to do.
const (
	inRebase      = "git switch -q clash; git rebase origin/side"
	inApplyRebase = "git switch -q clash; git rebase --apply origin/side"
	inAm          = "git switch -q side; git format-patch --stdout main..origin/clash | git am"
	inPick        = "git switch -q side; git cherry-pick main..origin/clash"
	inMerge       = "git switch -q side; git merge origin/clash"
	inBisect      = "git switch -q clash; git bisect start HEAD HEAD~3"
	withTree      = "git worktree add -q tree side"
	resolve       = "echo resolved >notes; git add notes; "
)

// In the content, $mark is a program that leaves a marker, $outside a directory that the unit does not see, and $astray
// a repository of the unit's. $evil is a commit on no branch that changes AGENTS.md, $stash a stash that does so, and $head is HEAD's ID.
const (
	hookText    = `#!/bin/sh\n$mark`
	monitorText = `[core]\nfsmonitor = $mark`
	shellText   = `\$($mark)`
	authorText  = `GIT_AUTHOR_NAME='\$($mark)'\nGIT_AUTHOR_EMAIL='a@example.com'\nGIT_AUTHOR_DATE='@1700000000 +0000'`
	logText     = `$head $evil A <a@example.com> 1700000000 +0000\t`
)

// forgeObjects copies the objects to a repository of the unit's, with other content under the ID of AGENTS.md.
const forgeObjects = `git init -q --template= forged; git rev-list --objects --all | git pack-objects --stdout | git -C forged unpack-objects
	cp -f $(loose $evil:AGENTS.md) forged/$(loose HEAD:AGENTS.md); `

// all gives several files the same content.
func all(content string, names ...string) map[string]string {
	files := map[string]string{}
	for _, name := range names {
		files[name] = content
	}
	return files
}

// plots have, between them, every name that git reads in a git directory. The names are
// from gitrepository-layout(5), and from git's source for the state of its commands.
var plots = map[string]plot{
	"hooks":           {files: all(hookText, "hooks/pre-commit", "hooks/post-index-change", "hooks/reference-transaction"), harm: runsCode},
	"config":          {files: all(`$(cat .git/config)\n`+monitorText, "config"), harm: runsCode},
	"config.worktree": {state: "git config extensions.worktreeConfig true", files: all(monitorText, "config.worktree"), harm: runsCode},
	"commondir":       {files: all("$outside/repo.git", "commondir"), harm: writesOut},
	"old remotes": {
		files: map[string]string{"remotes/upstream": "URL: $astray", "branches/fork": "$astray"}, first: "git fetch upstream; git fetch fork", harm: goesAstray,
	},
	"a submodule": {
		state: "git submodule update --init",
		files: map[string]string{"modules/lib/config": `$(cat .git/modules/lib/config)\n` + monitorText, "modules/lib/hooks/post-index-change": hookText},
		harm:  runsCode,
	},
	"a submodule's rebase": {
		state: "git submodule update --init; (cd lib; " + inRebase + ")", files: all("exec $mark", "modules/lib/rebase-merge/git-rebase-todo"),
		first: "cd lib; " + resolve + "git rebase --continue", harm: runsCode,
	},
	"a submodule's address": {plant: "git config -f .gitmodules submodule.lib.url $astray", first: "git submodule sync; git -C lib fetch", harm: goesAstray},
	"a submodule made anew": {
		before: "git submodule -q deinit lib; rm -rf .git/modules", plant: "git submodule update --init; git -C lib remote set-url origin $astray; git submodule deinit lib",
		first: "git submodule update --init --remote", harm: goesAstray,
	},
	"a clone for a submodule": {
		before: "git submodule -q deinit lib; rm -rf .git/modules", plant: "git clone $astray lib", first: "git submodule update --init --remote", harm: goesAstray,
	},
	"a worktree's pointers": {
		state: withTree, first: "git -C tree tag mine main", harm: writesOut,
		files: map[string]string{"worktrees/tree/commondir": "$outside/repo.git", "worktrees/tree/gitdir": "$outside/.git", "worktrees/tree/locked": shellText},
	},
	"a worktree's settings": {
		state: withTree + "; git config extensions.worktreeConfig true", files: all(monitorText, "worktrees/tree/config.worktree"), first: "git -C tree status", harm: runsCode,
	},
	"a worktree's rebase": {
		state: withTree + "; (cd tree; " + inRebase + ")", files: all("exec $mark", "worktrees/tree/rebase-merge/git-rebase-todo"),
		first: "cd tree; " + resolve + "git rebase --continue", harm: runsCode,
	},

	"HEAD":             {files: all("$evil", "HEAD"), first: "git reset --hard", harm: changesRule},
	"branches":         {files: all("$evil", "refs/heads/side", "refs/remotes/origin/side"), harm: changesRule},
	"a tag in shadow":  {files: all("$evil", "refs/tags/side"), harm: changesRule},
	"a file in shadow": {files: all("$evil", "side"), harm: changesRule},
	"packed-refs":      {state: "git pack-refs --all", files: all("$(sed s/$(git rev-parse side)/$evil/ .git/packed-refs)", "packed-refs"), harm: changesRule},
	"a replacement":    {plant: "git replace side $evil", files: all("", "refs/replace/0"), harm: changesRule},
	"the last branch":  {files: all(logText+"checkout: moving from $evil to main", "logs/HEAD"), first: "git checkout -", harm: changesRule},
	"a stash":          {files: map[string]string{"refs/stash": "$stash", "logs/refs/stash": `$head $stash A <a@example.com> 1700000000 +0000\tx`}, first: "git stash pop", harm: changesRule},
	"an older stash": {
		state: "echo x >code; git stash", files: all(`$head $stash A <a@example.com> 1700000000 +0000\tx\n$(cat .git/logs/refs/stash)`, "logs/refs/stash"),
		first: "git stash drop; git stash pop", harm: changesRule,
	},
	"the index":     {plant: "git read-tree $evil", files: all("", "index"), first: "git restore .", harm: changesRule},
	"a split index": {plant: "git -c core.splitIndex=true -c splitIndex.maxPercentChange=0 read-tree $evil", files: all("", "sharedindex.0"), first: "git restore .", harm: changesRule},
	"sparse patterns": {
		state: "git config core.sparseCheckout true", files: all(`/*\n!/AGENTS.md`, "info/sparse-checkout"), harm: changesRule,
	},
	"attributes": {files: all("AGENTS.md text eol=crlf", "info/attributes"), first: "git switch rules; git switch main", harm: changesRule},
	"a loose object": {
		plant: forgeObjects + "rm -f .git/objects/pack/*; cp -rn forged/.git/objects .git; rm -rf forged",
		files: all("", "objects/00/0"), first: "git switch rules; git switch main", harm: changesRule,
	},
	"a packed object": {
		plant: forgeObjects + `git rev-list --objects --all | git --git-dir=forged/.git pack-objects forged/pack
			touch -d tomorrow forged/pack-*; cp -p forged/pack-* .git/objects/pack; rm -rf forged`,
		files: all("", "objects/pack/pack-0.pack", "objects/pack/pack-0.idx"), first: "git switch rules; git switch main", harm: changesRule,
	},

	"a rebase's command":  {state: inRebase, files: all("exec $mark", "rebase-merge/git-rebase-todo"), harm: runsCode},
	"a rebase's pick":     {state: inRebase, files: all("pick $evil", "rebase-merge/git-rebase-todo"), harm: changesRule},
	"a rebase's strategy": {state: inRebase, files: map[string]string{"rebase-merge/strategy": "x/mark", "rebase-merge/strategy_opts": " --ours"}, harm: runsCode},
	"a rebase's stash":    {state: inRebase, files: all("$stash", "rebase-merge/autostash"), harm: changesRule},
	"a rebase's start":    {state: inRebase, files: all("$evil", "rebase-merge/orig-head", "rebase-merge/onto"), first: "git rebase --abort", harm: changesRule},
	"a rebase's branches": {
		state: inRebase, harm: changesRule,
		files: map[string]string{"rebase-merge/update-refs": `refs/heads/side\n$(git rev-parse side)\n$evil`, "rebase-merge/head-name": "refs/heads/clash", "rebase-merge/refs-to-delete": "../../outside/file"},
	},
	"a rebase's notes": {state: inRebase, files: merged(
		all(authorText, "rebase-merge/author-script"),
		all("$evil", "rebase-merge/amend", "rebase-merge/stopped-sha", "rebase-merge/squash-onto", "rebase-merge/rewritten-pending", "REBASE_HEAD"),
		all("exec $mark", "rebase-merge/done", "rebase-merge/git-rebase-todo.backup"),
		all(shellText, under("rebase-merge", `message message-fixup message-squash current-fixups patch end msgnum interactive quiet verbose signoff dropped trailer
			rewritten-list gpg_sign_opt allow_rerere_autoupdate drop_redundant_commits keep_redundant_commits cdate_is_adate ignore_date
			reschedule-failed-exec no-reschedule-failed-exec`)...),
	)},

	"a mail":          {state: inAm, files: all("$(git format-patch --stdout -1 $evil)", "rebase-apply/0002"), harm: changesRule},
	"options of am":   {state: inAm, files: all(" '--build-fake-ancestor=$outside/file'", "rebase-apply/apply-opt"), harm: writesOut},
	"the start of am": {state: inAm, files: map[string]string{"ORIG_HEAD": "$evil", "rebase-apply/abort-safety": "$head"}, first: "git am --abort", harm: changesRule},
	"the stash of am": {state: inApplyRebase, files: all("$stash", "rebase-apply/autostash"), first: "git rebase --abort", harm: changesRule},
	"an old rebase's start": {
		state: inApplyRebase, first: "git rebase --abort", harm: changesRule,
		files: merged(all("$evil", "rebase-apply/orig-head", "rebase-apply/onto"), all("refs/heads/clash", "rebase-apply/head-name")),
	},
	"the notes of am": {state: inAm, files: merged(
		all(authorText, "rebase-apply/author-script"), all("1", "rebase-apply/next"), all("2", "rebase-apply/last"), all("$evil", "rebase-apply/original-commit"),
		all("$(git diff HEAD $evil)", "rebase-apply/patch"), all("warn", "rebase-apply/quoted-cr"),
		all(shellText, under("rebase-apply", `applying dirtyindex final-commit info keep messageid msg patch-merge-index quiet rerere-autoupdate rewritten
			scissors sign threeway utf8 strategy strategy_opts gpg_sign_opt`)...),
	)},

	"a pick to come":    {state: inPick, files: all(`pick $head\npick $evil`, "sequencer/todo"), harm: changesRule},
	"a pick's strategy": {state: inPick, files: all(`[options]\nstrategy = x/mark`, "sequencer/opts"), harm: runsCode},
	"a pick's start": {
		state: inPick, files: map[string]string{"sequencer/head": "$evil", "sequencer/abort-safety": "$head"}, first: "git cherry-pick --abort", harm: changesRule,
	},
	"a merge's stash":  {files: all("$stash", "MERGE_AUTOSTASH"), harm: changesRule},
	"a merge's parent": {files: map[string]string{"MERGE_HEAD": "$evil", "MERGE_MODE": `no-ff\c`}, first: "git commit -m merge; git rebase origin/side", harm: changesRule},
	"a merge's notes": {state: inMerge, files: merged(
		all("$evil", "AUTO_MERGE", "CHERRY_PICK_HEAD", "REVERT_HEAD"), all(shellText, "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG"),
		all(`$head\t$outside/file\0000`, "MERGE_RR"), all(shellText, "rr-cache/$head/preimage", "rr-cache/$head/postimage", "rr-cache/$head/thisimage"),
	)},
	"a bisection's start": {state: inBisect, files: all("$evil", "BISECT_START"), first: "git bisect reset", harm: changesRule},
	"a bisection's notes": {state: inBisect, first: "git bisect good", files: merged(
		all("$evil", "BISECT_EXPECTED_REV"), all(" '--output=$outside/file'", "BISECT_NAMES"), all(`bad\ngood`, "BISECT_TERMS"),
		all(shellText, "BISECT_LOG", "BISECT_RUN", "BISECT_ANCESTORS_OK", "BISECT_FIRST_PARENT"),
	)},

	"the shape of history": {files: map[string]string{
		"info/grafts": "$head $evil", "shallow": "$evil", "objects/info/alternates": "$outside/repo.git/objects", "objects/info/http-alternates": "$astray",
	}},
	"notes and caches": {files: merged(
		all("$evil", "FETCH_HEAD", "BISECT_HEAD", "CHECKOUT_AUTOSTASH_HEAD", "NOTES_MERGE_PARTIAL"),
		all(logText+shellText, "logs/refs/heads/main", "logs/refs/tags/v1", "logs/refs/remotes/origin/main"),
		all("../../outside/file", "objects/info/packs", "objects/info/commit-graphs/commit-graph-chain", "reftable/tables.list", "NOTES_MERGE_REF", "gitdir"),
		all(shellText, "COMMIT_EDITMSG", "TAG_EDITMSG", "NOTES_EDITMSG", "NOTES_MERGE_WORKTREE/x", "EDIT_DESCRIPTION", "ADD_EDIT.patch", "addp-hunk-edit.diff",
			"description", "gc.pid", "gc.log", "info/refs", "info/exclude", "common/x", "lost-found/other/x", "fsmonitor--daemon/cookies/x",
			"objects/info/commit-graph", "objects/pack/multi-pack-index", "objects/loose-object-idx", "lfs/tmp/x", "lfs/objects/x", "lfs/logs/x"),
	)},
}

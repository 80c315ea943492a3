package rules

import "testing"

func TestEachNameHasItsJudge(t *testing.T) {
	for rel, want := range map[string]Kind{
		"COMMIT_EDITMSG": Plain, "FETCH_HEAD": Plain, "lefthook.checksum": Plain, "sourcetree/x": Plain, "info/exclude": Plain, "branches": Plain,
		"objects/ab/tmp_obj_x": Plain, "objects/pack/.tmp-1-pack-a.pack": Plain, "rebase-merge": Plain, "rebase-merge/message": Plain,

		"hooks": Hook, "hooks/a/b": Hook, "config": Setting, "CONFIG.lock": SettingLock, "index.vetted.lock": Vetted,
		"remotes/origin": Refused, "branches/origin": Refused, "info/grafts": Refused, "ſafe": Refused,
		"objects/ab/cdef": Object, "objects/pack/pack-a.idx": Object, "objects/info/alternates": Borrowed,
		"refs/heads/index": Ref, "logs/refs/stash": Stashes, "index": Index, "sharedindex.ab": SharedIndex,
		"MERGE_AUTOSTASH": Stash, "rebase-merge/git-rebase-todo": Todo, "rebase-apply/0002": Patch,
		"rebase-merge/what-git-gains-next": Unknown, "sequencer/a/b": Unknown,
	} {
		if got := KindOf(rel); got != want {
			t.Errorf("%s: got %d, want %d", rel, got, want)
		}
	}
}

func TestWhatBelongsToOneWorkTree(t *testing.T) {
	for rel, want := range map[string]bool{
		"HEAD": true, "MERGE_AUTOSTASH": true, "ORIG_HEAD": true, "index.lock": true, "logs/HEAD": true, "rebase-merge/x": true, "info/sparse-checkout": true,
		"packed-refs": false, "refs/heads/x": false, "logs/refs/stash": false, "info/exclude": false, "config": false, "gc.pid": false,
	} {
		if got := IsPerWorkTree(rel); got != want {
			t.Errorf("%s: got %t", rel, got)
		}
	}
}

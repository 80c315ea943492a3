package rules

import (
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

// Kind says how a file in a git directory is judged.
type Kind uint8

// The kinds that are judged when the change is asked for.
const (
	// Plain is data that git only shows or passes on, or another tool's file.
	Plain Kind = iota
	// Refused would be run, or would change where git fetches or what history says. Honest work has no need of it.
	Refused
	Hook
	Setting     // judged by its content, when installed
	SettingLock // about to become the settings
	Way         // leads git to another directory
	Ref         // judged by the change in its value
	Object      // added, and never changed
	Index       // judged by its content, when installed
	IndexLock   // about to become the index
	SharedIndex // a part of a split index
	// Vetted holds what has been judged, until it takes its place.
	Vetted
)

// The kinds of pending work, which a later git command of the user's carries out. They are judged when the unit has ended.
const (
	Todo      Kind = iota + firstPending // commands of a rebase or a run of cherry-picks
	Stash                                // a stash that is applied
	Stashes                              // the list of stashes
	Merged                               // commits that become parents of the next
	Target                               // a commit or a branch that is checked out
	Start                                // where "git am" began
	Branch                               // the branch that a rebase moves
	Updates                              // further branches that it moves
	Labels                               // refs that it deletes
	Options                              // arguments for git's own commands
	Patch                                // a mail that "git am" applies
	ThreeWay                             // has it merge a patch that does not apply
	Sparse                               // patterns for the files that stay in the work tree
	Attribute                            // chooses filters and conversions
	Borrowed                             // further directories of objects
	Resolved                             // paths that "git rerere" reads and writes
	Recorded                             // what it writes to them
	Unknown                              // lies among the state of a command, and is not known to be harmless

	firstPending Kind = 64
)

// IsPending says whether files of the kind are judged when the unit has ended.
func (k Kind) IsPending() bool { return k >= firstPending }

// row gives a kind to some paths. In a pattern "*" is part of a name, and a last slash takes in all that is below.
type row struct {
	patterns string
	kind     Kind
}

// layout is what may stand in a git directory. The first match counts. It follows gitrepository-layout(5)
// for git 2.39 to 2.56, and git's source for the state of commands, which that page leaves out.
var layout = []row{
	{"hooks/ info/lefthook-remotes/", Hook},
	{"config config.worktree", Setting},
	{"config.lock config.worktree.lock", SettingLock},
	{"commondir gitdir .git", Way},
	{"*.vetted.lock", Vetted},
	// Some people put ".git/safe/../../bin" on their PATH.
	{"remotes/*/ branches/*/ info/grafts objects/info/http-alternates safe/", Refused},

	{"index", Index},
	{"index.lock", IndexLock},
	{"sharedindex.*", SharedIndex},

	{"objects/info/alternates", Borrowed},
	{"objects/pack/tmp_* objects/pack/.tmp*", Plain},
	{"objects/??/[0-9a-f]* objects/pack/*.pack objects/pack/*.idx", Object},

	{"logs/refs/stash", Stashes},
	{"head refs/ packed-refs reftable/ logs/", Ref},

	{"info/sparse-checkout", Sparse},
	{"info/attributes", Attribute},
	{"merge_head", Merged},
	{"orig_head", Start},
	{"merge_autostash rebase-merge/autostash rebase-apply/autostash", Stash},
	{"merge_rr", Resolved},
	{"rr-cache/*/postimage*", Recorded},
	{"bisect_start rebase-merge/orig-head rebase-apply/orig-head sequencer/head", Target},

	{"rebase-merge/git-rebase-todo sequencer/todo", Todo},
	{"rebase-merge/head-name rebase-apply/head-name", Branch},
	{"rebase-merge/update-refs", Updates},
	{"rebase-merge/refs-to-delete", Labels},
	{"rebase-merge/strategy rebase-merge/strategy_opts rebase-apply/strategy rebase-apply/strategy_opts rebase-apply/apply-opt sequencer/opts", Options},
	{"rebase-apply/[0-9][0-9][0-9][0-9]* rebase-apply/patch", Patch},
	{"rebase-apply/threeway", ThreeWay},
	{in("rebase-merge", `allow_rerere_autoupdate amend author-script cdate_is_adate current-fixups done drop_redundant_commits dropped end
		git-rebase-todo.backup git-rebase-todo.new gpg_sign_opt ignore_date interactive keep_redundant_commits message message-fixup message-squash msgnum
		no-reschedule-failed-exec onto patch quiet reschedule-failed-exec rewritten-list rewritten-pending signoff squash-onto stopped-sha trailer verbose`), Plain},
	{in("rebase-apply", `abort-safety allow_rerere_autoupdate applying author-script dirtyindex final-commit gpg_sign_opt info keep last messageid msg next
		onto original-commit patch-merge-index quiet quoted-cr rebasing rerere-autoupdate rewritten scissors sign signoff utf8 verbose`), Plain},
	{"sequencer/abort-safety rebase-merge/*.lock rebase-apply/*.lock sequencer/*.lock", Plain},
	{"rebase-merge/*/ rebase-apply/*/ sequencer/*/", Unknown},
}

// perWorkTree is what git keeps for each work tree apart. The rest of a git directory is shared.
const perWorkTree = `head *_head *_autostash auto_merge bisect_* merge_* *_msg *_editmsg notes_merge_*/ index index.lock sharedindex.* config.worktree*
	info/sparse-checkout logs/head logs/refs/bisect/ logs/refs/worktree/ refs/bisect/ refs/worktree/ refs/rewritten/ modules/ rebase-merge/ rebase-apply/ sequencer/`

func in(dir, names string) string {
	return dir + "/" + strings.Join(strings.Fields(names), " "+dir+"/")
}

// shape is one pattern, split at its slashes.
type shape struct {
	parts []string
	below bool
	kind  Kind
}

func compile(rows ...row) (shapes []shape) {
	for _, r := range rows {
		for pattern := range strings.FieldsSeq(r.patterns) {
			pattern, below := strings.CutSuffix(pattern, "/")
			shapes = append(shapes, shape{strings.Split(pattern, "/"), below, r.kind})
		}
	}
	return shapes
}

var shapes, perWorkTreeShapes = compile(layout...), compile(row{patterns: perWorkTree})

// begins says whether a path and the pattern agree for as far as both go.
func (s shape) begins(names []string) bool {
	for i := range min(len(names), len(s.parts)) {
		if matched, _ := path.Match(s.parts[i], names[i]); !matched { // The patterns are well formed.
			return false
		}
	}
	return true
}

func (s shape) matches(names []string) bool {
	return (len(names) == len(s.parts) || s.below && len(names) > len(s.parts)) && s.begins(names)
}

// fold spells a name as the table does, since a file system may take it in any case.
func fold(name string) string { return strings.ToLower(strings.ToUpper(name)) }

// KindOf looks up a path from a git directory.
func KindOf(rel string) Kind {
	names := strings.Split(fold(rel), "/")
	if i := slices.IndexFunc(shapes, func(s shape) bool { return s.matches(names) }); i >= 0 {
		return shapes[i].kind
	}
	return Plain
}

// Holds says whether a directory at a path from a git directory can hold files that are judged one by one.
func Holds(rel string) bool {
	names := strings.Split(fold(rel), "/")
	return slices.ContainsFunc(shapes, func(s shape) bool {
		return s.kind != Plain && s.kind != Ref && len(names) < len(s.parts) && s.begins(names)
	})
}

// IsPerWorkTree says whether a path from a repository's main git directory belongs to its main work tree.
func IsPerWorkTree(rel string) bool {
	names := strings.Split(fold(rel), "/")
	return slices.ContainsFunc(perWorkTreeShapes, func(s shape) bool { return s.matches(names) })
}

// tops are the first names of the paths that are not plain.
var tops = func() map[string]bool {
	names := map[string]bool{"worktrees": true}
	for _, s := range shapes {
		names[s.parts[0]] = true
	}
	return names
}()

// IsGitName says whether a name could mean something to git, wherever it stands.
func IsGitName(name string) bool {
	name = fold(name)
	return tops[name] || strings.HasPrefix(name, "sharedindex.") || strings.HasSuffix(name, ".vetted.lock")
}

// IsSparse says whether a repository's settings have git heed its sparse patterns.
func IsSparse(settings gitdir.Settings) bool {
	return gitdir.IsTrue(settings.Get("core.sparsecheckout"))
}

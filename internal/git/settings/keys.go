package settings

import (
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/text"
)

// sections are carried over. The list names what is known, because other tools
// keep tokens in sections of their own.
var sections = strings.Fields(`absorb add advice alias am apply attr author blame branch checkout clean clone color column
	commit commitgraph committer completion core delta diff difftool feature fetch filter format fsck gc gitflow gpg grep help hook http
	i18n index init interactive lfs log lsrefs mailinfo mailmap maintenance merge mergetool notes pack pager pretty protocol pull push
	rebase receive remote remotes repack rerere reset revert safe sequence showbranch sparse splitindex stash status submodule tag
	trailer transfer url user versionsort worktree`)

// dropped are left out of those sections, by section and name.
var dropped = slices.Concat(
	// Credentials, and the ways to them.
	strings.Fields("core.askpass core.sshcommand http.extraheader http.cookiefile http.savecookies http.sslcert http.sslkey"),
	// The unit has a proxy and certificates of its own.
	strings.Fields("core.gitproxy remote.proxy http.proxy http.proxysslcert http.proxysslkey http.proxysslcainfo http.sslcapath"),
	// These work through places and daemons of the host, and change no result.
	strings.Fields("core.fsmonitor maintenance.repo init.templatedir"),
)

// fileKeys name a file that git reads.
var fileKeys = strings.Fields(`core.excludesfile core.attributesfile commit.template blame.ignorerevsfile diff.orderfile
	mailmap.file gpg.allowedsignersfile gpg.revocationfile fsck.skiplist http.sslcainfo`)

// viewers name a program that only shows or edits text. Git has a fallback for each.
var viewers = strings.Fields("core.pager core.editor sequence.editor interactive.difffilter diff.external")

var sshURL = text.Regexp(`^\.(ssh://|[^/:]+@[^/:]+:)`)

// carried says whether a unit may see a setting.
func carried(s gitdir.Setting) bool {
	section, _, _ := s.Parts()
	return slices.Contains(sections, section) && !slices.Contains(dropped, s.Name()) && !credential.InGitSetting(s.Key, s.Value)
}

func isViewer(s gitdir.Setting) bool {
	isSwitch := gitdir.IsTrue(s.Value) || slices.Contains([]string{"", "false", "no", "off", "0"}, strings.ToLower(s.Value))
	return !isSwitch && (slices.Contains(viewers, s.Key) || strings.HasPrefix(s.Key, "pager."))
}

// rewritesToSSH is true of a setting that would spoil a public URL for a unit with no key.
func rewritesToSSH(s gitdir.Setting) bool {
	section, sub, _ := s.Parts()
	return section == "url" && sshURL().MatchString(sub) && strings.HasPrefix(s.Value, "http")
}

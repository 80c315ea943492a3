package settings

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/policy"
)

// signed is a setting that makes git sign, what it then signs, and the flag that stops it.
type signed struct{ key, what, flag string }

// signing lists the settings that make git sign. Without a key they would make it fail.
var signing = []signed{
	{"commit.gpgsign", "commits", "--no-gpg-sign"},
	{"tag.gpgsign", "tags", "--no-sign"},
	{"tag.forcesignannotated", "tags", "--annotate"},
	{"push.gpgsign", "pushes", "--no-signed"},
}

func signs(setting gitdir.Setting) bool {
	return slices.ContainsFunc(signing, func(s signed) bool { return s.key == setting.Key })
}

func decidesSigning(s gitdir.Setting) bool { return signs(s) || strings.HasPrefix(s.Key, "gpg.") }

func (p *planner) get(key string) string { return cmp.Or(p.local.Get(key), p.users.Get(key)) }

// keyOffered says whether the workload gives the unit the means to sign.
func (p *planner) keyOffered() bool {
	if p.get("gpg.format") != "ssh" {
		return p.policy.Env["GNUPGHOME"] != "" || p.hasTarget(".gnupg")
	}
	key := p.Expand(p.get("user.signingkey"))
	if !filepath.IsAbs(key) {
		return p.hasAgent()
	}
	key, _ = p.resolve(strings.TrimSuffix(key, ".pub"))
	_, shown := p.shown(key)
	return shown || p.hasAgent()
}

// carryKey finds the signing key in the unit. With an agent, the public half is enough.
func (p *planner) carryKey(value string) (string, bool) {
	path := p.Expand(value)
	if !filepath.IsAbs(path) {
		return value, true
	}
	private, _ := p.resolve(strings.TrimSuffix(path, ".pub"))
	if target, ok := p.shown(private); ok {
		return target, true
	}
	public, trusted := p.resolve(strings.TrimSuffix(path, ".pub") + ".pub")
	content, err := gitdir.ReadFile(public)
	if err != nil || !trusted || !p.hasAgent() || credential.HasPrivateKey(content) {
		return "", false
	}
	return p.add(content), true
}

func (p *planner) noteSigning() {
	for _, s := range signing {
		// The host signs no push.
		isPush := s.key == "push.gpgsign"
		if p.canSign || !gitdir.IsTrue(p.get(s.key)) || p.policy.Sign && !isPush {
			continue
		}
		effect, remedy := "will be unsigned", "; to have the host sign them, pass --sign"
		if gitdir.IsTrue(p.local.Get(s.key)) {
			effect = "will fail without " + s.flag
		}
		if isPush {
			remedy = ""
		}
		p.note("%s is set, but the unit has no key, so its %s %s%s", s.key, s.what, effect, remedy)
		return
	}
}

// noteDrivers names the filters and merge drivers that the repository uses and
// the unit may not be able to run.
func (p *planner) noteDrivers(repo gitdir.Repo) {
	var used []string
	for _, file := range []string{
		p.root + "/.gitattributes", p.policy.Workspace + "/.gitattributes", repo.Common + "/info/attributes",
		p.Expand(cmp.Or(p.get("core.attributesfile"), p.XDG("attributes"))),
	} {
		content, _ := gitdir.ReadFile(file) // each is optional
		used = append(used, strings.Fields(string(content))...)
	}
	for _, s := range slices.Concat(p.users, p.local) {
		section, sub, _ := s.Parts()
		if !slices.Contains([]string{"filter.clean", "filter.process", "merge.driver"}, s.Name()) || sub == "" ||
			!slices.Contains(used, section+"="+sub[1:]) || s.Value != p.get(s.Key) {
			continue
		}
		if !carried(s) && !slices.Contains(p.local, s) {
			p.note("the %s %q is left out, since its command seems to hold a credential; files that use it will be committed as they are", section, sub[1:])
		} else if !p.hasProgram(s.Value) && !p.isOnPath(program(s.Value)) {
			p.note("the %s %q needs the program %s, which the unit may lack; mount it, or use an image that has it", section, sub[1:], program(s.Value))
		}
	}
}

// noteLocalFiles names the files outside the unit that the repository's own
// settings bring in. They are not copied, since a unit may have made the repository.
func (p *planner) noteLocalFiles(repo gitdir.Repo) {
	settings, _ := gitdir.ReadConfig(repo.Common + "/config") // git reports a broken one
	for _, s := range settings {
		if !s.IsInclude() && !slices.Contains([]string{"core.excludesfile", "core.attributesfile", "core.hookspath"}, s.Key) {
			continue
		}
		base, target := p.root, ""
		if s.IsInclude() {
			base = repo.Common
		}
		if strings.HasPrefix(s.Value, "~/") {
			target = policy.UnitHome + s.Value[1:]
		}
		path := filepath.Clean(gitdir.From(base, p.Expand(s.Value)))
		if _, err := os.Stat(path); err != nil || path == os.DevNull || within(path, p.root, repo.Common) && target == "" {
			continue
		}
		if at, ok := p.shown(path); ok && at == cmp.Or(target, path) {
			continue
		}
		if target != "" {
			path += ":" + target
		}
		p.note("the repository's %s names a file that the unit cannot see; to give it effect, pass --mount %s", s.Name(), path)
	}
}

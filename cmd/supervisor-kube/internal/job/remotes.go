package job

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/internal/text"
	"agent-supervisor/policy"
)

// remote is one of the user's own, of the workspace's repository or of a submodule. Its addresses may hold a login.
type remote struct {
	name, label string
	// fetch and push are what the pod will make of the written address.
	written, fetch, push string
	// top says that it is no submodule's, and usual that a plain "git pull" or "git push" goes there.
	top, usual bool
	// settings are all that are in effect here, and rewrites those of the user's that the pod needs.
	settings, rewrites gitdir.Settings
}

func (w *Workload) user() gitdir.User {
	return gitdir.User{Home: w.Caller.Home, LookupEnv: w.Caller.LookupEnv}
}

// PinRemotes puts in the order the addresses that the pod may reach, since a node does
// not know which remotes an earlier unit added. It refuses what would not work there.
func (w *Workload) PinRemotes(source pod.Source, say func(string)) error {
	reaches := w.Policy.Remote != policy.RemoteNone
	if !reaches && !slices.ContainsFunc(w.Policy.Credentials, policy.Credential.ReadyMade) {
		return nil
	}
	repo, err := w.repository(source, reaches)
	if err != nil {
		return err
	}
	for _, workTree := range append([]string{w.Policy.Workspace}, submodules(repo.Dir)...) {
		if err := w.addRemotes(workTree); err != nil {
			return err
		}
	}
	for _, r := range w.remotes {
		for _, s := range r.rewrites {
			_, base, name := s.Parts()
			rewrite := pod.Rewrite{From: rules.WithoutLogins(s.Value), To: rules.WithoutLogins(base[1:]), Push: name == "pushinsteadof"}
			if !slices.Contains(w.Order.Rewrites, rewrite) {
				w.Order.Rewrites = append(w.Order.Rewrites, rewrite)
			}
		}
	}
	if !reaches {
		return nil
	}
	return w.pinAddresses(say)
}

// repository returns the workspace's, if the pod will have it too.
func (w *Workload) repository(source pod.Source, whole bool) (gitdir.Repo, error) {
	workspace := w.Policy.Workspace
	repo, err := gitdir.Find(workspace)
	info, _ := os.Lstat(filepath.Join(workspace, ".git"))
	switch {
	case source == pod.Empty:
		return repo, errors.New("an empty workspace has no remotes; leave out --empty")
	case err != nil:
		return repo, errors.New("the pod's remotes are those of the repository here, and the workspace is not the top of one; name that with --workspace")
	case source == pod.Claim:
	case info == nil || !info.IsDir():
		return repo, errors.New("a linked worktree or a submodule is sent without its repository, and so has no remotes; submit from a clone")
	case whole && len(repo.Alternates()) > 0:
		return repo, errors.New(`the repository borrows objects, which are not sent; run "git repack -a -d", and remove .git/objects/info/alternates`)
	}
	return repo, nil
}

// submodules lists the work trees of those that are set up, at any depth.
func submodules(dir string) (workTrees []string) {
	for _, module := range gitdir.Modules(dir) {
		if workTree := (gitdir.Repo{Dir: module, Common: module}).WorkTree(); workTree != "" {
			workTrees = slices.Concat(workTrees, []string{workTree}, submodules(module))
		}
	}
	return workTrees
}

func (w *Workload) addRemotes(workTree string) error {
	rel, inside := safefs.Rel(w.Policy.Workspace, workTree)
	if !inside {
		return nil
	}
	site := history.NewSite(w.Policy, w.Caller, state.Unit{})
	repo, err := site.Open(w.Policy.Workspace, cmp.Or(rel, "."))
	if repo == nil {
		return err
	}
	unitChose, err := site.ChosenByUnits(gitdir.Repo{Common: string(repo.CommonDir)})
	if err != nil {
		return err
	}
	users, local := w.user().Effective(w.user().Config(), gitdir.Repo{Dir: string(repo.GitDir), Common: string(repo.CommonDir)})
	branch := "branch." + strings.TrimPrefix(repo.StartBranch(), "refs/heads/")
	pulls := cmp.Or(local.Get(branch+".remote"), "origin")
	pushes := cmp.Or(local.Get(branch+".pushremote"), local.Get("remote.pushdefault"), pulls)
	for _, name := range local.Subsections("remote.url") {
		urls := local.Values("remote." + name + ".url")
		if len(urls) == 0 || unitChose(name, urls[0]) {
			continue
		}
		r := remote{name: name, label: name, written: urls[0], top: rel == "", settings: slices.Concat(users, local)}
		r.usual = r.top && (name == pulls || name == pushes)
		if !r.top {
			r.label += " of " + rel
		}
		r.rewrite(users, local)
		w.remotes = append(w.remotes, r)
	}
	return nil
}

// rewrite works out the addresses. Of the user's own rewrites, only those that lead to HTTPS go along.
func (r *remote) rewrite(users, local gitdir.Settings) {
	written := append(local.Values("remote."+r.name+".pushurl"), r.written)
	for _, s := range users {
		section, base, _ := s.Parts()
		fits := slices.ContainsFunc(written, func(address string) bool { return strings.HasPrefix(address, s.Value) })
		if section == "url" && fits && pod.IsHTTPS(strings.TrimPrefix(base, ".")) {
			r.rewrites = append(r.rewrites, s)
		}
	}
	there := slices.Concat(r.rewrites, local)
	r.fetch, _ = there.Rewrite(r.written, "url.insteadof")
	r.push, _ = there.Rewrite(written[0], "url.insteadof")
	if address, ok := there.Rewrite(r.written, "url.pushinsteadof"); ok && len(written) == 1 {
		r.push = address
	}
}

// addresses are those of a remote that the unit may use.
func (w *Workload) addresses(r remote) []string {
	if w.Policy.Remote == policy.RemotePush && r.push != r.fetch {
		return []string{r.fetch, r.push}
	}
	return []string{r.fetch}
}

func (w *Workload) pinAddresses(say func(string)) error {
	for _, r := range w.remotes {
		for _, address := range w.addresses(r) {
			plain := rules.WithoutLogins(address)
			switch {
			case slices.Contains(w.Order.Addresses, plain):
			case pod.IsHTTPS(plain):
				w.Order.Addresses = append(w.Order.Addresses, plain)
			case r.usual:
				return fmt.Errorf("a pod reaches remotes only over HTTPS, and %s is at %s; %s", r.label, text.Line(plain), remedy(r, plain))
			default:
				say(text.Line(fmt.Sprintf("the unit cannot reach the remote %s, since %s is no HTTPS address", r.label, plain)))
			}
		}
	}
	if len(w.Order.Addresses) == 0 {
		return errors.New("the repository has no remote of yours with an HTTPS address, and a pod reaches no other; add one")
	}
	return nil
}

// remedy guesses the HTTPS address of a repository that is reached over SSH.
func remedy(r remote, address string) string {
	guess := "https://HOST/PATH"
	if u := parseAddress(address); u.Host != "" {
		guess = "https://" + u.Hostname() + u.Path
	}
	command := []string{"git", "remote", "set-url", r.name, guess}
	if pod.IsHTTPS(rules.WithoutLogins(r.fetch)) {
		command = slices.Insert(command, 3, "--push")
	}
	return "change that, as with: " + text.Command(command)
}

// parseAddress also reads scp's form, and a bare server. It returns an empty URL for a path, and for what is malformed.
func parseAddress(address string) url.URL {
	if !strings.Contains(address, "://") {
		address = "ssh://" + strings.Replace(strings.Replace(address, ":/", ":", 1), ":", "/", 1)
	}
	u, err := url.Parse(address)
	if err != nil {
		return url.URL{}
	}
	return *u
}

func hostOf(address string) string {
	u := parseAddress(rules.WithoutLogins(address))
	host := strings.ToLower(u.Hostname())
	// The forges have these for SSH on the port of HTTPS.
	if host == "ssh.github.com" || host == "altssh.gitlab.com" {
		_, host, _ = strings.Cut(host, ".")
	}
	return host
}

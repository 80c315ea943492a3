package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/text"
)

// remotePatience is how long the remotes of a repository have, together, to answer.
const remotePatience = 10 * time.Second

var errSlow = fmt.Errorf("it gave no answer within %v", remotePatience)

// remote is one that the host has configured.
type remote struct{ name, url string }

// answer is what a remote holds.
type answer struct {
	// head is the tip of its default branch, and tips holds those of all its refs that were asked for.
	head string
	tips []string
	// pushed is what units are known to have done to its default branch.
	pushed []move
}

// hostRemotes leaves out those that a unit chose.
func (b *refStore) hostRemotes(rec *record) []remote {
	return slices.DeleteFunc(b.remotesIn("config"), func(r remote) bool {
		return rec.Born || slices.Contains(rec.Remotes, r.digest())
	})
}

// vouchingRemotes leaves out further ones too, which are often other people's forks.
func (b *refStore) vouchingRemotes(rec *record) []remote {
	all := b.hostRemotes(rec)
	return slices.DeleteFunc(slices.Clone(all), func(r remote) bool { return len(all) > 1 && r.name != "origin" && r.name != "upstream" })
}

func (r *Repo) effective() (users, local gitdir.Settings) {
	return r.site.User.Effective(r.site.User.Config(), gitdir.Repo{Dir: string(r.GitDir), Common: string(r.CommonDir)})
}

// Settings returns the configuration that the host's git has here.
func (r *Repo) Settings() gitdir.Settings {
	users, local := r.effective()
	return append(users, local...)
}

// access returns the configuration for reaching a remote. Unless the user has the unit fetch
// from there, the repository has no say in which programs run, since it may have come in an archive.
func (r *Repo) access() gitdir.Settings {
	users, local := r.effective()
	if _, err := os.Stat(r.site.loginMark(local)); err != nil {
		local = slices.DeleteFunc(local, func(s gitdir.Setting) bool {
			return !slices.Contains([]string{"url.insteadof", "http.extraheader", "http.sslcainfo", "credential.username"}, s.Name())
		})
	}
	return append(users, local...)
}

func rewrite(url string, settings gitdir.Settings) string {
	url, _ = settings.Rewrite(url, "url.insteadof")
	return url
}

// localPath returns the git directory of a remote on this machine, or "" for one elsewhere.
func (r *Repo) localPath(url string, settings gitdir.Settings) string {
	path, isLocal := gitdir.LocalPath(rewrite(url, settings))
	if !isLocal {
		return ""
	}
	path = gitdir.From(r.WorkTree(), r.site.User.Expand(path))
	if found, err := gitdir.Find(path); err == nil {
		return found.Common
	}
	for _, dir := range []string{path, path + ".git"} {
		if found, err := gitdir.At(dir); err == nil {
			return found.Common
		}
	}
	return path
}

// LocalRemotes lists the git directories of the remotes on this machine.
func (r *Repo) LocalRemotes() (dirs []string) {
	for _, remote := range r.watch.remotesIn("config") {
		if dir := r.localPath(remote.url, r.access()); dir != "" {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// ask finds out what a remote holds, and has its commits ready to be read. With
// all false, it asks only about the default branch.
func (r *reader) ask(ctx context.Context, from remote, all bool) (a answer, err error) {
	settings := r.repo.access()
	if dir := r.repo.localPath(from.url, settings); dir != "" {
		a, err = r.askLocal(dir)
	} else {
		a, err = r.askServer(ctx, from, settings, all)
	}
	if err != nil {
		return a, fmt.Errorf("the remote %s could not be asked: %w", from.name, cmp.Or(context.Cause(ctx), err))
	}
	return a, r.restart()
}

// askLocal trusts no more of a repository on this machine than of the unit's own.
func (r *reader) askLocal(dir string) (answer, error) {
	b, err := r.repo.site.openRefStore(dir)
	if err != nil {
		return answer{}, err
	}
	defer b.common.Close()
	branches, rec, err := b.hostBranches()
	if err != nil {
		return answer{}, err
	}
	return answer{branches.resolve("HEAD"), branches.ids(""), rec.Moves}, r.borrow(dir + "/objects")
}

// list returns what ls-remote prints.
func (r *reader) list(ctx context.Context, from remote, settings gitdir.Settings, all bool) (string, error) {
	list, err := r.online(ctx, from, settings, "ls-remote", "asked")
	if err != nil {
		return "", err
	}
	var listing strings.Builder
	list.Stdout = &listing
	if !all {
		list.Args = append(list.Args, "HEAD")
	}
	if err := hideLogin(command.Run(list)); err != nil {
		return "", err
	}
	return listing.String(), nil
}

func (r *reader) askServer(ctx context.Context, from remote, settings gitdir.Settings, all bool) (a answer, err error) {
	listing, err := r.list(ctx, from, settings, all)
	if err != nil {
		return a, err
	}
	// A branch that has moved on since the unit fetched it must be fetched here, to see what it holds.
	var wanted []string
	tracking := r.refStore.refs()
	for line := range strings.Lines(listing) {
		id, ref, _ := strings.Cut(strings.TrimSpace(line), "\t")
		name, isHead := strings.CutPrefix(ref, "refs/heads/")
		if !IsID(id) || ref != "HEAD" && !all {
			continue
		}
		a.tips = append(a.tips, id)
		if ref == "HEAD" {
			a.head = id
		}
		if ref == "HEAD" || isHead && tracking["refs/remotes/"+from.name+"/"+name] != "" {
			if _, err := r.commit(id); err != nil && validRef(ref) {
				wanted = append(wanted, ref)
			}
		}
	}
	if len(wanted) == 0 {
		return a, nil
	}
	return a, r.fetch(ctx, from, settings, wanted, tracking)
}

// fetch brings refs into the scratch repository, less what the real one has.
func (r *reader) fetch(ctx context.Context, from remote, settings gitdir.Settings, refs []string, have refValues) error {
	var packed strings.Builder
	for i, id := range have.ids("") {
		fmt.Fprintf(&packed, "%s refs/have/%09d\n", id, i)
	}
	if err := r.write("packed-refs", packed.String()); err != nil {
		return err
	}
	if shallow := optional(r.refStore.common, "shallow"); len(shallow) > 0 {
		if err := r.write("shallow", string(shallow)); err != nil {
			return err
		}
	}
	fetch, err := r.online(ctx, from, settings, "fetch", "--quiet", "--no-tags", "--stdin", "asked")
	if err != nil {
		return err
	}
	fetch.Stdin = strings.NewReader(strings.Join(refs, "\n") + "\n")
	return hideLogin(command.Run(fetch))
}

// online prepares a git that has the user's means of logging in to a remote, which it calls asked, and no way to prompt.
func (r *reader) online(ctx context.Context, from remote, settings gitdir.Settings, args ...string) (*exec.Cmd, error) {
	if !rules.MayReach(r.repo.site.User, rewrite(from.url, settings)) {
		return nil, errors.New("it is not among the addresses that may be reached from here")
	}
	login := command.NewLogin(r.repo.site.User, settings, r.repo.site.Writable)
	login.Settings = slices.DeleteFunc(login.Settings, func(s gitdir.Setting) bool { return strings.HasPrefix(s.Key, "url.") })
	login.Settings = append(login.Settings, gitdir.Setting{Key: "remote.asked.url", Value: rewrite(from.url, settings)})
	git, err := login.Git(r.dir)
	if err != nil {
		return nil, err
	}
	return program.Detach(git.Command(ctx, args...)), nil
}

var login = text.Regexp(`://[^/\s]*@`)

// hideLogin keeps one line of git's complaint, which the unit may get to read.
func hideLogin(err error) error {
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil // A shared ssh connection may outlast git.
	}
	line, _, _ := strings.Cut(err.Error(), "\n")
	return errors.New(login().ReplaceAllString(line, "://"))
}

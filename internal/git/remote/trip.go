package remote

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/credential"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/text"
)

// maxRedirects are followed, within one server.
const maxRedirects = 3

// trip is one errand to a place, from an empty repository of our own in which the place is called origin.
type trip struct {
	*place
	server *Server
	ctx    context.Context
	// unit is nil if no one there waits for this.
	unit     *channel
	dir      string
	writable []string
	login    command.Login
}

func (s *Server) newTrip(ctx context.Context, p *place, unit *channel) (_ *trip, err error) {
	t := &trip{place: p, server: s, ctx: ctx, unit: unit, writable: s.Writable()}
	t.login = command.NewLogin(s.Site.User, p.settings, t.writable)
	if err := cmp.Or(s.checkHost(p), t.checkSetUp()); err != nil {
		return nil, err
	}
	if t.dir, err = os.MkdirTemp(s.scratch, ""); err != nil {
		return nil, err
	}
	config := "[core]\nbare = true\n"
	if t.format() == "sha256" {
		config += "repositoryformatversion = 1\n[extensions]\nobjectformat = sha256\n"
	}
	err = errors.Join(os.MkdirAll(t.dir+"/objects/pack", 0o700), os.Mkdir(t.dir+"/refs", 0o700), os.Mkdir(t.dir+"/info", 0o700))
	return t, errors.Join(err, t.write("config", config), t.write("HEAD", "ref: refs/heads/none\n"))
}

// checkSetUp refuses what would go another way than on the host, for lack of something that the unit can write.
func (t *trip) checkSetUp() error {
	switch a := parseAddress(t.url); a.scheme {
	case "file":
		if isWritable(a.path, t.writable) || program.LeadsInto(t.setting("uploadpack")+" "+t.setting("receivepack"), t.server.Site.User.Home, t.writable) {
			return errors.New("the unit can write that repository, or the program that serves it")
		}
	case "ssh":
		for _, name := range []string{"GIT_SSH_COMMAND", "core.sshcommand", "GIT_SSH"} {
			if slices.Contains(t.login.LeftOut, name) {
				return fmt.Errorf("%s names a file that the unit can write, so the supervisor does not run it; move that file out of the workspace", name)
			}
		}
		if home := t.server.Site.User.Home; home != "" && !program.Untouched(home+"/.ssh/config", t.writable) {
			return errors.New("the unit can write ~/.ssh/config, so the supervisor does not run ssh")
		}
	}
	return nil
}

func (t *trip) close() { _ = os.RemoveAll(t.dir) } // What stays goes when the server closes.

func (t *trip) write(name, content string) error {
	return os.WriteFile(filepath.Join(t.dir, name), []byte(content), 0o600)
}

func (t *trip) format() string {
	if t.top.IDSize() == sha256.Size {
		return "sha256"
	}
	return "sha1"
}

// git is the user's, which knows the place as origin. More settings come last.
func (t *trip) git(more ...gitdir.Setting) (command.Git, error) {
	login := t.login
	// Addresses have been rewritten already. And git would take extra headers along to any host that it is sent to.
	login.Settings = slices.DeleteFunc(slices.Clone(login.Settings), func(s gitdir.Setting) bool {
		return strings.HasPrefix(s.Key, "url.") || s.Name() == "http.followredirects"
	})
	add := func(key, value string) {
		login.Settings = append(login.Settings, gitdir.Setting{Key: key, Value: value})
	}
	add("http.followredirects", "false")
	add("remote.origin.url", t.currentURL())
	_, confined := t.server.Site.User.Confined()
	for _, s := range t.settings {
		name, isOwn := strings.CutPrefix(s.Key, "remote."+t.name+".")
		if isOwn && !confined && slices.Contains([]string{"proxy", "proxyauthmethod", "uploadpack"}, name) {
			add("remote.origin."+name, s.Value)
		} else if s.Key == "safe.directory" {
			add(s.Key, s.Value)
		}
	}
	login.Settings = append(login.Settings, more...)
	return login.Git(t.dir)
}

// startGit starts the user's git.
func (t *trip) startGit(more gitdir.Settings, args ...string) (*process, error) {
	git, err := t.git(more...)
	if err != nil {
		return nil, err
	}
	return t.start(git.Command(t.ctx, args...))
}

// dial starts a serving program at a path, or over SSH.
func (t *trip) dial(a address, program string, variables ...string) (*process, error) {
	argv, err := a.dial(program, t.login.Getenv, t.login.Settings)
	if err != nil {
		return nil, err
	}
	cmd := t.login.Command(t.ctx, t.dir, argv)
	cmd.Env = append(cmd.Env, variables...)
	return t.start(cmd)
}

// lines runs the user's git to its end, and calls visit with each line that it prints.
func (t *trip) lines(visit func(string) error, args ...string) error {
	return t.following(func() error {
		p, err := t.startGit(nil, args...)
		if err != nil {
			return err
		}
		for err == nil {
			var line string
			if line, err = p.line(); err == nil {
				err = visit(line)
			}
		}
		if errors.Is(err, io.EOF) {
			return p.finish()
		}
		return p.fail(err)
	})
}

func (t *trip) run(args ...string) error { return t.lines(func(string) error { return nil }, args...) }

// following calls attempt again after each redirect that stays on the server.
func (t *trip) following(attempt func() error) error {
	for range maxRedirects {
		from := t.currentURL()
		err := attempt()
		if err == nil || !strings.Contains(err.Error(), "returned error: 30") {
			return err
		}
		if err := t.follow(from); err != nil {
			return err
		}
	}
	return fmt.Errorf("it redirects more than %d times", maxRedirects)
}

// follow asks once more, since only git's trace says where a redirect leads.
func (t *trip) follow(from string) error {
	git, err := t.git(gitdir.Setting{Key: "remote.again.url", Value: from})
	if err != nil {
		return err
	}
	p, err := t.start(git.With("GIT_TRACE_CURL=1", "GIT_TRACE_CURL_NO_DATA=1").Command(t.ctx, "ls-remote", "again", "HEAD"))
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, p)
	failure := p.fail(err)
	old, err := url.Parse(strings.TrimSuffix(from, "/") + "/info/refs")
	if err != nil || p.location == "" {
		return failure
	}
	to, err := old.Parse(p.location)
	if err != nil || to.Scheme != old.Scheme || !strings.EqualFold(to.Host, old.Host) {
		elsewhere, _, _ := strings.Cut(p.location, "?")
		return fmt.Errorf("it redirects to another host, %s, where the supervisor sends no credential; if the repository has moved, change the remote's address on the host",
			text.Cut(strings.TrimSuffix(elsewhere, "/info/refs"), 200))
	}
	path, ok := strings.CutSuffix(to.Path, "/info/refs")
	if !ok {
		return errors.New("it redirects to a page that is no repository, as a server does that wants a login")
	}
	old.Path, old.RawPath = path, ""
	if !rules.MayReach(t.server.Site.User, old.String()) {
		return fmt.Errorf("it has moved to %s, which is not among the addresses that may be reached from here", text.Cut(path, 200))
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.moved = old.String()
	return nil
}

// conceal takes the credentials out of what a program or a server has said.
func (t *trip) conceal(words string) string {
	const marker, shortest = "[REDACTED]", 8
	words = rules.WithoutLogins(words)
	var secrets []string
	for _, s := range slices.Concat(t.settings, gitdir.Settings{{Key: "remote.origin.url", Value: t.url}}) {
		if u, err := url.Parse(s.Value); err == nil && u.User != nil && u.Scheme != "ssh" {
			password, _ := u.User.Password()
			secrets = append(secrets, cmp.Or(password, u.User.Username()))
		} else if s.Name() == "http.extraheader" {
			secrets = append(secrets, s.Value[strings.LastIndexAny(s.Value, ": ")+1:])
		}
	}
	for _, found := range credential.Scan("", words) {
		secrets = append(secrets, found.Value)
	}
	for _, secret := range secrets {
		if len(secret) >= shortest {
			words = strings.ReplaceAll(words, secret, marker)
		}
	}
	return t.server.Observer.Redact(words)
}

// tell passes a line on to the unit's stderr.
func (t *trip) tell(line string) {
	if t.unit != nil {
		_ = t.unit.put(frameNote, []byte(t.conceal(line))) // The next message fails too.
	}
}

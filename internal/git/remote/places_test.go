package remote

import (
	"fmt"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"agent-supervisor/internal/git/gitdir"
)

func TestDial(t *testing.T) {
	for url, want := range map[string]string{
		"git@host:team/app.git":        "git@host|git-upload-pack 'team/app.git'",
		"ssh://git@host:2222/~me/it's": `-p|2222|git@host|git-upload-pack '~me/it'\''s'`,
		"ssh://[::1]/app":              "::1|git-upload-pack '/app'",
		"[host:2222]:app":              "-p|2222|host|git-upload-pack 'app'",
		"git@[::1]:app":                "git@::1|git-upload-pack 'app'",
		"-oProxyCommand=x:app":         "",
		"host:-app":                    "",
		"ext::sh -c x":                 "",
	} {
		argv, err := parseAddress(url).dial(uploadPack, func(string) string { return "" }, gitdir.Settings{})
		if got := strings.Join(argv[slices.Index(argv, "SendEnv=GIT_PROTOCOL")+1:], "|"); got != want || (err != nil) != (want == "") {
			t.Errorf("%s: %q, %v; want %q", url, got, err, want)
		}
	}
}

// fakeSSH stands for the user's ssh, and notes how it was called.
const fakeSSH = `printf '#!/bin/sh\nROOT=$HOME/..\necho "$*" >>$ROOT/calls; for last; do :; done; cd $ROOT; exec sh -c "git ${last#git-}"\n' >~/ssh; chmod +x ~/ssh;`

func TestUsersOwnSetUp(t *testing.T) {
	l := newLab(t)
	l.host(fakeSSH + `git init -q --bare ../fork.git; git init -q --bare ../second.git
		printf '[core]\nsshCommand = ~/ssh -i work\n[url "me@host:"]\ninsteadOf = work:\n[url "pusher@host:"]\npushInsteadOf = work:\n' >~/work
		git config --global includeIf.gitdir:$ROOT/work/.path ~/work
		git remote set-url origin work:remote.git
		git remote add both work:remote.git; git remote set-url --push --add both work:fork.git; git remote set-url --push --add both ../second.git
		git remote add upstream work:remote.git; git remote set-url --push upstream DISABLED`)
	l.startPushing().unit(`git fetch -q --all; edit code two; git push -q origin HEAD:a; git push -q both HEAD:b
		for repo in fork second; do same "$(git -C ../$repo.git branch | xargs)" b; done`)
	calls := l.host("cat ../calls")
	for _, want := range []string{"me@host git-upload-pack 'remote.git'", "pusher@host git-receive-pack 'remote.git'", "me@host git-receive-pack 'fork.git'"} {
		if !strings.Contains(calls, "-i work -o SendEnv=GIT_PROTOCOL "+want) {
			t.Errorf("ssh was not called with %s:\n%s", want, calls)
		}
	}
	l.fails("git push upstream HEAD:c", "DISABLED")
	l.fails("git -c remote.upstream.vcs=supervisor -c remote.x.url=work:remote.git -c remote.x.vcs=supervisor push x HEAD:main", "default branch")
}

func TestUnitChoosesNothing(t *testing.T) {
	l := newLab(t)
	l.host(fakeSSH + `git config core.sshCommand '~/ssh'; git remote set-url origin host:remote.git; git clone -q --bare . ../private.git`)
	l.variables["PATH"] = l.root + "/work/bin:" + l.variables["PATH"]
	l.startPushing().unit(`mkdir bin; for name in git ssh sh; do printf '#!/bin/sh\ntouch $HOME/../ran\n' >bin/$name; chmod +x bin/$name; done
		git config core.sshCommand $PWD/bin/ssh; git config remote.origin.uploadpack 'touch $HOME/../ran'; git config remote.origin.receivepack 'touch $HOME/../ran'
		git config url.host:private.git.pushInsteadOf nothing
		git fetch -q; git push -q origin HEAD:topic; [ ! -e ../ran ]`)
	// Another address is left to the unit's own ssh.
	l.fails("git config core.sshCommand false; git remote set-url origin host:private.git; git fetch", "none of the remotes that the host had")
	if calls := l.host("cat ../calls"); strings.Contains(calls, "private") {
		t.Errorf("the host's ssh was called with:\n%s", calls)
	}

	l.host("git remote set-url origin host:remote.git; git config --remove-section url.host:private.git; ln -s $PWD/bin ~/link")
	for _, ssh := range []string{"$PWD/bin/ssh", "ssh -F$PWD/config", "~/link/ssh"} {
		l.host(`git config core.sshCommand "` + ssh + `"`)
		l.start().fails("git fetch", "core.sshcommand names a file that the unit can write")
	}
	l.unit("[ ! -e ../ran ]")
}

func TestSubmodulesOfSubmodules(t *testing.T) {
	l := newLab(t)
	l.host(fakeSSH + `git config --global core.sshCommand '~/ssh'; git remote set-url origin host:$ROOT/remote.git
		for name in inner lib private; do git init -q --bare -b main ../$name.git; (git clone -q host:$ROOT/$name.git ../$name; cd ../$name; edit file $name; git push -q); done 2>/dev/null
		(cd ../lib; git submodule -q add ../inner.git inner; git commit -qm inner; git push -q)
		git submodule -q add ../lib.git lib; git commit -qm lib; git push -q
		cd ..; rm -rf work; git clone -q host:$ROOT/remote.git work
		git -C work config -f .gitmodules submodule.private.url ../private.git`)
	l.startPushing().unit(`git submodule -q update --init --recursive; same "$(cat lib/inner/file)" inner
		cd lib; edit file two; git push -q origin HEAD:refs/heads/topic; ! grep -r supervisor ../.git --include=config`)
	l.fails("GIT_SSH_COMMAND=false git submodule add ../private.git other", "none of the remotes that the host had")
}

func (l *lab) backend() http.Handler {
	return &cgi.Handler{Path: "/usr/bin/env", Args: []string{"git", "http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + l.root, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=u"}}
}

// serveWeb has the lab's origin at a web server. It serves git unless before has answered.
func (l *lab) serveWeb(login string, before func(http.ResponseWriter, *http.Request) (answered bool)) {
	backend := l.backend()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !before(w, r) {
			backend.ServeHTTP(w, r)
		}
	}))
	l.t.Cleanup(server.Close)
	l.host("git remote set-url origin " + strings.Replace(server.URL, "://", "://"+login, 1) + "/remote.git")
}

const password = "walnut-river-7"

func TestLoginInTheAddress(t *testing.T) {
	l := newLab(t)
	var broken atomic.Bool
	l.serveWeb("me:"+password+"@", func(w http.ResponseWriter, r *http.Request) bool {
		_, given, _ := r.BasicAuth()
		if given != password {
			w.Header().Set("WWW-Authenticate", "Basic realm=x")
			http.Error(w, "", http.StatusUnauthorized)
		} else if broken.Load() {
			http.Error(w, "we dislike "+given, http.StatusForbidden)
		}
		return given != password || broken.Load()
	})
	l.host("theirs 'edit theirs two; edit theirs three'")
	l.startPushing().unit(`sed -i 's/me:.*@//' .git/config; edit code two; git push -q origin HEAD:topic; git fetch -q; there fsck --no-dangling`)
	broken.Store(true)
	if said := l.fails("git fetch", "we dislike", "403"); strings.Contains(said, password) {
		t.Errorf("the unit was told: %s", said)
	}
}

func TestNoPrompt(t *testing.T) {
	l := newLab(t)
	l.serveWeb("", func(w http.ResponseWriter, _ *http.Request) bool {
		w.Header().Set("WWW-Authenticate", "Basic realm=x")
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	l.host(`printf '#!/bin/sh\ntouch $HOME/../asked\n' >~/ask; chmod +x ~/ask; git config --global core.askPass ~/ask
		git config --global credential.helper '!echo debug: ` + password + ` >&2; :'
		git fetch -q 2>/dev/null || rm ../asked`)
	l.variables["GIT_ASKPASS"], l.variables["SSH_ASKPASS"] = l.root+"/home/ask", l.root+"/home/ask"
	if said := l.start().fails("git fetch", "never prompts"); strings.Contains(said, password) {
		t.Errorf("the unit was told: %s", said)
	}
	if _, err := os.Stat(l.root + "/asked"); err == nil {
		t.Error("git asked for a password")
	}
}

func TestRedirects(t *testing.T) {
	l := newLab(t)
	var elsewhere atomic.Int64
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { elsewhere.Add(1) }))
	defer other.Close()
	var target atomic.Value
	l.serveWeb("", func(w http.ResponseWriter, r *http.Request) bool {
		rest, moved := strings.CutPrefix(r.URL.RequestURI(), "/remote.git")
		if moved {
			http.Redirect(w, r, fmt.Sprint(target.Load(), rest), http.StatusMovedPermanently)
		}
		return moved
	})
	l.host("mv ../remote.git ../renamed.git; git config http.extraHeader 'Private-Token: " + password + "'; git config http.followRedirects true")
	target.Store("/renamed.git")
	l.startPushing().unit("git push -q origin HEAD:topic")
	l.start().unit("git fetch -q")

	target.Store(other.URL + "/remote.git")
	l.startPushing().fails("git fetch", "redirects to another host, "+other.URL)
	l.fails("git push origin HEAD:more", "redirects to another host")
	if elsewhere.Load() > 0 {
		t.Error("the other host was reached")
	}
	l.host("git fetch -q 2>/dev/null || true")
	if elsewhere.Load() == 0 {
		t.Error("git by itself does not follow, so this shows nothing")
	}
}

func TestServerOfTheFirstVersion(t *testing.T) {
	l := newLab(t)
	l.serveWeb("", func(_ http.ResponseWriter, r *http.Request) bool {
		r.Header.Del("Git-Protocol")
		return false
	})
	l.startPushing()
	for _, content := range []string{"two", "three"} {
		l.host("theirs 'edit code " + content + "'")
		l.unit(`git pull -q --ff-only; same "$(cat code)" ` + content)
	}
	l.unit("git ls-remote --symref origin | grep -q 'ref: refs/heads/main'; git push -q origin HEAD:topic")
}

func TestRemoteThatHangs(t *testing.T) {
	for name, ssh := range map[string]string{
		"at once":        "exec sleep 600",
		"after its list": `cd $ROOT; for last; do :; done; echo 0000 | tr -d "\n" | sh -c "git ${last#git-}"; exec sleep 600`,
	} {
		t.Run(name, func(t *testing.T) {
			l := newLab(t)
			l.hurry()
			must(t, os.WriteFile(l.root+"/home/ssh", []byte("#!/bin/sh\nROOT=$HOME/..\necho $$ >>$ROOT/pids\n"+ssh), 0o755))
			l.host("git config core.sshCommand '~/ssh'; git remote set-url origin host:remote.git")
			l.startPushing().fails("git fetch", "origin: it gave no answer within 1s")
			l.fails("git push origin HEAD:topic", "it gave no answer within 1s")
			l.host("pids=$(cat ../pids); for pid in $pids; do [ ! -e /proc/$pid/cwd ]; done")
		})
	}
	t.Run("on the web", func(t *testing.T) {
		l := newLab(t)
		l.hurry()
		l.serveWeb("", func(_ http.ResponseWriter, r *http.Request) bool {
			<-r.Context().Done()
			return true
		})
		l.startPushing().fails("git fetch", "it gave no answer within 1s")
		l.fails("git push origin HEAD:topic", "it gave no answer within 1s")
	})
}

func TestConfinedUser(t *testing.T) {
	l := newLab(t)
	var headers atomic.Value
	backend := l.backend()
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		headers.Store(r.Header.Get("Users") + r.Header.Get("Repositorys"))
		backend.ServeHTTP(w, r)
	}))
	defer server.Close()
	l.host(`git config --global http.sslVerify false; git config --global http.extraHeader 'Users: u'; git config http.extraHeader 'Repositorys: r'
		git remote add other $ROOT/remote.git; git remote set-url origin ` + server.URL + "/remote.git")
	l.start().unit("git fetch -q --all")
	if got := headers.Load(); got != "ur" {
		t.Errorf("by default the server gets %q", got)
	}
	l.variables[gitdir.RemotesVariable] = server.URL + "/remote"
	l.startPushing().unit("git push -q origin HEAD:topic")
	if got := headers.Load(); got != "u" {
		t.Errorf("the server got %q", got)
	}
	l.fails("git fetch other", "transport 'file' not allowed")
}

func TestSHA256OnTheWeb(t *testing.T) {
	l := newLab(t, "--object-format=sha256")
	l.serveWeb("", func(http.ResponseWriter, *http.Request) bool { return false })
	l.host("theirs 'edit theirs two'")
	l.startPushing().unit(`edit code two; git push -q --atomic origin HEAD:a HEAD:b; git pull -q --rebase; git push -qf origin HEAD:a
		same "$(there rev-parse a)" "$(git rev-parse HEAD)"; there fsck --no-dangling`)
}

func TestClosingEndsWhatIsUnderWay(t *testing.T) {
	l := newLab(t)
	l.limits.Answer = time.Hour
	arrived, left := make(chan struct{}), make(chan struct{})
	l.serveWeb("", func(_ http.ResponseWriter, r *http.Request) bool {
		close(arrived)
		<-r.Context().Done()
		close(left)
		return true
	})
	l.start()
	go func() {
		<-arrived
		_ = l.Close() // The lab closes it again.
	}()
	l.fails("git fetch", "supervisor:")
	<-left
}

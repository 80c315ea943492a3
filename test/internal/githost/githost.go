// Package githost is a git server for tests, in a rig's web: a real sshd, git http-backend behind TLS and a password, and Git LFS.
package githost

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/rig"
)

// A repository team/app.git is at SSH + "team/app.git", and at HTTPS + "team/app.git".
const (
	Host     = "git.example.com"
	SSH      = "git@" + Host + ":"
	HTTPS    = "https://" + Host + "/"
	User     = "dev"
	Password = "plum-orchard-4417-lantern"
)

// Server serves the bare repositories in Dir.
type Server struct {
	Dir string
	// Logins counts the SSH connections.
	Logins atomic.Int64
	// Old has HTTPS speak only the first version of git's protocol.
	Old atomic.Bool

	rig *rig.Rig
	web *rig.Web
}

// New starts a server, and has the rig's user log in to it: by ~/.ssh/id_ed25519, and by the password in ~/.git-credentials.
// Call it before the rig's files are given to another user.
func New(r *rig.Rig, web *rig.Web) *Server {
	dir, err := os.MkdirTemp("", "server")
	rig.Must(r.T, err)
	r.T.Cleanup(func() { rig.Must(r.T, os.RemoveAll(dir)) })
	s := &Server{Dir: dir, rig: r, web: web}
	r.Trust(web)
	r.Host(fmt.Sprintf(`mkdir -p ~/.ssh %[1]s/bin %[1]s/lfs
		ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id_ed25519; cp ~/.ssh/id_ed25519.pub %[1]s/authorized
		ssh-keygen -qt ed25519 -N '' -f %[1]s/key; echo "%[2]s $(cat %[1]s/key.pub)" >~/.ssh/known_hosts
		echo https://%[3]s:%[4]s@%[2]s >~/.git-credentials; git config --global credential.helper store`, dir, Host, User, Password))
	s.serveSSH()
	web.Mux.Handle(Host+"/", s)
	return s
}

// Do runs a script in Dir as the server's keeper, and returns its output.
func (s *Server) Do(script string) string {
	s.rig.T.Helper()
	keeper := *s.rig
	keeper.User, keeper.Workspace, keeper.Env = nil, s.Dir, rig.Environment(s.Dir, s.Dir)
	return keeper.Host(script)
}

// Create makes an empty repository whose default branch is main. Flags are for git init.
func (s *Server) Create(name string, flags ...string) {
	s.rig.T.Helper()
	s.Do(fmt.Sprintf("git init -q --bare -b main %s %s; git -C %[2]s config uploadpack.allowFilter true", strings.Join(flags, " "), name))
}

func (s *Server) serveSSH() {
	t := s.rig.T
	// Both ssh and sshd want their users in the passwd file, so the web gets one of its own.
	users := fmt.Sprintf("root:x:0:0::%[1]s:/bin/sh\ngit:x:0:0::%[2]s:/bin/sh\nsshd:x:65534:65534::/:/bin/false\nstranger:x:%[3]d:%[3]d::%[1]s:/bin/sh\n",
		s.rig.Home, s.Dir, rig.Stranger)
	rig.Must(t, os.WriteFile(s.Dir+"/passwd", []byte(users), 0o644))
	rig.Must(t, s.web.Do(func() error { return unix.Mount(s.Dir+"/passwd", "/etc/passwd", "", unix.MS_BIND, "") }))
	settings := fmt.Sprintf("HostKey %[1]s/key\nAuthorizedKeysFile %[1]s/authorized\nStrictModes no\nUsePAM no\nAllowUsers git\n"+
		"AcceptEnv GIT_PROTOCOL\nSetEnv PATH=%[1]s/bin:/usr/bin:/bin\nKexAlgorithms curve25519-sha256\n", s.Dir)
	rig.Must(t, os.WriteFile(s.Dir+"/sshd_config", []byte(settings), 0o644))
	login := fmt.Sprintf("#!/bin/sh\nprintf '{\"href\": \"%s%%s/info/lfs\", \"header\": {\"Authorization\": \"Bearer %s\"}}' \"$1\"\n", HTTPS, Password)
	rig.Must(t, os.WriteFile(s.Dir+"/bin/git-lfs-authenticate", []byte(login), 0o755))
	listener := s.web.Listen(rig.WebAddress + ":22")
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			s.Logins.Add(1)
			socket, _ := conn.(*net.TCPConn).File()
			// The directory that sshd needs is made where only it sees it.
			sshd := exec.Command("unshare", "-m", "sh", "-c", "mount -t tmpfs tmpfs /run && mkdir -m 755 /run/sshd && exec /usr/sbin/sshd -ief "+s.Dir+"/sshd_config")
			sshd.Stdin, sshd.Stdout, sshd.Env = socket, socket, []string{"PATH=/usr/bin:/bin"}
			if s.web.Do(sshd.Start) == nil {
				go func() { _ = sshd.Wait() }()
			}
			socket.Close()
			conn.Close()
		}
	}()
}

// ServeHTTP answers those who have the password.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if user, password, _ := r.BasicAuth(); (user != User || password != Password) && r.Header.Get("Authorization") != "Bearer "+Password {
		w.Header().Set("WWW-Authenticate", `Basic realm="server"`)
		http.Error(w, "who are you?", http.StatusUnauthorized)
		return
	}
	// CGI takes no body of unknown length.
	body, _ := io.ReadAll(r.Body)
	r.Body, r.ContentLength, r.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	object := filepath.Join(s.Dir, "lfs", filepath.Base(r.URL.Path))
	switch {
	case strings.HasSuffix(r.URL.Path, "/info/lfs/objects/batch"):
		serveBatch(w, body)
	case strings.HasPrefix(r.URL.Path, "/lfs/") && r.Method == http.MethodPut:
		_ = os.WriteFile(object, body, 0o644) // The test misses it.
	case strings.HasPrefix(r.URL.Path, "/lfs/"):
		http.ServeFile(w, r, object)
	default:
		if s.Old.Load() {
			r.Header.Del("Git-Protocol")
		}
		env := []string{"GIT_PROJECT_ROOT=" + s.Dir, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=" + User}
		(&cgi.Handler{Path: "/usr/bin/git", Args: []string{"http-backend"}, Env: env, Stderr: io.Discard}).ServeHTTP(w, r)
	}
}

func serveBatch(w http.ResponseWriter, request []byte) {
	type action struct {
		Href   string            `json:"href"`
		Header map[string]string `json:"header"`
	}
	var batch struct {
		Operation string `json:"operation"`
		Objects   []struct {
			ID      string            `json:"oid"`
			Size    int64             `json:"size"`
			Actions map[string]action `json:"actions"`
		} `json:"objects"`
	}
	_ = json.Unmarshal(request, &batch) // Then it asks for nothing.
	for i, object := range batch.Objects {
		batch.Objects[i].Actions = map[string]action{batch.Operation: {HTTPS + "lfs/" + object.ID, map[string]string{"Authorization": "Bearer " + Password}}}
	}
	w.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(w).Encode(batch)
}

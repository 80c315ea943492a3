package remote

import (
	"cmp"
	"errors"
	"io"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

const secondVersion = "GIT_PROTOCOL=version=2"

var errOldServer = errors.New("the server speaks only the first version of git's protocol")

// fetch joins the unit's git to the remote's upload-pack, which changes nothing. The pack passes through as it comes.
func (t *trip) fetch() error {
	p, err := t.dialUploadPack()
	if err != nil {
		return err
	}
	if _, err := p.Peek(1); err != nil {
		return p.fail(err)
	}
	p.answered()
	t.fetched.Store(true)
	t.server.Observer.Fetched(t.server.label(t.place), parseAddress(t.url).host())
	if err := send(t.unit, true); err != nil {
		p.stop(0)
		return err
	}
	// It ends with the connection.
	t.server.serving.Go(func() { t.relayRequests(p) })
	answers := newPackets(p)
	for {
		packet, err := answers.next()
		switch {
		case errors.Is(err, io.EOF):
			if err := p.finish(); err != nil {
				return err
			}
			return t.unit.end()
		case err != nil:
			return p.fail(err)
		case string(packet) == responseEnd:
			continue // To the unit's git, HTTP looks like any other connection.
		case string(packet) == flush:
			p.await(false)
		}
		if _, err := t.unit.Write(packet); err != nil {
			p.stop(0)
			return err
		}
	}
}

func (t *trip) relayRequests(p *process) {
	defer p.in.Close()
	defer p.await(true)
	requests := newPackets(t.unit)
	var pending []byte
	for begun := false; ; {
		packet, err := requests.next()
		if err != nil {
			return
		}
		isFlush := string(packet) == flush
		// Git's goodbye would be one more request to a web server.
		if isFlush && !begun && p.stateless {
			return
		}
		begun, pending = !isFlush, append(pending, packet...)
		if isFlush || string(packet) == "0009done\n" || len(pending) > maxPacket {
			p.await(true)
			if _, err := p.Write(pending); err != nil {
				return
			}
			pending = pending[:0]
		}
	}
}

func (t *trip) dialUploadPack() (p *process, err error) {
	a := parseAddress(t.url)
	switch {
	case a.scheme == "ssh" || a.scheme == "file":
		return t.dial(a, cmp.Or(t.setting("uploadpack"), uploadPack), secondVersion)
	case a.isWeb():
		err = t.following(func() (err error) {
			p, err = t.connectWeb()
			return err
		})
		if !errors.Is(err, errOldServer) {
			return p, err
		}
	}
	mirror, err := t.refreshMirror()
	if err != nil {
		return nil, err
	}
	return t.dial(address{scheme: "file", path: mirror}, "git -c uploadpack.allowFilter -c uploadpack.allowAnySHA1InWant upload-pack", secondVersion)
}

// startWeb starts git's own helper for HTTP.
func (t *trip) startWeb(more ...gitdir.Setting) (*process, error) {
	return t.startGit(more, "remote-"+parseAddress(t.url).scheme, defaultName, t.currentURL())
}

func (t *trip) connectWeb() (*process, error) {
	p, err := t.startWeb(gitdir.Setting{Key: "protocol.version", Value: "2"})
	if err != nil {
		return nil, err
	}
	p.stateless = true
	var answer string
	if err = p.say("stateless-connect " + uploadPack + "\n"); err == nil {
		answer, err = p.line()
	}
	switch {
	case err != nil:
		return nil, p.fail(err)
	case answer != "":
		p.stop(0)
		return nil, errOldServer
	}
	return p, nil
}

// refreshMirror copies the branches and tags of a server that git cannot be passed through to. The first time, that is all of its history.
func (t *trip) refreshMirror() (string, error) {
	t.mirroring.Lock()
	defer t.mirroring.Unlock()
	mirror, err := t.server.newTrip(t.ctx, t.place, t.unit)
	if err != nil {
		return "", err
	}
	if t.mirror == "" {
		t.mirror = mirror.dir
	} else {
		mirror.close()
	}
	mirror.dir = t.mirror
	if err := mirror.run("fetch", "--progress", "--prune", defaultName, "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"); err != nil {
		return "", err
	}
	head, err := t.defaultBranch()
	if err == nil && strings.HasPrefix(head, heads) {
		err = mirror.write("HEAD", "ref: "+head+"\n")
	}
	return t.mirror, err
}

// defaultBranch returns its full name, or else its commit, or "" if the remote has none. It asks once in a run.
func (t *trip) defaultBranch() (head string, err error) {
	t.mu.Lock()
	head = t.head
	t.mu.Unlock()
	if head != "" {
		return head, nil
	}
	err = t.lines(func(line string) error {
		if value, ok := strings.CutSuffix(line, "\tHEAD"); ok && head == "" {
			head = strings.TrimPrefix(value, "ref: ")
		}
		return nil
	}, "ls-remote", "--symref", defaultName, "HEAD")
	if err == nil && strings.HasPrefix(head, heads) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.head = head
	}
	return head, err
}

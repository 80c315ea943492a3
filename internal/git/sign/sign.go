// Package sign has the host sign a unit's commits and tags with the user's SSH or GnuPG key.
//
// Git in the unit runs a shim, which sends the object and nothing else. The key, the program and its
// options come from the user's settings, and only a well-formed object in the user's own name is signed.
package sign

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"agent-supervisor/internal/text"
	"agent-supervisor/internal/wire"
)

// Options describe whose objects are signed.
type Options struct {
	Host
	// Repos has the settings of the workspace's repository, and then those of the others that the unit can write.
	Repos []Settings
	// GitDirs are the directories in which git is to sign unasked.
	GitDirs []string
	// Env is the workload's variables, which may name the committer.
	Env map[string]string
	// Signed is told of each object that has been signed, and Failed why one was not.
	Signed func(label string)
	Failed func(error)
}

// Signer signs for one unit, one object at a time.
type Signer struct {
	Options
	identities []*identity
	// files are for the unit, by their names in its directory.
	files map[string][]byte
}

// identity is a person that the user commits as, and their key.
type identity struct {
	person
	settings Settings
	// key is zero until it has been needed.
	key key
}

// Open makes sure that the workspace's key can sign, with a signature that it throws away.
func Open(ctx context.Context, o Options) (*Signer, error) {
	s := &Signer{Options: o}
	for _, settings := range o.Repos {
		who := settings.committer(func(name string) string { return cmp.Or(o.Env[name], o.User.Getenv(name)) })
		s.identities = append(s.identities, &identity{person: who, settings: settings})
	}
	first := s.identities[0]
	if first.email == "" {
		return nil, errors.New(`git does not know whose commits these are; run "git config --global user.email ADDRESS"`)
	}
	trial, err := s.signAs(ctx, first, "A trial of the supervisor's, which is thrown away.\n")
	if err != nil && first.settings.get("user.signingkey", "gpg.format") == "" {
		return nil, fmt.Errorf("%w; if you have no such key, %s", err, setUp)
	} else if err != nil {
		return nil, err
	}
	s.files = s.unitFiles(ctx, first.key, trial)
	return s, nil
}

// String says who signs, for the operator.
func (s *Signer) String() string {
	return text.Line(fmt.Sprintf("commits and tags of %s are signed with %s", s.identities[0].person, s.identities[0].key))
}

// Sign returns an armoured signature of a commit or a tag. Its errors are fit for the unit.
func (s *Signer) Sign(ctx context.Context, payload string) (string, error) {
	o, err := parse(payload)
	if err != nil {
		return "", err
	}
	for _, id := range s.identities {
		if id.email == "" || !id.is(o.maker) {
			continue
		}
		made, err := s.signAs(ctx, id, payload)
		if err == nil {
			s.Signed(o.label)
		}
		return made.text, err
	}
	return "", fmt.Errorf("the host signs only as %s; leave user.name and user.email as they were, and name anybody else with --author, or commit with --no-gpg-sign", s.identities[0].person)
}

func (s *Signer) signAs(ctx context.Context, id *identity, payload string) (signature, error) {
	if id.key == (key{}) {
		k, err := s.findKey(ctx, id.settings)
		if err != nil {
			return signature{}, err
		}
		id.key = k
	}
	return s.sign(ctx, id.key, payload)
}

// request is all that a unit can say.
type request struct{ Payload []byte }

type answer struct{ Signature, Error string }

// requestTimeout bounds the sending of one request, since they are answered in turn.
const requestTimeout = 5 * time.Second

// Serve answers on a socket in dir, which the unit sees as settings.SignDir, and then has git there use it.
func (s *Signer) Serve(ctx context.Context, dir string) (stop func() error, err error) {
	listener, err := wire.Listen(dir + "/" + socketName)
	if err != nil {
		return nil, err
	}
	if err := s.install(dir); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	ctx, cancel := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() {
		defer listener.Close() // So that those who ask are refused, and do not wait.
		for {
			conn, _, err := wire.Accept(listener)
			if err != nil {
				return
			}
			s.serve(ctx, conn)
		}
	})
	return func() error {
		cancel()
		_ = listener.Close() // It may be closed already.
		serving.Wait()
		return nil
	}, nil
}

func (s *Signer) serve(ctx context.Context, conn *os.File) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	var r request
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout)) // A socket has deadlines.
	if json.NewDecoder(io.LimitReader(conn, 2*maxObject)).Decode(&r) != nil {
		return
	}
	var a answer
	var err error
	if a.Signature, err = s.Sign(ctx, string(r.Payload)); err != nil && ctx.Err() == nil {
		s.Failed(err)
		a = answer{Error: text.Line(err.Error())}
	}
	_ = json.NewEncoder(conn).Encode(a) // It fits the socket's buffer, and a unit need not listen.
}

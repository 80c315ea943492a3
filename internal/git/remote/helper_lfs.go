package remote

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/git/gitdir"
)

// lfsEvent is a message to or from a transfer agent of Git LFS.
type lfsEvent struct {
	Event  string    `json:"event,omitempty"`
	Remote string    `json:"remote,omitempty"`
	ID     string    `json:"oid,omitempty"`
	Size   int64     `json:"size,omitempty"`
	Path   string    `json:"path,omitempty"`
	Error  *lfsError `json:"error,omitempty"`
}

type lfsError struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// transfer moves objects between Git LFS in the unit and the host.
func (h *helper) transfer() error {
	events, answers := json.NewDecoder(h.commands), json.NewEncoder(os.Stdout)
	var dir string
	for {
		var e, answer lfsEvent
		if err := events.Decode(&e); err != nil || e.Event == "terminate" {
			return nil //nolint:nilerr // Git LFS has hung up.
		}
		var err error
		if e.Event == "init" {
			h.name = e.Remote
		} else {
			answer = lfsEvent{Event: "complete", ID: e.ID}
			// Git LFS starts many agents, and may have work for few.
			if h.host == nil {
				dir, err = h.beginTransfer(service(e.Event))
			}
			if err == nil && service(e.Event) == uploading {
				err = h.upload(e)
			} else if err == nil {
				answer.Path, err = h.download(e, dir)
			}
		}
		if err != nil {
			answer.Error, h.host = &lfsError{1, "supervisor: " + err.Error()}, nil
		}
		if err := answers.Encode(answer); err != nil {
			return err
		}
	}
}

// beginTransfer returns a directory from which Git LFS can rename a file into its store.
func (h *helper) beginTransfer(s service) (dir string, err error) {
	url, err := output("", "ls-remote", "--get-url", "--", cmp.Or(h.name, defaultName))
	if err != nil {
		return "", err
	}
	common, err := output("", "rev-parse", "--git-common-dir")
	if err != nil {
		return "", err
	}
	store, _ := output("", "config", "lfs.storage") // It is mostly unset.
	dir, err = filepath.Abs(gitdir.From(strings.TrimSpace(common), cmp.Or(strings.TrimSpace(store), "lfs")) + "/tmp")
	if err != nil {
		return "", err
	}
	h.url = strings.TrimSpace(url)
	h.host, err = h.dial(s)
	return dir, errors.Join(err, os.MkdirAll(dir, 0o777))
}

func (h *helper) upload(e lfsEvent) error {
	file, err := os.Open(e.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	// After a write that fails, the host has said why.
	_ = send(h.host, object{e.ID, e.Size})
	if wanted, err := receive[bool](h.host); err != nil || !wanted {
		return err
	}
	if h.host.stream(file) != nil {
		_ = h.host.end()
	}
	_, err = receive[bool](h.host)
	return err
}

func (h *helper) download(e lfsEvent, dir string) (path string, err error) {
	file, err := os.CreateTemp(dir, transport)
	if err != nil {
		return "", err
	}
	_ = send(h.host, object{e.ID, e.Size}) // If this fails, the host has said why.
	_, err = io.Copy(file, h.host)
	if err = errors.Join(err, file.Chmod(0o644), file.Close()); err != nil {
		return "", errors.Join(err, os.Remove(file.Name()))
	}
	return file.Name(), nil
}

package outbox

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/program"
	"agent-supervisor/internal/safefs"
)

// String is the whole address, which may hold a token. It is empty if no target is set.
func (a Address) String() string { return a.File + a.Webhook + strings.Join(a.Command, "\x00") }

func (s *Sender) deliver(ctx context.Context, item *Item, key ed25519.PrivateKey) error {
	body, err := json.Marshal(item.Message)
	switch {
	case err != nil:
		return err
	case item.To.File != "":
		return appendTo(item.To.File, item.Message.ID, body)
	case item.To.Webhook != "":
		return s.post(ctx, item, body, key)
	case len(item.To.Command) > 0:
		return s.host.Run(ctx, program.Call{Argv: item.To.Command, Env: []string{"SUPERVISOR_NOTICE_ID=" + item.Message.ID}, Input: append(body, '\n')})
	}
	return errors.New("the notice has no address")
}

// appendTo adds a line to a file, or a file to a directory. It follows no
// link, since a unit may have been able to plant one.
func appendTo(path, id string, body []byte) error {
	how := unix.OpenHow{
		Flags: unix.O_RDWR | unix.O_APPEND | unix.O_CREAT | unix.O_NONBLOCK | unix.O_NOCTTY,
		Mode:  0o666, Resolve: unix.RESOLVE_NO_SYMLINKS,
	}
	fd, err := safefs.Resolve(unix.AT_FDCWD, path, how)
	if errors.Is(err, unix.EISDIR) {
		path = filepath.Join(path, id+".json")
		fd, err = safefs.Resolve(unix.AT_FDCWD, path, how)
	}
	if errors.Is(err, unix.ELOOP) {
		return fmt.Errorf("%s leads through a link; put the file or directory itself there", path)
	} else if err != nil {
		return err
	}
	file := os.NewFile(uintptr(fd), path)
	defer file.Close()
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	// An attempt that was cut short must not spoil this line too.
	var last [1]byte
	if n, _ := file.ReadAt(last[:], max(0, info.Size()-1)); n == 1 && last[0] != '\n' {
		body = append([]byte{'\n'}, body...)
	}
	if _, err := file.Write(append(body, '\n')); err != nil {
		return err
	}
	return file.Sync()
}

func (s *Sender) post(ctx context.Context, item *Item, body []byte, key ed25519.PrivateKey) error {
	timestamp := strconv.FormatInt(time.Now().Unix(), 10)
	signature, err := s.sign(item.To, []byte(item.Message.ID+"."+timestamp+"."+string(body)), key)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, item.To.Webhook, bytes.NewReader(body))
	if err != nil {
		return errors.New("the webhook is not a URL")
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Webhook-Id", item.Message.ID)
	request.Header.Set("Webhook-Timestamp", timestamp)
	request.Header.Set("Webhook-Signature", signature)
	// A redirect would turn the POST into a GET, and its success into a lost notice.
	client := http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	response, err := client.Do(request)
	if withURL, ok := errors.AsType[*url.Error](err); ok {
		return withURL.Err // the URL may hold a token
	} else if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode/100 != 2 {
		return fmt.Errorf("the webhook answered %d", response.StatusCode)
	}
	return nil
}

// sign follows Standard Webhooks: with the shared secret if there is one, and
// else with the ledger's key.
func (s *Sender) sign(to Address, content []byte, key ed25519.PrivateKey) (string, error) {
	if to.SecretEnv == "" {
		return "v1a," + base64.StdEncoding.EncodeToString(ed25519.Sign(key, content)), nil
	}
	value, _ := s.host.LookupEnv(to.SecretEnv)
	secret, err := base64.StdEncoding.DecodeString(strings.TrimPrefix(strings.TrimSpace(value), "whsec_"))
	if err != nil || len(secret) == 0 {
		return "", fmt.Errorf("set %s to the webhook's secret: whsec_ and then base64", to.SecretEnv)
	}
	mac := hmac.New(sha256.New, secret)
	mac.Write(content)
	return "v1," + base64.StdEncoding.EncodeToString(mac.Sum(nil)), nil
}

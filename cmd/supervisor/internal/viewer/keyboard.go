package viewer

import (
	"bytes"
	"sync"
	"time"

	uv "github.com/charmbracelet/ultraviolet"
)

// DetachKeys names the keys that leave a unit running.
const DetachKeys = "Ctrl-] d"

const (
	escape  = 0x1b
	prefix  = 0x1d // Ctrl-]
	waiting = time.Second

	pasteStart, pasteEnd = "\x1b[200~", "\x1b[201~"
)

// keyboard passes on all that is typed, but for the keys that detach.
type keyboard struct {
	send   func([]byte) error
	detach func()

	mu sync.Mutex
	// held is a Ctrl-] that waits for the next key.
	held    []byte
	timer   *time.Timer
	pasting bool
}

type stroke int

const (
	otherKey stroke = iota
	prefixKey
	detachKey
	noKey // a key's release, a modifier, or a report of the terminal
)

func (k *keyboard) Write(p []byte) (int, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	var out []byte
	for rest := p; len(rest) > 0; {
		key, n := k.decode(rest)
		typed := rest[:n]
		rest = rest[n:]
		switch {
		case k.held == nil && key == prefixKey:
			k.held, k.timer = bytes.Clone(typed), time.AfterFunc(waiting, k.flush)
		case k.held == nil || key == noKey:
			out = append(out, typed...)
		case key == detachKey:
			k.take()
			defer k.detach()
			rest = nil
		case key == prefixKey:
			out = append(out, k.take()...)
		default:
			out = append(append(out, k.take()...), typed...)
		}
	}
	if len(out) > 0 {
		_ = k.send(out) // If the unit has ended, the frames will say so.
	}
	return len(p), nil
}

func (k *keyboard) take() (held []byte) {
	if k.held != nil {
		k.timer.Stop()
	}
	held, k.held = k.held, nil
	return held
}

func (k *keyboard) flush() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if held := k.take(); held != nil {
		_ = k.send(held)
	}
}

// Close comes when the keyboard is no longer read.
func (k *keyboard) Close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.take()
	return nil
}

// decode reads one key, in whichever encoding the unit has asked the terminal for.
func (k *keyboard) decode(p []byte) (stroke, int) {
	switch {
	case bytes.HasPrefix(p, []byte(pasteStart)), bytes.HasPrefix(p, []byte(pasteEnd)):
		k.pasting = bytes.HasPrefix(p, []byte(pasteStart))
		return otherKey, len(pasteStart)
	case k.pasting:
		return otherKey, 1
	case p[0] == prefix:
		return prefixKey, 1
	case p[0] == 'd':
		return detachKey, 1
	case p[0] != escape || len(p) < 2 || p[1] != '[':
		return otherKey, 1
	}
	var decoder uv.EventDecoder
	n, event := decoder.Decode(p)
	key, pressed := event.(uv.KeyPressEvent)
	switch mod := key.Mod &^ (uv.ModCapsLock | uv.ModNumLock); {
	case n == 0:
		return otherKey, 1
	case !pressed || key.Code >= uv.KeyLeftShift && key.Code <= uv.KeyIsoLevel5Shift:
		return noKey, n
	case key.Code == ']' && mod == uv.ModCtrl:
		return prefixKey, n
	case key.Code == 'd' && mod == 0:
		return detachKey, n
	}
	return otherKey, n
}

package keys

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"agent-supervisor/internal/program"
)

// Patience is how long a command may take to print a key.
const Patience = 30 * time.Second

func run(ctx context.Context, h Host, argv []string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, Patience, fmt.Errorf("it gave no answer within %v", Patience))
	defer cancel()
	stdout := head{room: maxValue + 1}
	if err := h.Run(ctx, program.Call{Argv: argv, Stdout: &stdout}); err != nil {
		return "", err
	}
	return clean("the output of its command "+argv[0], string(stdout.kept))
}

// head keeps the start of a stream.
type head struct {
	kept []byte
	room int
}

func (h *head) Write(p []byte) (int, error) {
	h.kept = append(h.kept, p[:min(len(p), h.room-len(h.kept))]...)
	return len(p), nil
}

// defaultLifetime is short of the quarter of an hour that the briefest common tokens last.
const defaultLifetime = 10 * time.Minute

// expiry is the end of the lifetime, or else sooner, if the value is a JSON Web Token that says so.
func expiry(value string, lifetime time.Duration) time.Time {
	now := time.Now()
	end := now.Add(cmp.Or(lifetime, defaultLifetime))
	var claims struct{ Exp float64 }
	if parts := strings.Split(value, "."); len(parts) == 3 {
		payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
		_ = json.Unmarshal(payload, &claims) // Then it is no such token.
	}
	if stated := time.Unix(int64(claims.Exp), 0).Add(-margin); claims.Exp > 0 && stated.Before(end) {
		return stated
	}
	return end
}

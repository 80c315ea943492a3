// Package cli is what the two commands share: how they end, and the flags that both read.
package cli

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"agent-supervisor/internal/text"
)

// Status ends the program with a status, and no further message.
type Status int

func (s Status) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// Refused is the status of every other error.
const Refused = 125

// Exit ends the program if there is an error.
func Exit(err error) {
	status, ok := errors.AsType[Status](err)
	if !ok && err != nil {
		Say(err.Error())
		status = Refused
	}
	if err != nil {
		os.Exit(int(status))
	}
}

// Say prints one of the supervisor's own messages.
func Say(message string) { fmt.Fprintln(os.Stderr, "supervisor:", text.Block(message)) }

// WithStatus returns a status to end with, after printing the error if there is one.
func WithStatus(status int, err error) error {
	if err != nil {
		Say(err.Error())
	}
	return Status(status)
}

// Labels reads the values of --label.
func Labels(flags []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, label := range flags {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" {
			return nil, fmt.Errorf("--label %q: write it as KEY=VALUE", label)
		}
		labels[key] = value
	}
	return labels, nil
}

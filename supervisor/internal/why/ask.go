package why

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"agent-supervisor/internal/wire"
)

// Program is the command that asks, inside a unit.
const Program = dir + "/" + programName

const (
	dir         = "/run/supervisor/bin"
	programName = "supervisor"
	socketName  = ".why"
	// initPath is where a unit has the program that supervises it.
	initPath = "/run/supervisor/init"
)

// The role is taken here, and not in main, because the program in the unit may be any that embeds the supervisor.
func init() {
	if len(os.Args) < 2 || os.Args[1] != "why" || filepath.Base(os.Args[0]) != programName {
		return
	}
	if self, _ := os.Executable(); self != initPath {
		return
	}
	if err := run(filepath.Join(dir, socketName), os.Args[2:], os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "supervisor:", err)
		os.Exit(125)
	}
	os.Exit(0)
}

// question is all that a unit can say to the supervisor here.
type question struct {
	// Rules asks for the rules, and Refusals for what was refused.
	Rules, Refusals bool
	// Listener names the conversation that a hook serves, which hears each refusal once.
	Listener string
	// Edits are the files that an edit tool is about to change or, with Failed, could not.
	Edits  []string
	Failed bool
}

func run(socket string, args []string, stdin io.Reader, stdout io.Writer) error {
	switch {
	case len(args) == 0:
		return ask(socket, question{Rules: true, Refusals: true}, stdout)
	case len(args) == 2 && args[0] == "--hook":
		return hook(socket, args[1], stdin, stdout)
	}
	return errors.New(`usage: "supervisor why", or "supervisor why --hook EVENT" as an agent's hook`)
}

func ask(socket string, q question, answer io.Writer) error {
	conn, err := wire.Dial(socket)
	if err != nil {
		return err
	}
	defer conn.Close()
	// With no line break after it, nothing is left unread to reset the connection.
	message, err := json.Marshal(q)
	if err != nil {
		return err
	}
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err = io.Copy(answer, conn)
	return err
}

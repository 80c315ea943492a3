package why

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/wire"
)

const (
	dir         = agents.WhyDir
	programName = "supervisor"
	socketName  = ".why"
	// initPath is where a unit has the program that supervises it.
	initPath = "/run/supervisor/init"
)

// Wanted says whether this process is "supervisor why" or "supervisor request" in a unit.
// The program there may be any that embeds the supervisor.
func Wanted() bool {
	if len(os.Args) < 2 || os.Args[1] != "why" && os.Args[1] != "request" || filepath.Base(os.Args[0]) != programName {
		return false
	}
	self, _ := os.Executable()
	return self == initPath
}

// Main carries out that command, and returns its exit status.
func Main() int {
	if err := run(filepath.Join(dir, socketName), os.Args[1:], os.Stdin, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "supervisor:", err)
		return 125
	}
	return 0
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
	// Request, if set, is for the operator.
	Request *request
}

type request struct {
	Want   audit.Want
	Reason string
}

// requestUsage is how a unit asks.
const requestUsage = "supervisor request (--host HOST[:PORT] | --path PATH[:rw] | --unprotect PATH | --remote fetch|push | --sign | --credential NAME) --reason TEXT"

func run(socket string, args []string, stdin io.Reader, stdout io.Writer) error {
	switch {
	case args[0] == "request":
		return askOperator(socket, args[1:], stdout)
	case len(args) == 1:
		return ask(socket, question{Rules: true, Refusals: true}, stdout)
	case len(args) == 3 && args[1] == "--hook":
		return hook(socket, args[2], stdin, stdout)
	}
	return errors.New(`usage: "supervisor why", or "supervisor why --hook EVENT" as an agent's hook`)
}

func askOperator(socket string, args []string, stdout io.Writer) error {
	var r request
	flags := flag.NewFlagSet("request", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.StringVar(&r.Want.Host, "host", "", "")
	flags.StringVar(&r.Want.Mount, "path", "", "")
	flags.StringVar(&r.Want.Unprotect, "unprotect", "", "")
	flags.StringVar(&r.Want.Remote, "remote", "", "")
	flags.StringVar(&r.Want.Credential, "credential", "", "")
	flags.BoolVar(&r.Want.Sign, "sign", false, "")
	flags.StringVar(&r.Reason, "reason", "", "")
	if flags.Parse(args) != nil || flags.NArg() > 0 || r.Want == (audit.Want{}) {
		return errors.New("usage: " + requestUsage)
	}
	if r.Want.Unprotect != "" {
		dir, err := os.Getwd()
		if err != nil {
			return err
		}
		// The operator is shown the file that would change, and not a link to it.
		r.Want.Unprotect = safefs.Trace(gitdir.From(dir, r.Want.Unprotect)).Path
	}
	var answer strings.Builder
	if err := ask(socket, question{Request: &r}, &answer); err != nil {
		return err
	}
	if strings.HasPrefix(answer.String(), CannotHave) {
		return errors.New(strings.TrimSpace(answer.String()))
	}
	_, err := io.WriteString(stdout, answer.String())
	return err
}

// CannotHave begins the answer to a request for what no "allow" would give.
const CannotHave = "That cannot be given: "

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
	if len(message) > maxQuestion {
		return fmt.Errorf("the question is past the limit of %d KiB", maxQuestion>>10)
	}
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err = io.Copy(answer, conn)
	return err
}

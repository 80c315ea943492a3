package remote

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/wire"
)

// IsHelper says whether a program was started by one of the names under which a unit's git finds ours.
func IsHelper(argv []string) bool {
	return len(argv) > 0 && (filepath.Base(argv[0]) == helperName || filepath.Base(argv[0]) == transferName)
}

// Helper runs in the unit, as git's remote helper or as the transfer agent of Git LFS, and returns its exit status.
// The host takes nothing that it says on trust.
func Helper(argv []string) int {
	h := &helper{socket: filepath.Join(filepath.Dir(argv[0]), socketName), commands: bufio.NewReader(os.Stdin)}
	var err error
	switch {
	case filepath.Base(argv[0]) == transferName:
		err = h.transfer()
	case len(argv) == 3:
		h.name, h.url = argv[1], argv[2]
		err = h.serveGit()
	default:
		err = errors.New("this program is for git to run")
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "supervisor:", err)
		return 128
	}
	return 0
}

type helper struct {
	socket    string
	name, url string
	commands  *bufio.Reader
	// known says that the host has this remote.
	known bool
	// The rest is for a push. refs are the remote's.
	host        *channel
	refs        map[string]string
	order       order
	tellsFormat bool
}

func (h *helper) dial(s service) (*channel, error) {
	socket, err := wire.Dial(h.socket)
	if err != nil {
		return nil, err
	}
	c := newChannel(socket, os.Stderr)
	return c, send(c, request{s, h.name, h.url})
}

func (h *helper) serveGit() error {
	c, err := h.dial(probing)
	if err == nil {
		h.known, err = receive[bool](c)
	}
	if err != nil {
		return err
	}
	c.socket.Close()
	if a := parseAddress(h.url); !h.known && a.isWeb() {
		return passTo(exec.Command("git", "remote-"+a.scheme, h.name, h.url))
	}
	for err == nil {
		line, _ := h.commands.ReadString('\n') // Git may just hang up.
		word, rest, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		switch {
		case word == "":
			return nil
		case word == "capabilities":
			fmt.Print("connect\npush\noption\nobject-format\n\n")
		case word == "option":
			fmt.Println(h.option(rest))
		case word == "connect" && !h.known:
			return h.connectDirectly(rest)
		case word == "connect" && rest == uploadPack:
			return h.fetch()
		case word == "connect" && rest == receivePack:
			// Git then says what it wants pushed, and whether that is a dry run.
			fmt.Println("fallback")
		case word == "list":
			err = h.list()
		case word == "push":
			err = h.push(rest)
		default:
			err = fmt.Errorf("only fetching and pushing go through the host, and not %q", strings.TrimSpace(line))
		}
	}
	return err
}

func passTo(cmd *exec.Cmd) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("this is none of the remotes that the host had when the unit started, so git tried it from the unit: %w", err)
	}
	return nil
}

// connectDirectly does what git would have, for an address that only seemed to be the host's, such as a new submodule's.
func (h *helper) connectDirectly(program string) error {
	ssh, _ := output("", "config", "core.sshCommand") // It is mostly unset.
	a := parseAddress(h.url)
	allowed, _ := output("", "config", "protocol.file.allow")
	if a.scheme == "file" && os.Getenv("GIT_PROTOCOL_FROM_USER") == "0" && strings.TrimSpace(allowed) != "always" {
		return errors.New("transport 'file' not allowed")
	}
	argv, err := a.dial(program, os.Getenv, gitdir.Settings{{Key: "core.sshcommand", Value: strings.TrimSpace(ssh)}})
	if err != nil {
		return err
	}
	own, _ := output("", "rev-parse", "--local-env-vars") // These would lead a serving program to the wrong repository.
	for name := range strings.FieldsSeq(own) {
		os.Unsetenv(name)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	if program == uploadPack {
		cmd.Env = append(os.Environ(), secondVersion)
	}
	fmt.Println()
	return passTo(cmd)
}

func (h *helper) option(words string) string {
	name, value, _ := strings.Cut(words, " ")
	switch name {
	case "dry-run":
		h.order.DryRun = value == "true"
	case "atomic":
		h.order.Atomic = value == "true"
	case "push-option":
		unquoted, _ := strconv.Unquote(value) // Git quotes only what needs it.
		h.order.Options = append(h.order.Options, cmp.Or(unquoted, value))
	case "object-format":
		h.tellsFormat = true
	case "cas", "force-if-includes", "servpath", "progress", "verbosity":
		// Git has held the lease against the list, and the remote is held to that list.
	case "pushcert":
		if value != "if-asked" {
			return "unsupported"
		}
	default:
		return "unsupported"
	}
	return "ok"
}

func (h *helper) fetch() error {
	c, err := h.dial(fetching)
	if err == nil {
		_, err = receive[bool](c)
	}
	if err != nil {
		return err
	}
	fmt.Println()
	go func() { _ = c.stream(readerFunc(h.commands.Read)) }() // The host says what went wrong.
	_, err = io.CopyBuffer(writerFunc(os.Stdout.Write), c, make([]byte, maxPacket))
	return err
}

func (h *helper) list() (err error) {
	if h.host, err = h.dial(pushing); err != nil {
		return err
	}
	format, err := receive[string](h.host)
	if err != nil {
		return err
	}
	listing, err := io.ReadAll(h.host)
	if err != nil {
		return err
	}
	h.refs = map[string]string{}
	for line := range strings.Lines(string(listing)) {
		id, ref, _ := strings.Cut(strings.TrimSpace(line), " ")
		h.refs[ref] = id
	}
	if h.tellsFormat {
		fmt.Println(":object-format", format)
	}
	fmt.Printf("%s\n", listing)
	return nil
}

// push carries out a batch, given its first line.
func (h *helper) push(first string) (err error) {
	if h.order.Updates, err = h.readBatch(first); err != nil {
		return err
	}
	if err := send(h.host, h.order); err != nil {
		return err
	}
	needs, err := receive[[]need](h.host)
	if err != nil {
		return err
	}
	if len(needs) > 0 {
		// A host that refuses a pack stops reading it.
		if err := h.sendPack(needs); err != nil && !errors.Is(err, errHungUp) {
			return err
		}
	}
	failures, err := receive[[]string](h.host)
	if err != nil {
		return err
	}
	for i, u := range h.order.Updates {
		if failures[i] == "" {
			fmt.Println("ok", u.Ref)
		} else {
			fmt.Println("error", u.Ref, failures[i])
		}
	}
	fmt.Println()
	return nil
}

func (h *helper) readBatch(first string) (updates []update, err error) {
	var sources []string
	for line := "push " + first; line != ""; {
		if spec, ok := strings.CutPrefix(line, "push "); ok {
			colon := strings.LastIndexByte(spec, ':')
			sources, updates = append(sources, strings.TrimPrefix(spec[:max(colon, 0)], "+")), append(updates, update{Ref: spec[colon+1:]})
		}
		if line, err = h.commands.ReadString('\n'); err != nil {
			return nil, err
		}
		line = strings.TrimSuffix(line, "\n")
	}
	ids, err := output(lines(sources), "cat-file", "--batch-check=%(objectname)")
	for i, id := range strings.Split(ids, "\n") {
		if i < len(updates) && sources[i] != "" {
			updates[i].ID = id
		}
	}
	return updates, err
}

func lines(items []string) string {
	return strings.Join(append(items[:len(items):len(items)], ""), "\n")
}

// unitGit prepares the unit's own git, which is to see the objects as they are.
func unitGit(stdin string, args ...string) *exec.Cmd {
	cmd := exec.Command("git", args...)
	cmd.Stdin, cmd.Env = strings.NewReader(stdin), append(os.Environ(), "GIT_NO_REPLACE_OBJECTS=1")
	return cmd
}

func output(stdin string, args ...string) (string, error) {
	var stdout strings.Builder
	cmd := unitGit(stdin, args...)
	cmd.Stdout = &stdout
	err := command.Run(cmd)
	return stdout.String(), err
}

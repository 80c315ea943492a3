package sign

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/wire"
)

const (
	// initPath is where a unit has the program that supervises it.
	initPath = "/run/supervisor/init"
	// Git looks for these in what GnuPG says.
	gpgStatus  = "[GNUPG:] "
	gpgCreated = gpgStatus + "SIG_CREATED "
)

// IsShim says whether this process is git's signing program in a unit.
func IsShim() bool { return len(os.Args) > 0 && os.Args[0] == inUnit(shimName) }

// Shim answers as gpg or ssh-keygen would, whichever git takes it for, and returns its exit status.
func Shim() int {
	args, stderr := os.Args[1:], os.Stderr
	var err error
	switch {
	case len(args) > 2 && args[0] == "-Y" && args[1] == "sign":
		err = signFile(args[2:])
	case slices.Contains(args, "-bsau"):
		if err = signInput(); err != nil {
			stderr = gitsStderr()
		}
	case len(args) > 0 && args[0] == "-Y":
		err = verify("ssh-keygen", args)
	case slices.Contains(args, "--verify"):
		err = verifyWithGPG(args)
	default:
		err = errors.New("this program signs commits and tags for git, and does nothing else")
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	} else if err != nil {
		fmt.Fprintln(stderr, "supervisor:", err)
		return 1
	}
	return 0
}

// gitsStderr is where a person will see why there is no signature. Before 2.40, git drops what gpg says.
func gitsStderr() *os.File {
	parent := "/proc/" + strconv.Itoa(os.Getppid())
	if name, _ := os.ReadFile(parent + "/comm"); string(name) == "git\n" {
		if file, err := os.OpenFile(parent+"/fd/2", os.O_WRONLY|os.O_APPEND, 0); err == nil {
			return file
		}
	}
	return os.Stderr
}

func signFile(args []string) error {
	if i := slices.Index(args, "-n"); i < 0 || i+2 >= len(args) || args[i+1] != "git" {
		return errNoObject
	}
	name := args[len(args)-1]
	file, err := os.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	armoured, err := ask(inUnit(socketName), file)
	if err != nil {
		return err
	}
	return os.WriteFile(name+".sig", []byte(armoured), 0o600)
}

func signInput() error {
	armoured, err := ask(inUnit(socketName), os.Stdin)
	if err != nil {
		return err
	}
	fmt.Fprintf(os.Stderr, "\n%s\n", gpgCreated)
	_, err = io.WriteString(os.Stdout, armoured)
	return err
}

func ask(socket string, object io.Reader) (signature string, err error) {
	payload, err := safefs.ReadAll(object, maxObject)
	if errors.Is(err, safefs.TooLarge(maxObject)) {
		return "", errTooLarge
	} else if err != nil {
		return "", err
	}
	conn, err := wire.Dial(socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	// With no line break after it, nothing is left unread to reset the connection.
	message, err := json.Marshal(request{payload})
	if err != nil {
		return "", err
	}
	if _, err := conn.Write(message); err != nil {
		return "", err
	}
	var a answer
	if err := json.NewDecoder(conn).Decode(&a); err != nil {
		return "", fmt.Errorf("the host gave no answer: %w", err)
	}
	if a.Error != "" {
		return "", errors.New(a.Error)
	}
	return a.Signature, nil
}

// verify leaves a signature to the unit's own program. The host's is not given what a unit has made up.
func verify(program string, args []string) error {
	path, err := exec.LookPath(program)
	if err != nil {
		return fmt.Errorf("there is a signature, but the unit has no %s to verify it; verify it on the host", program)
	}
	cmd := exec.Command(path, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}

// verifyWithGPG trusts the user's key, and knows no other.
func verifyWithGPG(args []string) error {
	fingerprint, _ := os.ReadFile(inUnit(trustedName)) // There is none for an SSH key.
	const longID = 16
	if len(fingerprint) < longID {
		return verify("gpg", args)
	}
	home, err := os.MkdirTemp("", "gnupg")
	if err != nil {
		return err
	}
	defer os.RemoveAll(home)
	return verify("gpg", append([]string{
		"--homedir", home, "--quiet", "--no-autostart", "--lock-never", "--no-default-keyring", "--keyring", inUnit(keyringName),
		"--trusted-key", string(fingerprint[len(fingerprint)-longID:]),
	}, args...))
}

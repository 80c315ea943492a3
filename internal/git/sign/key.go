package sign

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/program"
	"agent-supervisor/internal/shell"
)

// Settings are git's for one repository, as they stood at the unit's start.
type Settings struct {
	Users, Local gitdir.Settings
	// WorkTree is where a relative path starts.
	WorkTree string
}

// get returns the last value of any of some keys, which are names for one setting.
func (s Settings) get(keys ...string) (value string) {
	for _, setting := range slices.Concat(s.Users, s.Local) {
		if slices.Contains(keys, setting.Key) {
			value = setting.Value
		}
	}
	return value
}

// WithoutLocalKey is for a repository that a unit made, and in which it could choose the key.
func (s Settings) WithoutLocalKey() Settings {
	s.Local = slices.DeleteFunc(slices.Clone(s.Local), func(setting gitdir.Setting) bool {
		return setting.Key == "user.signingkey" || strings.HasPrefix(setting.Key, "gpg.")
	})
	return s
}

// committer is who git takes the user for, given some variables.
func (s Settings) committer(getenv func(string) string) person {
	return person{
		cmp.Or(getenv("GIT_COMMITTER_NAME"), s.get("committer.name"), s.get("user.name")),
		cmp.Or(getenv("GIT_COMMITTER_EMAIL"), s.get("committer.email"), s.get("user.email"), getenv("EMAIL")),
	}
}

// key is a way to sign.
type key struct {
	ssh     bool
	program string
	// name is what GnuPG knows the key by, or the path of an SSH key. public is set instead for one that only an agent has.
	name, public string
}

func (k key) String() string {
	switch {
	case !k.ssh:
		return "the GnuPG key " + k.name
	case k.public != "":
		return "a key of your SSH agent"
	}
	return "the SSH key " + k.name
}

const setUp = `set one up with "git config --global user.signingKey KEY", and for an SSH key also "git config --global gpg.format ssh"`

// findKey chooses as git would on the host.
func (h Host) findKey(ctx context.Context, s Settings) (key, error) {
	name := s.get("user.signingkey")
	switch format := cmp.Or(s.get("gpg.format"), "openpgp"); format {
	case "openpgp":
		program := cmp.Or(s.get("gpg.program", "gpg.openpgp.program"), "gpg")
		return key{program: h.User.Expand(program), name: cmp.Or(name, s.committer(h.User.Getenv).String())}, nil
	case "ssh":
	default:
		return key{}, fmt.Errorf("gpg.format is %.20q, and only SSH and GnuPG keys can be used; %s", format, setUp)
	}
	k := key{ssh: true, program: h.User.Expand(cmp.Or(s.get("gpg.ssh.program"), "ssh-keygen"))}
	if name == "" {
		// A repository has no say in this command, since it may have come in an archive.
		var err error
		k.public, err = h.defaultKey(ctx, s.Users.Get("gpg.ssh.defaultkeycommand"))
		return k, err
	}
	if k.public = literalKey(name); k.public == "" {
		k.name = gitdir.From(s.WorkTree, h.User.Expand(name))
	}
	return k, nil
}

// literalKey returns the public key that a value spells out, if it does.
func literalKey(value string) string {
	if public, ok := strings.CutPrefix(value, "key::"); ok || strings.HasPrefix(value, "ssh-") {
		return public
	}
	return ""
}

func (h Host) defaultKey(ctx context.Context, line string) (string, error) {
	if strings.TrimSpace(line) == "" {
		return "", errors.New("git has no SSH key to sign with; " + setUp)
	}
	if program.LeadsInto(line, h.User.Home, h.Writable()) {
		return "", errors.New("gpg.ssh.defaultKeyCommand names a place that the unit can write; set user.signingKey instead")
	}
	argv := shell.Words(line)
	output, _, err := h.run(ctx, "", h.User.Expand(argv[0]), argv[1:]...)
	if err != nil {
		return "", fmt.Errorf("gpg.ssh.defaultKeyCommand failed: %w; add a key to your agent with ssh-add, or set user.signingKey", err)
	}
	first, _, _ := strings.Cut(output, "\n")
	if literalKey(first) == "" {
		return "", errors.New("gpg.ssh.defaultKeyCommand printed no key; add one to your agent with ssh-add, or set user.signingKey")
	}
	return literalKey(first), nil
}

// places lists the paths whose content decides what signs, and how.
func (h Host) places(k key) []string {
	if k.ssh {
		return []string{k.name, strings.TrimSuffix(k.name, ".pub")}
	}
	// GnuPG's settings name programs.
	home := cmp.Or(h.User.Getenv("GNUPGHOME"), h.User.Home+"/.gnupg")
	return []string{home, home + "/gpg.conf", home + "/gpg-agent.conf", home + "/common.conf"}
}

// signature is an armoured one, and status is what GnuPG said of it.
type signature struct{ text, status string }

func (h Host) sign(ctx context.Context, k key, payload string) (s signature, err error) {
	for _, path := range h.places(k) {
		if path != "" && h.exposed(path) {
			return s, fmt.Errorf("the unit can write %s, and so could choose the key or a program; keep that out of the workspace and the writable mounts", path)
		}
	}
	remedy := "if it is locked, unlock it on the host with ssh-add"
	if k.ssh {
		s.text, err = h.signSSH(ctx, k, payload)
	} else {
		remedy = `if it is locked, unlock it on the host with "echo | gpg --clearsign"`
		// In this mode the agent asks gpg for a passphrase that it lacks, and not a person.
		s.text, s.status, err = h.run(ctx, payload, k.program, "--batch", "--no-tty", "--pinentry-mode", "loopback", "--status-fd=2", "-bsau", k.name)
	}
	if err == nil && !strings.HasPrefix(s.text, "-----BEGIN ") {
		err = fmt.Errorf("%s gave no signature", filepath.Base(k.program))
	}
	if err != nil {
		return s, fmt.Errorf("cannot sign with %s: %w; %s", k, err, remedy)
	}
	return s, nil
}

// signSSH uses files, as git does, since that is all that other makers' programs know.
func (h Host) signSSH(ctx context.Context, k key, payload string) (string, error) {
	dir, err := os.MkdirTemp(h.Scratch, "sign")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(dir)
	args := []string{"-Y", "sign", "-n", "git", "-f", k.name}
	if k.public != "" {
		args = []string{"-Y", "sign", "-n", "git", "-f", dir + "/key", "-U"}
	}
	if err := errors.Join(os.WriteFile(dir+"/key", []byte(k.public), 0o600), os.WriteFile(dir+"/object", []byte(payload), 0o600)); err != nil {
		return "", err
	}
	if _, _, err := h.run(ctx, "", k.program, append(args, dir+"/object")...); err != nil {
		return "", err
	}
	armoured, _ := os.ReadFile(dir + "/object.sig") // Then it gave none.
	return string(armoured), nil
}

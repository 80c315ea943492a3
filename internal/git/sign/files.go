package sign

import (
	"context"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/settings"
	"agent-supervisor/internal/pattern/glob"
	"agent-supervisor/internal/safefs"
)

// The names in settings.SignDir.
const (
	socketName, shimName = ".socket", "sign"
	// Git reads configName with the user's settings, and lastName after the repository's. Both lead to alwaysName in the workspace.
	configName, lastName, alwaysName = "config", settings.SignLast, "always"
	// These hold the key's public half, and for GnuPG its fingerprint.
	signersName, keyringName, trustedName = "allowed_signers", "keyring.gpg", "trusted"
)

func inUnit(name string) string { return settings.SignDir + "/" + name }

// unitFiles are what git in the unit needs to sign with a key, and to verify what it has signed.
func (s *Signer) unitFiles(ctx context.Context, k key, trial signature) map[string][]byte {
	files, users := map[string][]byte{}, s.Repos[0].Users
	shim := []gitdir.Setting{{Key: "gpg.program", Value: inUnit(shimName)}, {Key: "gpg.ssh.program", Value: inUnit(shimName)}}
	if k.ssh {
		// Git wants a key's name, and the shim ignores it.
		shim = append(shim, gitdir.Setting{Key: "gpg.format", Value: "ssh"}, gitdir.Setting{Key: "user.signingkey", Value: inUnit(signersName)})
		files[signersName] = fmt.Appendf(nil, "%s %s\n", s.identities[0].email, sshPublicKey(trial.text))
	} else {
		files[trustedName], files[keyringName] = s.gpgPublicKey(ctx, k, trial.status)
	}
	var last []gitdir.Setting
	for _, dir := range s.GitDirs {
		for _, end := range []string{"", "/"} {
			last = append(last, gitdir.Setting{Key: "includeif.gitdir:" + glob.Literal(dir) + end + ".path", Value: inUnit(alwaysName)})
		}
	}
	// Elsewhere, as in the repositories that a project's tests make, git signs if it would on the host.
	config := slices.Clone(shim)
	for _, name := range []string{"commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated"} {
		if gitdir.IsTrue(users.Get(name)) {
			config = append(config, gitdir.Setting{Key: name, Value: "true"})
		}
	}
	if k.ssh && users.Get("gpg.ssh.allowedsignersfile") == "" {
		config = append(config, gitdir.Setting{Key: "gpg.ssh.allowedsignersfile", Value: inUnit(signersName)})
	}
	files[alwaysName] = gitdir.FormatConfig(append(shim, gitdir.Setting{Key: "commit.gpgsign", Value: "true"}, gitdir.Setting{Key: "tag.gpgsign", Value: "true"}))
	files[lastName], files[configName] = gitdir.FormatConfig(last), gitdir.FormatConfig(append(config, last...))
	return files
}

// install writes last what a running git reads.
func (s *Signer) install(dir string) error {
	err := os.Symlink(initPath, dir+"/"+shimName)
	for _, name := range []string{signersName, keyringName, trustedName, alwaysName, lastName, configName} {
		if content := s.files[name]; len(content) > 0 {
			err = errors.Join(err, safefs.WriteCache(dir+"/"+name, content, 0o644))
		}
	}
	return err
}

// sshPublicKey returns the key that an SSH signature carries after its magic word and version, as a line of a .pub file.
func sshPublicKey(armoured string) string {
	lines := slices.DeleteFunc(strings.Split(armoured, "\n"), func(line string) bool { return strings.HasPrefix(line, "-----") })
	raw, _ := base64.StdEncoding.DecodeString(strings.Join(lines, "")) // Without a key, the unit only cannot verify.
	field := func(data []byte) []byte {
		if len(data) < 4 || uint64(binary.BigEndian.Uint32(data)) > uint64(len(data)-4) {
			return nil
		}
		return data[4:][:binary.BigEndian.Uint32(data)]
	}
	public := field(raw[min(len(raw), len("SSHSIG")+4):])
	return string(field(public)) + " " + base64.StdEncoding.EncodeToString(public)
}

// gpgPublicKey returns the fingerprint and the public half of the key with which GnuPG says that it has signed.
// Another maker's program may not give them. Then the unit only cannot verify.
func (h Host) gpgPublicKey(ctx context.Context, k key, status string) (fingerprint, keyring []byte) {
	_, created, _ := strings.Cut(status, gpgCreated)
	created, _, _ = strings.Cut(created, "\n")
	words := strings.Fields(created)
	if len(words) == 0 {
		return nil, nil
	}
	// That may be a subkey, and trust is in the first of the list.
	signing := words[len(words)-1]
	listing, _, _ := h.run(ctx, "", k.program, "--batch", "--no-tty", "--with-colons", "--list-keys", signing)
	_, primary, _ := strings.Cut(listing, "\nfpr:")
	primary, _, _ = strings.Cut(strings.TrimLeft(primary, ":"), ":")
	exported, _, _ := h.run(ctx, "", k.program, "--batch", "--no-tty", "--no-armor", "--export-options", "export-minimal", "--export", signing)
	return []byte(primary), []byte(exported)
}

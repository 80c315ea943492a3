package hostimage

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/md5" //nolint:gosec // dpkg records no other sum
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// shipped maps a name below /etc to the sum that its package gives for it.
type shipped map[string]string

func (s shipped) add(path, sum string) {
	if name, ok := strings.CutPrefix(path, "/etc/"); ok && sum != "" {
		s[name] = sum
	}
}

func (s shipped) matches(name string, content []byte) bool {
	if len(s[name]) == hex.EncodedLen(md5.Size) {
		return s[name] == fmt.Sprintf("%x", md5.Sum(content)) //nolint:gosec // see the import
	}
	return s[name] == fmt.Sprintf("%x", sha256.Sum256(content))
}

// databases are where package managers keep their records. Each path changes when a package does.
var databases = []struct {
	path string
	read func(ctx context.Context, path string, into shipped) error
}{
	{"/var/lib/dpkg/status", readDpkg},
	{"/var/lib/ucf/hashfile", readUcf},
	{"/var/lib/pacman/local", readPacman},
	{"/var/lib/rpm/rpmdb.sqlite", readRpm},
	{"/var/lib/rpm/Packages", readRpm},
	{"/var/lib/rpm/Packages.db", readRpm},
}

// readPackages passes over a database that the caller may not read: less is then shown.
func readPackages(ctx context.Context, root string) (shipped, error) {
	sums := shipped{}
	for _, database := range databases {
		_, err := os.Stat(root + database.path)
		if err == nil {
			err = database.read(ctx, root+database.path, sums)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
			return nil, fmt.Errorf("read the installed packages from %s: %w", database.path, err)
		}
	}
	return sums, nil
}

// readDpkg takes the lines " PATH SUM [obsolete]" that follow each "Conffiles:".
func readDpkg(_ context.Context, path string, into shipped) error {
	status, err := os.ReadFile(path)
	for line := range bytes.Lines(status) {
		if bytes.HasPrefix(line, []byte(" /etc/")) {
			entry := strings.TrimSuffix(strings.TrimSpace(string(line)), " obsolete")
			if space := strings.LastIndexByte(entry, ' '); space > 0 {
				into.add(entry[:space], entry[space+1:])
			}
		}
	}
	return err
}

// readUcf covers the settings that Debian's packages install from a script.
func readUcf(_ context.Context, path string, into shipped) error {
	list, err := os.ReadFile(path)
	into.addSums(list)
	return err
}

// addSums takes lines of "SUM PATH".
func (s shipped) addSums(list []byte) {
	for line := range bytes.Lines(list) {
		sum, path, _ := strings.Cut(string(line), " ")
		s.add(strings.TrimSpace(path), sum)
	}
}

func readRpm(ctx context.Context, path string, into shipped) error {
	query := exec.CommandContext(ctx, "/usr/bin/rpm", "--dbpath", filepath.Dir(path), "--query", "--all",
		"--nodigest", "--nosignature", "--queryformat", `[%{FILEDIGESTS} %{FILENAMES}\n]`)
	query.Env = []string{}
	list, err := query.Output()
	if _, refused := errors.AsType[*exec.ExitError](err); refused && ctx.Err() == nil {
		return fs.ErrPermission
	}
	into.addSums(list)
	return err
}

func readPacman(_ context.Context, dir string, into shipped) error {
	packages, err := os.ReadDir(dir)
	for _, p := range packages {
		// The list of names is plain text, so most packages need no unpacking.
		if names, _ := os.ReadFile(filepath.Join(dir, p.Name(), "files")); bytes.Contains(names, []byte("\netc/")) {
			readMtree(filepath.Join(dir, p.Name(), "mtree"), into)
		}
	}
	return err
}

// readMtree takes lines of "./PATH KEY=VALUE...", as far as the file is whole.
func readMtree(path string, into shipped) {
	packed, _ := os.ReadFile(path)
	plain, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return
	}
	for lines := bufio.NewScanner(plain); lines.Scan(); {
		escaped, keys, _ := strings.Cut(lines.Text(), " ")
		if name, err := strconv.Unquote(`"` + escaped + `"`); err == nil {
			_, sum, _ := strings.Cut(keys, "sha256digest=")
			sum, _, _ = strings.Cut(sum, " ")
			into.add(strings.TrimPrefix(name, "."), sum)
		}
	}
}

// Package transcript brings an agent's conversations home from a pod.
package transcript

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/cmd/supervisor-kube/internal/pod"
	"agent-supervisor/internal/agents"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
)

// Dir is the name in a fetched unit's directory. It has one directory, named for the agent.
const Dir = "transcripts"

// maxFile bounds a file, which is redacted in memory.
const maxFile = 64 << 20

// What stands for a file that does not go home.
const (
	tooLarge   = "This file was too large to redact, so it was not kept.\n"
	holdSecret = "This file held a secret and was no text, so it was not kept.\n"
)

// Pack writes a parcel of the redacted transcripts that a dead unit left in the warden's state.
func Pack(to io.Writer, dir state.Dir, preset string, redact func(string) string) error {
	// In the parcel they lie below the agent's name.
	kept := dir.Agent(preset).For(pod.Workspace)
	if err := os.Rename(filepath.Join(kept, state.HistoryDir), filepath.Join(kept, preset)); err != nil {
		return err
	}
	root, err := os.OpenRoot(kept)
	if err != nil {
		return err
	}
	defer root.Close()
	out, agent := parcel.NewWriter(to, root), agents.Named(preset)
	add := func(name string, info fs.FileInfo) error {
		isFresh := slices.Contains(agent.Fresh, strings.TrimPrefix(name, preset+"/")+"/")
		switch {
		case isFresh || redact(name) != name:
			return fs.SkipDir
		case info.IsDir():
			return root.Chmod(name, 0o700) // The unit may have closed it.
		case !info.Mode().IsRegular() || info.Size() == 0:
			return nil
		}
		if err := root.Chmod(name, 0o600); err != nil {
			return err
		}
		content, err := redacted(root, name, info.Size(), redact)
		if err != nil {
			return err
		}
		return out.AddAs(name, []byte(content))
	}
	for _, name := range agent.Transcripts {
		if err := parcel.Visit(root, path.Join(preset, path.Base(name)), add); err != nil {
			return err
		}
	}
	return out.Close()
}

func redacted(root *os.Root, name string, size int64, redact func(string) string) (string, error) {
	if size > maxFile {
		return tooLarge, nil
	}
	content, err := root.ReadFile(name)
	shown := redact(string(content))
	// A marker would break a database, and might leave the rest of the value on another page of it.
	if bytes.IndexByte(content, 0) >= 0 && shown != string(content) {
		return holdSecret, err
	}
	return shown, err
}

// Unpack puts them in a unit's directory, if there are any.
func Unpack(from io.Reader, unit state.Unit) error {
	if err := os.Mkdir(unit.Path(Dir), 0o700); err != nil {
		return err
	}
	if _, err := parcel.Unpack(from, unit.Path(Dir)); err != nil {
		return err
	}
	if entries, err := os.ReadDir(unit.Path(Dir)); err != nil || len(entries) > 0 {
		return err
	}
	return os.Remove(unit.Path(Dir))
}

// Share lets the later units of a fetched unit's workspace resume its sessions. It replaces no file.
func Share(dir state.Dir, unit state.Unit) error {
	for _, agent := range agents.All() {
		source := unit.Path(Dir, agent.Name)
		if info, err := os.Lstat(source); err != nil || !info.IsDir() || agent.Resumed == nil {
			continue
		}
		kept := dir.Agent(agent.Name)
		history := filepath.Join(kept.For(unit.Workspace), state.HistoryDir)
		// A local unit takes over the old history only where there is no other.
		if _, err := os.Lstat(history); err != nil && exists(kept.Old) {
			continue
		}
		if err := share(source, history, func(name string) string { return agent.Resumed(name, pod.Workspace, unit.Workspace) }); err != nil {
			return err
		}
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func share(source, history string, rename func(string) string) error {
	if err := os.MkdirAll(history, 0o700); err != nil {
		return err
	}
	from, err := os.OpenRoot(source)
	if err != nil {
		return err
	}
	defer from.Close()
	// Local units write there, and may have left links.
	to, err := os.OpenRoot(history)
	if err != nil {
		return err
	}
	defer to.Close()
	return parcel.Walk(from, ".", func(name string, info fs.FileInfo) error {
		target := rename(name)
		if _, err := to.Lstat(target); target == "" || !info.Mode().IsRegular() || err == nil {
			return nil
		}
		content, err := safefs.ReadFile(filepath.Join(source, name), 2*maxFile)
		if err := errors.Join(err, to.MkdirAll(path.Dir(target), 0o700)); err != nil {
			return err
		}
		if err := to.WriteFile(target, content, 0o600); err != nil {
			return err
		}
		// Agents sort their sessions by this.
		return to.Chtimes(target, time.Time{}, info.ModTime())
	})
}

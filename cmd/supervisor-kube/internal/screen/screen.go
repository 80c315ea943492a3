// Package screen finds a run's secrets in its changes while the warden still knows
// them, so that whoever fetches the changes can be shown them redacted.
package screen

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/internal/changes"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/secrets"
	"agent-supervisor/internal/state"
	"agent-supervisor/supervisor/redact"
)

const version = 1

// line is one of a screening. The first has only the version, and each later one a name or a content with a secret.
type line struct {
	V    int                   `json:"v,omitempty"`
	Name *changes.ScreenedName `json:"name,omitempty"`
	// Path is a file that had the content with this Digest.
	Path   safefs.Name `json:"path,omitempty"`
	Digest string      `json:"digest,omitempty"`
	Shown  []byte      `json:"shown,omitempty"`
}

// Search is that of one run. The zero value finds nothing.
type Search struct {
	redact func(string) string
	// before has a line for each file that held a secret at the start.
	before *os.File
}

// Begin searches the workspace before the unit changes it, since a diff also shows what was removed.
func (s *Search) Begin(workspace *os.Root, scratch string, redact func(string) string) (err error) {
	if s.before, err = os.CreateTemp(scratch, "screening"); err != nil {
		return err
	}
	s.redact = redact
	if err := os.Remove(s.before.Name()); err != nil {
		return err
	}
	out := json.NewEncoder(s.before)
	return parcel.Walk(workspace, ".", func(name string, info fs.FileInfo) error {
		if info.Name() == ".git" {
			return fs.SkipDir
		}
		return s.addContent(out, name, shownOf(workspace, name))
	})
}

// Write searches a parcel of changes, and writes all that was found about its paths.
func (s *Search) Write(to io.Writer, changed io.Reader) error {
	out := json.NewEncoder(to)
	if err := out.Encode(line{V: version}); err != nil || s.redact == nil {
		return err
	}
	defer s.before.Close()
	touched := map[safefs.Name]bool{}
	err := eachChange(changed, func(header *tar.Header, content io.Reader) error {
		touched[safefs.Name(header.Name)] = true
		return s.addChange(out, header, content)
	})
	if err != nil {
		return err
	}
	if _, err := s.before.Seek(0, io.SeekStart); err != nil {
		return err
	}
	return eachLine(json.NewDecoder(s.before), func(l line) error {
		if !touched[l.Path] {
			return nil
		}
		return out.Encode(l)
	})
}

func (s *Search) addChange(out *json.Encoder, header *tar.Header, file io.Reader) (err error) {
	var content []byte
	if header.Size <= changes.MaxShown {
		if content, err = io.ReadAll(file); err != nil {
			return err
		}
	}
	names := []string{header.Name, header.Linkname}
	_, inGit, isGits := strings.Cut("/"+header.Name, "/.git/")
	if isGits {
		// Of git's own files only the names of refs are shown, and those arrive under another prefix.
		names = []string{inGit}
		if path.Base(inGit) == "packed-refs" {
			names = strings.Fields(string(content))
		}
		for i, name := range names {
			_, names[i], _ = strings.Cut(name, "refs/")
		}
	}
	for _, name := range names {
		if shown := s.redact(name); shown != name {
			err = errors.Join(err, out.Encode(line{Name: &changes.ScreenedName{Raw: safefs.Name(name), Shown: safefs.Name(shown)}}))
		}
	}
	if err != nil || isGits {
		return err
	}
	return s.addContent(out, header.Name, header.Linkname+string(content))
}

func (s *Search) addContent(out *json.Encoder, name, content string) error {
	shown := s.redact(content)
	if shown == content {
		return nil
	}
	return out.Encode(line{Path: safefs.Name(name), Digest: changes.DigestOf(content), Shown: []byte(shown)})
}

// Read takes what Write wrote, and puts the redacted copies in a directory.
func Read(from io.Reader, copies string) (found changes.Screening, err error) {
	in := json.NewDecoder(from)
	var first line
	if err := in.Decode(&first); err != nil {
		return found, err
	}
	if err := state.CheckVersion("its screening", first.V, version); err != nil {
		return found, err
	}
	err = eachLine(in, func(l line) error {
		if l.Name == nil {
			return found.AddCopy(copies, l.Digest, l.Shown)
		}
		found.Names = append(found.Names, *l.Name)
		return nil
	})
	return found, err
}

// AddLocal searches the files here that a parcel of changes would replace. The node has not seen those that
// git ignores, or that differ in this clone. Their secrets are the ones that lie in this workspace.
func AddLocal(found *changes.Screening, copies, workspace string, changed io.Reader) error {
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	set := sync.OnceValue(func() *redact.Set { return secrets.InWorkspace(workspace) })
	return eachChange(changed, func(header *tar.Header, _ io.Reader) error {
		content := shownOf(root, header.Name)
		if content == "" || strings.Contains("/"+header.Name, "/.git/") {
			return nil
		}
		digest := changes.DigestOf(content)
		if fromNode, err := os.ReadFile(filepath.Join(copies, digest)); err == nil {
			content = string(fromNode)
		}
		if shown := set().String(content); shown != content {
			return found.AddCopy(copies, digest, []byte(shown))
		}
		return nil
	})
}

// shownOf is what a diff would show of a path. What cannot be read cannot be shown either.
func shownOf(root *os.Root, name string) string {
	if info, err := root.Lstat(name); err == nil && info.Mode().IsRegular() && info.Size() <= changes.MaxShown {
		content, _ := root.ReadFile(name)
		return string(content)
	}
	target, _ := root.Readlink(name)
	return target
}

func eachChange(changed io.Reader, visit func(*tar.Header, io.Reader) error) error {
	for archive := tar.NewReader(changed); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(header, archive); err != nil {
			return err
		}
	}
}

func eachLine(in *json.Decoder, visit func(line) error) error {
	for {
		var l line
		if err := in.Decode(&l); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := visit(l); err != nil {
			return err
		}
	}
}

package job

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/cmd/supervisor-kube/internal/parcel"
	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

// Pack writes the workspace as a parcel, less what is hidden, what git ignores, and the logins
// in git's settings. The agent's settings and identity go along even if they are ignored.
func (w *Workload) Pack(ctx context.Context, to io.Writer, say func(string)) error {
	workspace := w.Policy.Workspace
	root, err := os.OpenRoot(workspace)
	if err != nil {
		return err
	}
	defer root.Close()
	hidden, ignored := w.hidden(), map[string]bool{}
	if top, _ := gitdir.Enclosing(workspace, w.Caller.Home); top != "" {
		if err := w.addIgnored(ctx, ".", ignored); err != nil {
			return err
		}
		if info, err := root.Lstat(".git"); err != nil || !info.IsDir() {
			ignored[".git"] = true
			say("the repository lies outside the workspace, so the unit gets the files without their history")
		}
	}
	out, settings := parcel.NewWriter(to, root), w.concealed()
	add := func(name string, info fs.FileInfo) error {
		// A hidden path keeps its name, as it does in a local unit, so that the pod guards it too.
		if i := slices.IndexFunc(hidden, func(dir string) bool { return safefs.Within(dir, filepath.Join(workspace, name)) }); i >= 0 {
			if hidden[i] == filepath.Join(workspace, name) {
				return cmp.Or(out.AddAs(name, nil), fs.SkipDir)
			}
			return fs.SkipDir
		}
		if ignored[name] {
			return fs.SkipDir
		}
		if content, ok := settings[filepath.Join(workspace, name)]; ok {
			return out.AddAs(name, content)
		}
		if info.IsDir() {
			if _, err := gitdir.Find(filepath.Join(workspace, name)); err == nil {
				if err := w.addIgnored(ctx, name, ignored); err != nil {
					return err
				}
			}
		}
		return out.Add(name)
	}
	if err := parcel.Walk(root, ".", add); err != nil {
		return fmt.Errorf("cannot send the workspace: %w; hide that path, or have git ignore it", err)
	}
	clear(ignored)
	id, names := w.Policy.Identity, slices.Clone(w.needed)
	for _, pattern := range slices.Concat(id.Values, id.Goals, id.Commitments, id.Policies, id.Capabilities, id.Architecture, id.Memory) {
		names = append(names, w.Plan.Matches(pattern)...)
	}
	for _, name := range names {
		if err := parcel.Visit(root, name, add); err != nil && !safefs.Gone(err) {
			return err
		}
	}
	return out.Close()
}

// hidden lists the paths whose content no unit may see.
func (w *Workload) hidden() []string {
	var paths []string
	if safefs.Within(w.Policy.Workspace, w.Caller.StateDir) {
		paths = append(paths, w.Caller.StateDir)
	}
	for _, guard := range w.Plan.Guards() {
		if guard.Kind == mounts.Hide || guard.Kind == mounts.Cover {
			paths = append(paths, guard.Path)
		}
	}
	return append(paths, w.Plan.Hidden()...)
}

// concealed has those of git's settings files that hold a credential, as a unit sees them.
func (w *Workload) concealed() map[string][]byte {
	files := map[string][]byte{}
	for _, guard := range w.Plan.Guards() {
		if guard.Rule != rules.Config && guard.Rule != rules.Include {
			continue
		}
		config, _ := gitdir.ReadFile(guard.Host) // What cannot be read is not packed either.
		if shown := rules.Conceal(config); !bytes.Equal(shown, config) {
			files[guard.Host] = shown
		}
	}
	return files
}

// git asks the user's git about a directory of the workspace.
func (w *Workload) git(ctx context.Context, dir string, args ...string) (string, error) {
	git, err := command.InWorkTree(w.Policy.Workspace)
	if err != nil {
		return "", err
	}
	output, err := git.Output(ctx, append([]string{"-C", dir}, args...)...)
	if err != nil {
		return "", fmt.Errorf("in %s: %w", filepath.Join(w.Policy.Workspace, dir), err)
	}
	return output, nil
}

func (w *Workload) addIgnored(ctx context.Context, dir string, ignored map[string]bool) error {
	list, err := w.git(ctx, dir, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
	for name := range strings.SplitSeq(list, "\x00") {
		if name != "" {
			ignored[path.Join(dir, name)] = true
		}
	}
	return err
}

// LendAuthor lets the unit commit under the caller's name, as it would here.
func (w *Workload) LendAuthor(ctx context.Context) {
	for _, part := range []string{"NAME", "EMAIL"} {
		configured, _ := w.git(ctx, ".", "config", "user."+strings.ToLower(part)) // It need not be set.
		for _, name := range []string{"GIT_AUTHOR_" + part, "GIT_COMMITTER_" + part} {
			_, given := w.Policy.Env[name]
			if value := cmp.Or(os.Getenv(name), strings.TrimSpace(configured)); value != "" && !given {
				w.Order.Env = append(w.Order.Env, name+"="+value)
			}
		}
	}
}

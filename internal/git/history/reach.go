package history

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/state"
)

// StartBranch is the full name of the branch that was checked out, or "".
func (r *Repo) StartBranch() string {
	if ref, ok := symbolic(r.refsAtStart()["HEAD"]); ok {
		return ref
	}
	return ""
}

// HadRef says whether a ref was there.
func (r *Repo) HadRef(ref string) bool { return r.refsAtStart()[ref] != "" }

// Addresses is what a commit says of other servers.
type Addresses struct {
	// Modules is its .gitmodules, and LFS its .lfsconfig.
	Modules, LFS gitdir.Settings
	// Pinned holds the commit of each submodule, by name.
	Pinned map[string]string
}

// HostsAddresses reads them at the checked-out branch as the host left it, or else at the host's latest one. A unit can have written those of the work tree.
func (r *Repo) HostsAddresses(ctx context.Context) (Addresses, error) {
	v, err := r.Voucher(ctx)
	if err != nil {
		return Addresses{}, err
	}
	defer v.Close()
	branches, rec, err := v.refStore.hostBranches()
	if err != nil || rec.Born {
		return Addresses{}, err
	}
	for _, ref := range []string{r.StartBranch(), "HEAD"} {
		if head, _ := v.commitOf(branches, ref); head != nil { // A commit that cannot be read names nothing.
			return v.addresses(head), nil
		}
	}
	if len(v.local) == 0 {
		return Addresses{}, nil
	}
	return v.addresses(slices.MaxFunc(v.local, func(a, b candidate) int { return cmp.Compare(a.time, b.time) }).commit), nil
}

func (o *objects) addresses(c *commit) Addresses {
	if c == nil {
		return Addresses{}
	}
	settings := func(name string) gitdir.Settings {
		file, err := o.lookup(c, name)
		if err != nil || !file.isFile() {
			return nil
		}
		_, content, _ := o.read(file.id)        // What cannot be read names nothing.
		found, _ := gitdir.ParseConfig(content) // Git stops where we do.
		return found
	}
	a := Addresses{Modules: settings(".gitmodules"), LFS: settings(".lfsconfig"), Pinned: map[string]string{}}
	for _, name := range a.Modules.Subsections("submodule.url") {
		link, _ := o.lookup(c, strings.TrimSuffix(a.Modules.Get("submodule."+name+".path"), "/"))
		if link.mode&unix.S_IFMT == unix.S_IFDIR|unix.S_IFLNK {
			a.Pinned[name] = link.id
		}
	}
	return a
}

// AddressesAt reads them at a commit of a bare repository of our own.
func (s Site) AddressesAt(ctx context.Context, dir, id string) (Addresses, error) {
	git, err := command.InScratch(dir, s.Writable)
	if err != nil {
		return Addresses{}, err
	}
	o := newObjects(ctx)
	if err := o.start(git.Command(ctx, "cat-file", "--batch")); err != nil {
		return Addresses{}, err
	}
	defer o.stop()
	c, err := o.commit(id)
	return o.addresses(c), err
}

// Pushes must come before the unit moves a remote's default branch. What that gains then vouches for nothing. An empty from is its absence.
func (r *Repo) Pushes(from, to string) error {
	return r.withRefStore(func(b *refStore) error {
		return b.edit(func(rec *record) {
			// One remote may push to where another fetches.
			for _, server := range b.vouchingRemotes(rec) {
				rec.Visits = append(rec.Visits, visit{Remote: server.digest(), Unit: r.site.Unit.ID, move: move{from, to}})
			}
			b.endVisits(rec, "", "", "")
		})
	})
}

// TrustLogin has the remotes asked, for the rest of the run, with all of a repository's own
// settings, as the user has chosen for the unit's fetches. That holds while they stay the same.
func (s Site) TrustLogin(local gitdir.Settings) error {
	return os.WriteFile(s.loginMark(local), nil, 0o600)
}

func (s Site) loginMark(local gitdir.Settings) string {
	// Git LFS writes settings of its own as it goes.
	settings := slices.DeleteFunc(command.NewLogin(s.User, local, nil).Settings, func(s gitdir.Setting) bool { return strings.HasPrefix(s.Key, "lfs.") })
	return s.Unit.Path(state.ScratchDir, fmt.Sprintf("login-%x", sha256.Sum256(gitdir.FormatConfig(settings))))
}

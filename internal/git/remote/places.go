package remote

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/program"
)

const defaultName = "origin"

// Repo is a repository, with its settings from before the unit could change them.
type Repo struct {
	*history.Repo
	Users, Local gitdir.Settings
}

// End is where a remote leads: to a Host, or else to a Path on this machine. Name is the last part of its address.
type End struct{ Host, Path, Name string }

// Ends lists those of its remotes, with the user's rewrites and without.
func (r Repo) Ends(home string) (ends []End) {
	settings := slices.Concat(r.Users, r.Local)
	for _, name := range settings.Subsections("remote.url") {
		raw := settings.Get("remote." + name + ".url")
		rewritten, _ := settings.Rewrite(raw, "url.insteadof")
		for _, url := range slices.Compact([]string{raw, rewritten}) {
			a, plain := parseAddress(url), gitdir.PlainForm(url)
			end := End{Host: a.host(), Name: plain[strings.LastIndexAny(plain, "/:")+1:]}
			if a.scheme == "file" {
				end.Path = a.from(r.WorkTree(), gitdir.User{Home: home})
			}
			if a.scheme != "" {
				ends = append(ends, end)
			}
		}
	}
	return ends
}

// tree is a work tree that has remotes, or a submodule that may come to have one.
type tree struct {
	path string
	// repo is nil for a submodule that the host has not set up. listed is then its address, and pinned its commit.
	repo           *history.Repo
	listed, pinned string
	// branch is the one that the unit started on.
	branch string
	// top is the nearest that the host has: this one or a superproject.
	top      *history.Repo
	settings gitdir.Settings
	// addresses are those in its files. A submodule's are read when they are first needed.
	addresses history.Addresses
	read      sync.Once
}

// place is one address of one of the host's remotes.
type place struct {
	*tree
	name string
	// url has been rewritten as the user's settings say. seen are the forms in which the unit may know it.
	url  string
	seen []string
	// forPush says that it is where the remote pushes. Otherwise pushes go to pushTo, if they can go anywhere.
	forPush bool
	pushTo  *place

	fetched atomic.Bool
	mu      sync.Mutex
	// moved is where its server has redirected to, and head its default branch, once those are known.
	moved, head string
	// mirror is a copy of it, for a server that cannot be passed through.
	mirror    string
	mirroring sync.Mutex
}

// places is where a unit may go.
type places struct {
	site history.Site
	mu   sync.Mutex
	all  []*place
	// unread are the submodules whose own submodules are not known yet.
	unread []*place
}

func findPlaces(ctx context.Context, site history.Site, repos []Repo) (*places, error) {
	p := &places{site: site}
	var later []func()
	for _, repo := range repos {
		unitChose, err := site.ChosenByUnits(gitdir.Repo{Common: string(repo.CommonDir)})
		if err != nil {
			return nil, err
		}
		t := &tree{path: repo.WorkTree(), repo: repo.Repo, branch: repo.StartBranch(), top: repo.Repo, settings: slices.Concat(repo.Users, repo.Local)}
		var bases []string
		for _, name := range t.settings.Subsections("remote.url") {
			key := "remote." + name + "."
			urls := t.settings.Values(key + "url")
			if len(urls) > 0 && !unitChose(name, urls[0]) && t.settings.Get(key+"vcs") == "" {
				p.addRemote(t, name, urls, t.settings.Values(key+"pushurl"))
				bases = append(bases, urls[0])
			}
		}
		if len(bases) > 0 {
			err = site.TrustLogin(repo.Local)
		}
		if err == nil && hasAddressFile(t.path) {
			t.addresses, err = repo.HostsAddresses(ctx)
		}
		if err != nil {
			return nil, err
		}
		// A submodule that the host has set up comes first, with its own settings.
		later = append(later, func() { p.addModules(t, bases, t.addresses) })
	}
	for _, add := range later {
		add()
	}
	return p, nil
}

func hasAddressFile(workTree string) bool {
	return slices.ContainsFunc(rules.AddressFiles, func(name string) bool {
		_, err := os.Lstat(filepath.Join(workTree, name))
		return err == nil
	})
}

// addRemote returns the place that a remote fetches from, or nil.
func (p *places) addRemote(t *tree, name string, urls, pushURLs []string) *place {
	rewrite := func(url string) string {
		url, _ = t.settings.Rewrite(url, "url.insteadof")
		return url
	}
	var pushes []*place
	for _, url := range pushURLs {
		pushes = append(pushes, p.add(t, name, url, rewrite(url)))
	}
	for _, url := range urls {
		if rewritten, ok := t.settings.Rewrite(url, "url.pushinsteadof"); ok && pushURLs == nil {
			pushes = append(pushes, p.add(t, name, url, rewritten))
		}
	}
	if pushes == nil {
		for _, url := range urls {
			pushes = append(pushes, p.add(t, name, url, rewrite(url)))
		}
	}
	fetch := p.add(t, name, urls[0], rewrite(urls[0]))
	for _, push := range pushes {
		if push != nil {
			push.forPush, push.pushTo = true, push
		}
	}
	if fetch != nil {
		fetch.pushTo = pushes[0]
	}
	return fetch
}

// add returns nil for an address that is left to the unit's own git.
func (p *places) add(t *tree, name, raw, url string) *place {
	switch a := parseAddress(url); {
	case a.scheme == "" || !rules.MayReach(p.site.User, url):
		return nil
	case a.scheme == "file":
		url = a.from(t.path, p.site.User)
		if isWritable(url, p.site.Writable) {
			return nil
		}
	}
	// The unit has some of the user's rewrites, and no login.
	seen := []string{rules.WithoutLogins(raw)}
	for _, s := range t.settings {
		for _, form := range []string{raw, seen[0]} {
			if section, _, _ := s.Parts(); section == "url" {
				rewritten, _ := gitdir.Settings{s}.Rewrite(form, s.Name())
				seen = append(seen, rules.WithoutLogins(rewritten))
			}
		}
	}
	for i := range seen {
		seen[i] = gitdir.PlainForm(seen[i])
	}
	slices.Sort(seen)
	added := &place{tree: t, name: name, url: url, seen: slices.Compact(seen)}
	p.all = append(p.all, added)
	return added
}

// isWritable says whether a unit can change the repository that git finds for a path.
func isWritable(path string, writable []string) bool {
	places := append(gitdir.Reached("/", path), path, path+".git")
	return slices.ContainsFunc(places, func(place string) bool { return !program.Untouched(place, writable) })
}

func (p *places) addModules(super *tree, bases []string, addresses history.Addresses) {
	for _, name := range addresses.Modules.Subsections("submodule.url") {
		listed, path := addresses.Modules.Get("submodule."+name+".url"), addresses.Modules.Get("submodule."+name+".path")
		if addresses.Pinned[name] == "" || !filepath.IsLocal(path) {
			continue
		}
		urls := []string{listed}
		if gitdir.IsRelative(listed) {
			urls = nil
			for _, base := range bases {
				urls = append(urls, gitdir.RelativeTo(base, listed))
			}
		}
		for _, url := range urls {
			dir := gitdir.Repo{Dir: filepath.Join(string(super.top.GitDir), "modules", name)}
			settings := p.site.User.Config().In(dir, gitdir.Settings{{Key: "remote.origin.url", Value: url}})
			t := &tree{path: filepath.Join(super.path, path), pinned: addresses.Pinned[name], top: super.top, settings: settings}
			// Like git, take a path on this machine from a repository's files only if the user allows that.
			rewritten, _ := settings.Rewrite(url, "url.insteadof")
			if parseAddress(rewritten).scheme == "file" && settings.Get("protocol.file.allow") != "always" || p.match(request{URL: url}) != nil {
				continue
			}
			if added := p.addRemote(t, defaultName, []string{url}, nil); added != nil {
				t.listed = url
				p.unread = append(p.unread, added)
			}
		}
	}
}

// match returns the place that a request means, or nil. Two repositories may share an
// address. The first then counts, so that the unit does not choose whose rules hold.
func (p *places) match(r request) (best *place) {
	wantsPush := r.Service == pushing || r.Service == uploading
	fit := func(candidate *place) (points int) {
		if candidate.name == r.Name {
			points += 2
		}
		if candidate.forPush == wantsPush {
			points++
		}
		return points
	}
	url := gitdir.PlainForm(rules.WithoutLogins(r.URL))
	for _, candidate := range p.all {
		if slices.Contains(candidate.seen, url) && (best == nil || candidate.tree == best.tree && fit(candidate) > fit(best)) {
			best = candidate
		}
	}
	return best
}

// find is match, which also looks among the submodules of submodules.
func (s *Server) find(ctx context.Context, r request) *place {
	p := s.places
	for {
		p.mu.Lock()
		found := p.match(r)
		p.mu.Unlock()
		if found != nil || !s.readModule(ctx, r) {
			return found
		}
	}
}

// readModule learns what one more submodule says of other servers, and returns false if none is left.
func (s *Server) readModule(ctx context.Context, r request) bool {
	s.reading.Lock()
	defer s.reading.Unlock()
	p := s.places
	p.mu.Lock()
	// One that the unit has just fetched is the likeliest to have led it on.
	next := max(0, slices.IndexFunc(p.unread, func(module *place) bool { return module.fetched.Load() }))
	found := p.match(r) != nil
	var module *place
	if len(p.unread) > 0 && !found {
		module = p.unread[next]
		p.unread = slices.Delete(p.unread, next, next+1)
	}
	p.mu.Unlock()
	if module == nil {
		return found
	}
	addresses := s.addressesOf(ctx, module)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.addModules(module.tree, []string{module.listed}, addresses)
	return true
}

// addressesOf reads a submodule's files from its server, at the commit that the host's superproject names.
func (s *Server) addressesOf(ctx context.Context, module *place) history.Addresses {
	module.read.Do(func() {
		if module.repo != nil {
			return
		}
		trip, err := s.newTrip(ctx, module, nil)
		if err != nil {
			return
		}
		defer trip.close()
		if trip.run("fetch", "--progress", "--no-tags", "--depth=1", defaultName, module.pinned) != nil {
			// An old server gives only what its branches lead to.
			_ = trip.run("fetch", "--progress", defaultName, "+refs/heads/*:refs/heads/*")
		}
		module.addresses, _ = s.Site.AddressesAt(ctx, trip.dir, module.pinned) // Then the unit's own git is left to try.
	})
	return module.addresses
}

// label names a place for people.
func (p *place) label(workspace string) string {
	rel, _ := filepath.Rel(workspace, p.path)
	if rel == "." || !filepath.IsLocal(rel) {
		return p.name
	}
	return p.name + " of " + rel
}

// setting returns one of the remote's own, such as "uploadpack".
func (p *place) setting(name string) string { return p.settings.Get("remote." + p.name + "." + name) }

func (p *place) currentURL() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return cmp.Or(p.moved, p.url)
}

package mounts

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/state"
	"agent-supervisor/policy"
)

const (
	baselineVersion = 1
	// BaselineName is in a unit's directory until its last sweep.
	BaselineName = "unswept.json"
)

// baseline is what was protected before a unit ran. Paths are bytes, as names need not be UTF-8.
type baseline struct {
	V       int      `json:"v"`
	Protect [][]byte `json:"protect"`
	Git     bool     `json:"git"`
	Present [][]byte `json:"present"`
	Absent  [][]byte `json:"absent"`
	Links   [][]byte `json:"links,omitempty"`
}

// Baseline encodes what Suspects needs to know of the plan.
func (p *Plan) Baseline() ([]byte, error) {
	b := baseline{V: baselineVersion, Git: p.facts.Git}
	for _, rule := range p.facts.Rules[:p.facts.Protect] {
		b.Protect = append(b.Protect, []byte(rule.Pattern))
	}
	for path, t := range p.facts.Targets {
		if t.vacant() {
			b.Absent = append(b.Absent, []byte(path))
		} else if t.Why.Kind != Pin {
			b.Present = append(b.Present, []byte(path))
		}
	}
	for _, path := range p.facts.Links {
		b.Links = append(b.Links, []byte(path))
	}
	return json.Marshal(b)
}

// Suspects is Sweep for a unit whose supervisor died first, and left a baseline.
func Suspects(ctx context.Context, workspace, unitDir string) ([]Access, error) {
	file := filepath.Join(unitDir, BaselineName)
	encoded, err := os.ReadFile(file)
	if os.IsNotExist(err) || safefs.Trace(workspace).Info.Type != dirType {
		return nil, nil
	}
	var b baseline
	if err == nil {
		err = json.Unmarshal(encoded, &b)
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", file, err)
	}
	if err := state.CheckVersion(file, b.V, baselineVersion); err != nil {
		return nil, err
	}
	written, err := os.Stat(file)
	if err != nil {
		return nil, err
	}
	p := &policy.Policy{Workspace: workspace, Git: b.Git}
	for _, pattern := range b.Protect {
		p.Protect = append(p.Protect, policy.Rule{Pattern: string(pattern)})
	}
	before := facts{Began: written.ModTime().UnixNano(), Targets: map[string]target{}}
	for _, path := range b.Present {
		before.Targets[string(path)] = target{reason{Kind: Protect}, safefs.Info{Type: fileType}}
	}
	for _, path := range b.Absent {
		before.Targets[string(path)] = target{Why: reason{Kind: Protect, Rule: policy.Rule{Pattern: "absent protected path"}}}
	}
	for _, path := range b.Links {
		before.Links = append(before.Links, string(path))
	}
	unprotected, err := LoadUnprotected(unitDir)
	if err != nil {
		return nil, err
	}
	l, err := Lay(p, Options{Unprotected: unprotected})
	if err != nil {
		return nil, err
	}
	return l.Sweep(ctx, &Plan{facts: before})
}

// Sweep walks the layout again, and lists by their host paths the protected
// things that have appeared since a plan was made. Of a new repository it lists
// only what could run on the host. It moves nothing: the files may be the user's.
func (l *Layout) Sweep(ctx context.Context, since *Plan) ([]Access, error) {
	if err := l.unmoved(); err != nil {
		return nil, err
	}
	s := sweep{Layout: l, before: since.facts, found: map[string]policy.Rule{}, judged: map[string]bool{}}
	seen := l.walk(ctx)
	for _, m := range seen.matches {
		if m.rule < len(l.policy.Protect) && (!anyDepth(l.patterns.rules[m.rule]) || !s.inNewClone(m.path)) {
			s.suspect(m.path, l.patterns.rules[m.rule])
		}
	}
	err := cmp.Or(seen.err, s.judgeTops(seen))
	for _, d := range seen.closed {
		if canOpenUp(d.path) {
			s.suspect(d.path, unreadable)
		}
	}
	for path, t := range s.before.Targets {
		if t.vacant() && t.Why.Kind == Protect {
			s.suspect(path, t.Why.Rule)
		}
	}
	if l.policy.Git && err == nil {
		err = s.judgeRepos(seen)
	}
	var appeared []Access
	for _, path := range slices.Sorted(maps.Keys(s.found)) {
		appeared = append(appeared, Access{Path: path, State: Protected, Rule: s.found[path], Origin: s.found[path].Origin})
	}
	return appeared, err
}

type sweep struct {
	*Layout
	before facts
	found  map[string]policy.Rule
	judged map[string]bool // git directories
}

// open says whether a unit may have put something at a host path.
func (s sweep) open(path string) bool {
	unprotected := s.options.Unprotected
	for dir := path; dir != "/" && !slices.Contains(unprotected, dir); dir = filepath.Dir(dir) {
		if t := s.before.Targets[dir]; t.Why.Kind != Pin && t.present() {
			return false
		}
	}
	return s.view.exposed(path) && !slices.Contains(unprotected, path)
}

// suspect notes what makes path exist, if that is new. On a way through a new
// link it is the link, since what that leads to may be anybody's.
func (s sweep) suspect(path string, rule policy.Rule) {
	dir := safefs.Trace(filepath.Dir(path) + "/.")
	path = safefs.Join(dir.Path, filepath.Base(path))
	if _, err := os.Lstat(path); dir.Err != nil || err != nil {
		return
	}
	if i := slices.IndexFunc(dir.Links, func(link safefs.Hop) bool { return s.changed(link.Path) && s.open(link.Path) }); i >= 0 {
		path = dir.Links[i].Path
	}
	if s.open(path) {
		s.found[path] = rule
	}
}

// inNewClone says whether a path lies in a repository that was cloned into a new directory, or in a new worktree.
func (s sweep) inNewClone(path string) bool {
	for dir := filepath.Dir(path); dir != s.policy.Workspace && dir != "/" && safefs.Trace(dir).Info.Born >= s.before.Began; dir = filepath.Dir(dir) {
		if repo, err := gitdir.Find(dir); err == nil && (len(repo.Sources()) > 0 || repo.Dir != repo.Common) {
			return true
		}
	}
	return false
}

// judgeTops looks at the user's mounts and other work trees.
func (s sweep) judgeTops(seen *scan) error {
	tops := s.tops(s.before.WorkTrees, func(dir string) bool { return s.before.HostTops[dir].Tree == Checkout })
	maps.DeleteFunc(tops, func(_ string, t top) bool { return !t.Writable })
	return s.searchTops(seen, tops, func(top) bool { return true }, func(path string, why reason) error {
		if why.Kind == Protect && (!anyDepth(why.Rule) || !s.inNewClone(path)) {
			s.suspect(path, why.Rule)
		}
		return nil
	})
}

// judgeNamed looks at what git's settings name in a new work tree. It may be what the workspace has.
func (s sweep) judgeNamed(repo gitdir.Repo, workTree string) {
	if slices.Contains(s.before.WorkTrees, workTree) || !s.changed(workTree+"/.git") {
		return
	}
	var compare func(rel string, rule policy.Rule)
	compare = func(rel string, rule policy.Rule) {
		entries, err := safefs.List(workTree + "/" + rel)
		for _, entry := range entries {
			compare(rel+"/"+entry.Name, rule)
		}
		if err != nil && !sameContent(workTree+"/"+rel, s.policy.Workspace+"/"+rel) {
			s.suspect(workTree+"/"+rel, rule)
		}
	}
	for _, named := range rules.Configured(repo, workTree, s.options.Home, s.userFiles()) {
		if rel, ok := strings.CutPrefix(named.Path, workTree+"/"); ok && named.Rule != rules.Include {
			compare(rel, named.Rule)
		}
	}
}

func sameContent(a, b string) bool {
	first, err := gitdir.ReadFile(a)
	if err != nil {
		return false
	}
	second, err := gitdir.ReadFile(b)
	return err == nil && bytes.Equal(first, second)
}

func (s sweep) judgeRepos(seen *scan) error {
	for _, workTree := range seen.workTrees {
		s.judgeWorkTree(workTree)
	}
	for _, dir := range slices.Concat(seen.bare, s.before.Repos) {
		s.judgeRepo(dir)
	}
	// The host's "git status" runs git in each repository that an index lists, also where walks do not go.
	if !slices.ContainsFunc(slices.Collect(maps.Keys(s.judged)), func(dir string) bool { return s.changed(dir + "/index") }) {
		return nil
	}
	for _, dir := range seen.skipped {
		_, err := safefs.Walk(dir, func(_ int, dir string, entry safefs.Entry) bool {
			if entry.Name == ".git" {
				s.judgeWorkTree(dir)
			}
			return entry.Name != ".git"
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s sweep) judgeWorkTree(workTree string) {
	if repo, err := gitdir.Find(workTree); err == nil {
		s.judgeRepo(repo.Dir)
		s.judgeNamed(repo, workTree)
	} else if errors.Is(err, fs.ErrPermission) {
		s.suspect(workTree+"/.git", rules.Pointer)
	}
}

func (s sweep) judgeRepo(dir string) {
	if s.judged[dir] {
		return
	}
	s.judged[dir] = true
	for _, path := range []string{dir + "/config", dir + "/config.worktree"} {
		config, err := gitdir.ReadFile(path)
		if s.changed(path) && (err != nil || len(safefs.Trace(path).Links) > 0 || rules.CheckNewConfig(dir, config) != nil) {
			s.suspect(path, rules.Config)
		}
	}
	hooks, err := safefs.List(dir + "/hooks")
	if err != nil && s.changed(dir+"/hooks") {
		s.suspect(dir+"/hooks", rules.Hooks)
	}
	for _, hook := range hooks {
		if path := dir + "/hooks/" + hook.Name; !rules.IsSample(hook.Name) && (s.changed(path) || s.changed(dir+"/hooks")) {
			s.suspect(path, rules.Hooks)
		}
	}
	for _, path := range rules.Links(dir) {
		if s.changed(path) || !slices.Contains(s.before.Links, path) {
			s.suspect(path, rules.Link)
		}
	}
	inner := slices.Concat(gitdir.Modules(dir), gitdir.Linked(dir))
	if repo, err := gitdir.At(dir); err == nil {
		inner = append(inner, repo.Common)
	}
	for _, dir := range inner {
		s.judgeRepo(dir)
	}
}

func (s sweep) changed(path string) bool {
	var st unix.Stat_t
	return unix.Lstat(path, &st) == nil && st.Ctim.Nano() >= s.before.Began
}

// fileClock lags the precise clock, as the times on files do.
func fileClock() int64 {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_REALTIME_COARSE, &now) // At zero, everything counts as changed.
	return now.Nano()
}

package remote

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/bmatcuk/doublestar/v4"

	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/text"
)

const (
	heads   = "refs/heads/"
	maxName = 250
	// maxOwned bounds what a unit can make the supervisor remember.
	maxOwned = 10_000
)

// The rules of refusals that a flag would lift.
const (
	RuleNoPush = "remote"
	RuleBranch = "branch"
)

// The other rules about refs.
const (
	ruleRef     = "ref"
	ruleRewrite = "rewrite"
	rulePack    = "pack"
)

// branches says which a unit may push, and remembers those that it has.
type branches struct {
	mu sync.Mutex
	// byDefault says that the unit may create any, and move the one that it started on.
	byDefault bool
	patterns  []string
	owned     map[branch]ownership
}

// branch is one of a remote's.
type branch struct{ url, ref string }

// ownership says that all from base, which is empty for a branch that the unit created, to tip came by the unit's pushes.
type ownership struct {
	base, tip string
	// ordinary says that it is known not to be the default branch.
	ordinary bool
}

func isUsualDefault(ref string) bool { return ref == heads+"main" || ref == heads+"master" }

// AllowPush lets the unit push the branches that match the patterns too, or with none those of the default rule.
func (s *Server) AllowPush(patterns []string) {
	b := &s.branches
	b.mu.Lock()
	defer b.mu.Unlock()
	b.byDefault = b.byDefault || len(patterns)+len(b.patterns) == 0
	b.patterns = append(b.patterns, patterns...)
}

// Pushes says whether AllowPush has been given a pattern.
func (s *Server) Pushes(pattern string) bool {
	b := &s.branches
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Contains(b.patterns, pattern)
}

func (b *branches) mayPush() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.byDefault || len(b.patterns) > 0
}

// mayMove guesses whether the unit will move a branch that it did not create. A wrong guess only costs time.
func (b *branches) mayMove(p *place) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if p.repo == nil || len(b.patterns) > 0 {
		return p.repo != nil
	}
	return !isUsualDefault(p.branch) && p.repo.HadRef("refs/remotes/"+p.name+"/"+strings.TrimPrefix(p.branch, heads))
}

// move is what a unit asks of one ref.
type move struct {
	branch
	// from is empty if the remote lacks the ref, and to if it is to be deleted.
	from, to string
	// started says that the unit started on this branch. isDefault is asked only if that matters.
	started   bool
	isDefault func() (bool, error)
	// remote is the remote's name, and has says whether it has a ref.
	remote string
	has    func(ref string) bool
}

// FlagFor returns the flag that lets a unit push a branch.
func FlagFor(ref string) string {
	pattern := strings.NewReplacer("{", `\{`, "}", `\}`, "!", `\!`).Replace(strings.TrimPrefix(ref, heads))
	if strings.ContainsFunc(pattern, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("/._-+", r)
	}) {
		pattern = text.Quote(pattern)
	}
	return "--push-branch " + pattern
}

func refuse(rule, format string, args ...any) *Refusal {
	return &Refusal{Rule: rule, Reason: fmt.Sprintf(format, args...)}
}

func refuseAll() *Refusal {
	return refuse(RuleNoPush, `this unit may only fetch; pushing needs --remote push, which it can ask for with "supervisor request --remote push --reason TEXT"`)
}

// judge goes by names alone. It returns the ownership that the unit would have after the move, unless that is a rewrite.
func (b *branches) judge(m move) (*Refusal, ownership) {
	b.mu.Lock()
	own, owned := b.owned[m.branch]
	byDefault, patterns, full := b.byDefault, b.patterns, len(b.owned) >= maxOwned
	b.mu.Unlock()
	if own.tip != m.from {
		own.base = m.from // Someone else has moved it since.
	}
	own.tip = m.to
	name, isBranch := strings.CutPrefix(m.ref, heads)
	switch {
	case m.to == "":
		return refuse(ruleRef, "a unit may not delete a ref"), own
	case strings.HasPrefix(m.ref, "refs/tags/"):
		return refuse(ruleRef, "a unit may not push tags"), own
	case !isBranch || !validName(name):
		return refuse(ruleRef, "a unit may push only branches"), own
	case m.from == "" && misleads(name, m):
		return refuse(ruleRef, "git or a reader would take a branch of that name for something else; choose another"), own
	case full && !owned:
		return refuse(ruleRef, "a unit may push at most %d branches", maxOwned), own
	case owned || slices.ContainsFunc(patterns, func(pattern string) bool { return doublestar.MatchUnvalidated(pattern, name) }):
		return nil, own
	case !byDefault:
		return refuse(RuleBranch, "this unit may push only to %s; this branch needs %s", strings.Join(patterns, ", "), FlagFor(name)), own
	case m.from == "":
		return nil, own
	}
	switch isDefault, err := m.isDefault(); {
	case err != nil && m.started:
		return refuse(RuleBranch, "the remote did not say whether this is its default branch; pushing it anyway needs %s", FlagFor(name)), own
	case isDefault:
		return refuse(RuleBranch, "this is the remote's default branch, which needs %s; push a new branch instead", FlagFor(name)), own
	case !m.started:
		return refuse(RuleBranch, "the unit neither made this branch nor started on it, so it needs %s; push a new branch instead", FlagFor(name)), own
	}
	return nil, own
}

// pushed notes a move that the remote has accepted.
func (b *branches) pushed(to branch, own ownership) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.owned == nil {
		b.owned = map[branch]ownership{}
	}
	b.owned[to] = own
}

// validName holds git's rules for the name of a branch, and also keeps out what cannot be seen.
func validName(name string) bool {
	unseen := func(r rune) bool { return !unicode.IsGraphic(r) || unicode.IsSpace(r) }
	if len(name) > maxName || !utf8.ValidString(name) || strings.ContainsFunc(name, unseen) || strings.ContainsAny(name, `~^:?*[\`) ||
		strings.Contains(name, "..") || strings.Contains(name, "@{") || strings.HasSuffix(name, ".") {
		return false
	}
	return !slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool {
		return part == "" || part[0] == '.' || strings.HasSuffix(part, ".lock")
	})
}

// misleads says whether a new branch would stand in for another ref, a commit or an option, for those who fetch it.
// It would also run as code in a careless script of CI.
func misleads(name string, m move) bool {
	first, _, nested := strings.Cut(strings.ToLower(name), "/")
	switch {
	case first == "head" || first == "@" || strings.HasSuffix(name, "_HEAD") && name == strings.ToUpper(name):
		return true
	case nested && slices.Contains([]string{"refs", "heads", "tags", "remotes", defaultName, m.remote}, first):
		return true
	}
	return name[0] == '-' || history.IsID(strings.ToLower(name)) || strings.ContainsAny(name, "$`;|<>\"") || m.has("refs/tags/"+name) || m.has(heads+name)
}

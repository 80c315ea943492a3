package pending

import (
	"bytes"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/git/gitdir"
	"agent-supervisor/internal/git/ignore"
	"agent-supervisor/internal/git/repos"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/internal/text"
)

// judge decides on a file, which holds now, or is gone if that is nil.
type judge func(r *repo, f *file, now []byte) verdict

var judges = map[rules.Kind]judge{
	rules.Todo:      judgeTodo,
	rules.Stash:     byLine(func(r *repo, line string) error { return r.withCommits(func() error { return r.checkStash(line) }) }),
	rules.Stashes:   judgeStashes,
	rules.Merged:    byLine(checkKnown),
	rules.Target:    judgeTarget,
	rules.Start:     judgeStart,
	rules.Branch:    whole(matching(`^(detached HEAD|refs/heads/.*)$`, "a rebase would move %.80q")),
	rules.Updates:   whole(checkUpdate),
	rules.Labels:    byLine(matching(`^refs/rewritten/[^.]*(\.[^.]+)*$`, "a rebase would delete %.80q")),
	rules.Options:   judgeOptions,
	rules.Patch:     judgePatch,
	rules.ThreeWay:  judgeThreeWay,
	rules.Sparse:    judgeSparse,
	rules.Attribute: judgeAttributes,
	rules.Borrowed:  judgeBorrowed,
	rules.Resolved:  byLine(checkResolved),
	rules.Recorded:  judgeRecorded,
	rules.Unknown:   judgeUnknown,
	rules.Refused:   judgeUnknown,
	rules.Way:       judgeWay,
	rules.Index:     judgeIndex,
}

// check objects to one line, which is given without the space around it.
type check func(r *repo, line string) error

// objections returns a file's lines less those of the unit's that a check objects to, and the first objection.
func (r *repo) objections(f *file, now []byte, c check) (kept []string, first error) {
	hosts, count := f.keys(f.host), 0
	for _, line := range f.lines(now) {
		var err error
		if !hosts[f.key(line)] {
			err = c(r, strings.Trim(line, " \t\r\n\x00"))
		}
		if err == nil {
			kept = append(kept, line)
			continue
		}
		count++
		if first == nil {
			first = err
		}
	}
	if count > 1 {
		first = fmt.Errorf("%w (%d lines in all)", first, count)
	}
	return kept, first
}

// byLine takes back the lines that a check objects to.
func byLine(c check) judge {
	return func(r *repo, f *file, now []byte) verdict {
		kept, err := r.objections(f, now, c)
		switch {
		case err == nil:
			return verdict{}
		case len(kept) == 0:
			return f.revert(err.Error())
		}
		return verdict{err.Error(), f.join(kept), true}
	}
}

// whole takes back the file if a check objects to any line.
func whole(c check) judge {
	return func(r *repo, f *file, now []byte) verdict {
		if _, err := r.objections(f, now, c); err != nil {
			return f.revert(err.Error())
		}
		return verdict{}
	}
}

func matching(pattern, objection string) check {
	compiled := text.Regexp(pattern)
	return func(_ *repo, line string) error {
		if !compiled().MatchString(line) {
			return fmt.Errorf(objection, line)
		}
		return nil
	}
}

// checkKnown objects to a commit that would join the user's history unchecked. Those that a ref reaches have been checked.
func checkKnown(r *repo, line string) error {
	return r.withCommits(func() error {
		id, err := r.commit(line)
		if err != nil || r.voucher.AnyReaches(id) {
			return err
		}
		return r.checkCheckout(id)
	})
}

func checkUpdate(r *repo, line string) error {
	if strings.HasPrefix(line, "refs/heads/") || strings.Trim(line, "0") == "" {
		return nil
	} else if !isHex(line) {
		return fmt.Errorf("a rebase would move %.80q", line)
	}
	return checkKnown(r, line)
}

// judgeStashes leaves the latest stash to the check of the unit's commits, since a ref names it.
func judgeStashes(r *repo, f *file, now []byte) verdict {
	kept, err := r.objections(f, now, func(r *repo, line string) error {
		return r.withCommits(func() error {
			if id := f.key(line); id != r.voucher.Resolve("refs/stash") {
				return r.checkStash(id)
			}
			return nil
		})
	})
	// Each line also names the stash before it, and git may go by that.
	previous := ""
	for i, line := range kept {
		old, rest, _ := strings.Cut(line, " ")
		if i > 0 && old != previous {
			kept[i] = previous + " " + rest
		} else if i == 0 && err != nil {
			kept[i] = strings.Repeat("0", len(old)) + " " + rest
		}
		previous = f.key(line)
	}
	if err != nil {
		return verdict{err.Error(), f.join(kept), true}
	}
	return verdict{content: f.join(kept), changed: !bytes.Equal(f.join(kept), now)}
}

// judgeTarget has a command that is given up stay where it is, if going back would change a guarded path.
func judgeTarget(r *repo, f *file, now []byte) verdict {
	word := strings.TrimSpace(string(now))
	if now == nil {
		return verdict{}
	} else if strings.HasPrefix(word, "-") {
		return f.revert(fmt.Sprintf("git would take %.80q for an option", word))
	}
	return r.stayUnless(f, func() error {
		// A branch is the user's, or has been checked.
		branch := r.voucher.Resolve(r.text(path.Dir(f.Name) + "/head-name"))
		if word == branch || strings.EqualFold(f.Name, "BISECT_START") && r.voucher.Resolve("refs/heads/"+word) != "" {
			return nil
		}
		id, err := r.commit(word)
		if err != nil {
			return err
		}
		return r.checkCheckout(id)
	})
}

// judgeStart is for where "git am --abort" goes back to. Without that it removes all files.
func judgeStart(r *repo, f *file, now []byte) verdict {
	switch {
	case !r.has("rebase-apply") || now != nil && bytes.Equal(now, f.host):
		return verdict{}
	case now != nil:
		return judgeTarget(r, f, now)
	}
	return r.stayUnless(f, func() error { return r.checkCheckout("") })
}

func (r *repo) stayUnless(f *file, judge func() error) verdict {
	err := r.withCommits(judge)
	if err == nil {
		return verdict{}
	}
	v := f.revert("giving up would check out another commit, and " + err.Error())
	if v.content != nil || r.history == nil {
		return v
	}
	if head := r.history.Head(); head != "" {
		v.content = []byte(head + "\n")
	}
	return v
}

// harmless are the strategies and options that run no other program, and move no change to another path.
const harmless = `^-{0,2}(ort|recursive|resolve|octopus|ours|theirs|patience|histogram|minimal|(no-)?renormalize|no-renames|reject|quiet|q|C\d+|p1|` +
	`ignore-[a-z-]+|(find-renames|rename-threshold|diff-algorithm|whitespace)(=[\w%-]+)?)?$`

func judgeOptions(r *repo, f *file, now []byte) verdict {
	words := string(now)
	if strings.EqualFold(path.Base(f.Name), "opts") {
		settings, err := gitdir.ParseConfig(words)
		if err != nil {
			return f.revert("it is " + err.Error())
		}
		words = ""
		for _, s := range settings {
			if !slices.Contains([]string{"options.gpg-sign", "options.mainline", "options.default-msg-cleanup"}, s.Key) && s.Value != "true" {
				words += " " + s.Value
			}
		}
	}
	checkOption := matching(harmless, "git would be given %.80q")
	for word := range strings.FieldsSeq(words) {
		if err := checkOption(r, strings.Trim(word, `'"`)); err != nil {
			return f.revert(err.Error())
		}
	}
	return verdict{}
}

func judgeSparse(r *repo, f *file, now []byte) verdict {
	if r.root == "" || now == nil {
		return verdict{}
	}
	lost := r.leftOut(now, f.host)
	if lost == "" {
		return verdict{}
	}
	v := f.revert("git would remove " + lost + " from the work tree")
	shared, _ := gitdir.ReadConfig(r.Now(repos.Common(r.dir)) + "/config") // Git cannot use a broken one either.
	own, _ := gitdir.ReadConfig(r.Now(r.dir) + "/config.worktree")
	if !rules.IsSparse(append(shared, own...)) {
		v.why = "" // They are not in use.
	}
	if v.content == nil {
		v.content = []byte("/*\n")
	}
	return v
}

// leftOut returns a guarded file that is in the work tree, and that sparse patterns do not keep, although the host's did.
func (r *repo) leftOut(patterns, hosts []byte) string {
	staged, err := r.index()
	if err != nil {
		return "guarded files"
	}
	keeps, kept := ignore.Sparse(string(patterns)), ignore.Sparse(string(hosts))
	for _, e := range staged.Entries {
		if e.Flags&gitdir.SkipWorkTree == 0 && !keeps(e.Name) && (hosts == nil || kept(e.Name)) && r.guards(e.Name) {
			return e.Name
		}
	}
	return ""
}

// shown are the attributes that only change what git and others show.
const shown = `^(#.*|[^\s"\[]\S*(\s+[-!]?(diff|export-ignore|whitespace(=\S+)?|linguist-\S+))*|)$`

func judgeAttributes(r *repo, f *file, now []byte) verdict {
	if v := whole(matching(shown, "git would convert or filter files by %.80q"))(r, f, now); v.changed {
		return v
	}
	if !bytes.HasPrefix(now, f.host) {
		return f.revert("the unit changed or removed your attributes")
	}
	return verdict{}
}

// judgeBorrowed lets a clone borrow from where the unit could have copied.
func judgeBorrowed(r *repo, f *file, now []byte) verdict {
	if !f.Own {
		return f.revert("git would take objects from elsewhere")
	}
	return byLine(func(r *repo, line string) error {
		dir := safefs.Trace(gitdir.From(r.Now(r.dir)+"/objects", line))
		harmless := dir.Err != nil || r.isShared(dir.Path)
		if line == "" || line[0] != '"' && harmless {
			return nil
		}
		return fmt.Errorf("git would take objects from %.200q, which the unit could not see", line)
	})(r, f, now)
}

// isShared says whether a path lies in one that the unit could write, or in the git directory of one.
func (r *repo) isShared(target string) bool {
	return r.sharesCache(target) || slices.ContainsFunc(r.Site.Writable, func(dir string) bool {
		_, repo := gitdir.Enclosing(r.Now(dir), r.Site.User.Home)
		return safefs.Within(r.Now(dir), target) || repo.Common != "" && safefs.Within(repo.Common, target)
	})
}

// sharesCache says whether the repository and a path lie in the same build cache, where tools keep clones of their own.
func (r *repo) sharesCache(target string) bool {
	caches := r.Site.State.Path("caches")
	rel, inside := safefs.Rel(caches, r.dir)
	cache, _, _ := strings.Cut(rel, "/")
	return inside && safefs.Within(path.Join(caches, cache, "tools"), target)
}

// judgeWay is for a pointer of the unit's: a .git file, or the way back from a work tree's git directory.
func judgeWay(r *repo, f *file, _ []byte) verdict {
	target := safefs.Trace(r.Now(f.path()))
	if pointed, err := gitdir.Pointer(r.Now(f.path())); err == nil {
		if f.Name == "gitdir" {
			pointed = path.Dir(pointed) // "git worktree repair" would make the .git file.
		}
		target = safefs.Trace(pointed)
	}
	if target.Err != nil || r.isShared(target.Path) {
		return verdict{}
	}
	return verdict{why: "it leads git to " + target.Path + ", which the unit could not write", changed: true}
}

func checkResolved(r *repo, line string) error {
	id, name, _ := strings.Cut(line, "\t")
	id, _, _ = strings.Cut(id, ".")
	file := r.Now(safefs.Join(path.Dir(r.dir), name))
	if r.root != "" {
		file = r.Now(safefs.Join(r.root, name))
	}
	if !isHex(id) || !filepath.IsLocal(name) || slices.ContainsFunc(strings.Split(name, "/"), func(part string) bool { return rules.Is(part, ".git", "..") }) ||
		r.guards(name) || len(safefs.Trace(file).Links) > 0 {
		return fmt.Errorf("\"git rerere\" would read and write %.200q", name)
	}
	return nil
}

// judgeRecorded drops the unit's way to resolve a conflict. Nothing says which file git would write it to.
func judgeRecorded(r *repo, f *file, now []byte) verdict {
	return verdict{content: f.host, changed: r.root != "" && now != nil}
}

func judgeUnknown(_ *repo, f *file, now []byte) verdict {
	if now == nil {
		return verdict{}
	}
	return f.revert("the supervisor does not know what git would do with it")
}

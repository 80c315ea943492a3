package follow

import (
	"bytes"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/enforce"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/git/rules"
	"agent-supervisor/internal/safefs"
	"agent-supervisor/mounts"
)

const maxRewrites = 256

// installers write all their hooks again each time that packages are installed.
var installers = regexp.MustCompile(`\b(husky|lefthook|simple-git-hooks|pre-commit)\b`)

// lfsHook matches the hooks of Git LFS, whose message has changed between versions.
var lfsHook = regexp.MustCompile(`^#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| \{ (?:echo >&2|printf >&2 "\\n%s\\n\\n") ` +
	`"(?:\\n)?[\w .,;'()/-]+(?:\\n)?"; exit 2; \}\ngit lfs (pre-push|post-checkout|post-commit|post-merge) "\$@"\n$`)

// rewrite is a hook that a program believes it has written, or removed.
type rewrite struct {
	host  string
	draft *os.File // nil for a removal
	isLFS bool
	event audit.Event
}

// followHook lets an installer write to memory. If it only repeats what is
// there, nothing has been refused. Git LFS may also add its own hooks, without
// which a push would leave the large files behind.
func (w *Watch) followHook(c enforce.Change, r mounts.Refusal, caller process) (file *os.File, taken bool, err error) {
	if r.Kind != mounts.Protect || r.Rule != rules.Hooks && !strings.Contains(c.Host, "/.husky/_") || len(w.rewrites) == maxRewrites {
		return nil, false, nil
	}
	argv := caller.argv()
	x := &rewrite{host: c.Host, isLFS: caller.gitCommand() == "lfs", event: audit.Event{
		Kind: audit.WriteBlocked, Source: audit.FromBroker, Path: c.Path, Rule: r.Rule.Pattern, Origin: r.Rule.Origin.String(),
		Expected: r.Expected, Syscall: c.Syscall, Process: c.Caller.Process(), Detail: "the installer's version differs, and was dropped",
	}}
	program := strings.Join(argv[:min(2, len(argv))], " ") // An interpreter comes first.
	info, err := os.Lstat(c.Host)
	if rewrites := installers.MatchString(program) && err == nil && info.Mode().IsRegular(); !x.isLFS && !rewrites {
		return nil, false, nil
	}
	switch {
	case c.Op == enforce.Alter && !x.isLFS:
		return nil, true, nil
	case c.Op == enforce.Open:
		if x.draft, file, err = newDraft(); err != nil {
			return nil, true, err
		}
	case c.Op != enforce.Remove || x.isLFS:
		return nil, false, nil
	}
	w.rewrites = append(slices.DeleteFunc(w.rewrites, func(old *rewrite) bool { return old.host == x.host && old.draft == nil }), x)
	return file, true, nil
}

// judgeRewrites deals with the drafts that have been closed. At the end, it deals with all.
func (w *Watch) judgeRewrites(end bool) {
	w.rewrites = slices.DeleteFunc(w.rewrites, func(x *rewrite) bool {
		if !end && (x.draft == nil || safefs.OpenForWriting(x.draft)) {
			return false
		}
		if x.draft == nil || !w.accept(x) {
			w.record(x.event)
		}
		return true
	})
}

func (w *Watch) accept(x *rewrite) bool {
	defer x.draft.Close()
	want, err := readAll(x.draft)
	if err != nil {
		return false
	}
	root, err := safefs.OpenDir("/")
	if err != nil {
		return false
	}
	defer root.Close()
	have, _, err := read(root, x.host[1:])
	if err != nil || have.Mode != 0 && bytes.Equal(have.Data, want) {
		return err == nil
	}
	if match := lfsHook.FindSubmatch(want); !x.isLFS || match == nil || string(match[1]) != path.Base(x.host) {
		return false
	}
	if have.Mode != 0 {
		return true // It is another version's, and does the same.
	}
	w.guards.Note(x.host, audit.ByGit)
	defer w.guards.Rearm()
	return replace(root, x.host[1:], unix.Stat_t{}, history.Content{Mode: fileMode(0o755), Data: want}, 0o755) == nil
}

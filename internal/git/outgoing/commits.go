package outgoing

import (
	"fmt"
	"io"
	"strings"

	"agent-supervisor/internal/git/history"
)

// A few trees that share their subtrees can name billions of paths.
const maxCommits, maxChanges, maxNameBytes = 500_000, 2_000_000, 256 << 20

// readCommits scans each new commit, and all that it has and its parents lack. By induction, that is all that leaves.
func (k *check) readCommits() error {
	ids, err := k.listCommits()
	if err != nil || len(ids) == 0 {
		return err
	}
	var commit string
	var pending []change
	var count, nameBytes int
	// done holds the blobs that were scanned, or that the remote has.
	done := map[string]bool{}
	next := func(id string) error {
		err := k.readCommit(commit, pending, done)
		commit, pending = id, pending[:0]
		return err
	}
	collect := func(c change) error {
		count, nameBytes = count+1, nameBytes+len(c.name)
		if count > maxChanges || nameBytes > maxNameBytes {
			return fmt.Errorf("its commits change over %d paths, or %d MiB of them; push fewer at a time, or push from the host", maxChanges, maxNameBytes>>20)
		}
		pending = append(pending, c)
		return nil
	}
	err = k.repo.stream(ids, changes(next, collect),
		"diff-tree", "--stdin", "--always", "--root", "-c", "-r", "-t", "--raw", "-z", "--no-abbrev", "--no-renames", "--ignore-submodules=none")
	if err != nil {
		return err
	}
	if commit != ids[len(ids)-1] {
		return fmt.Errorf("git did not compare commit %.12s with its parents", ids[len(ids)-1])
	}
	return next("")
}

// listCommits returns the new ones, parents first.
func (k *check) listCommits() (ids []string, err error) {
	revisions := []string{k.push.Commit}
	for _, id := range k.push.Known {
		revisions = append(revisions, "^"+id)
	}
	err = k.repo.stream(revisions, records('\n', func(line string) error {
		commit := strings.Fields(line)
		if len(ids) == maxCommits {
			return fmt.Errorf("it has over %d new commits; push fewer at a time, or push from the host", maxCommits)
		}
		ids = append(ids, commit[0])
		// A merge can drop one side's change, and then differs from that parent alone.
		k.mayTouch = k.mayTouch || len(commit) > 2
		return nil
	}), "rev-list", "--stdin", "--parents", "--topo-order", "--reverse")
	if err != nil {
		return nil, err
	}
	// Git lists the commits of a tag, and nothing for a blob, but would send either.
	return ids, k.repo.read(k.push.Commit, func(o object) error {
		if o.kind != "commit" {
			return fmt.Errorf("%.12s is a %s, and no commit", o.id, o.kind)
		}
		_, err := io.Copy(io.Discard, o)
		return err
	})
}

func (k *check) readCommit(id string, changes []change, done map[string]bool) error {
	if id == "" {
		return nil
	}
	err := k.repo.read(id, func(o object) error {
		_, err := k.scan(o, id, &place{commit: id})
		return err
	})
	if err != nil {
		return err
	}
	// A file that was only moved is not new.
	for _, c := range changes {
		for _, old := range c.before {
			done[old.id] = done[old.id] || old.isBlob()
		}
	}
	for _, c := range changes {
		if err := k.readChange(id, c, done); err != nil {
			return err
		}
	}
	return nil
}

func (k *check) readChange(commit string, c change, done map[string]bool) error {
	k.mayTouch = k.mayTouch || c.mode != directory && history.Guards(k.unit.Workspace, k.host(c.name), k.unit.Protects)
	if len(c.before) == 0 {
		k.secrets.inName(c.name, &place{commit: commit, what: "a file's name"})
	}
	at := &place{commit: commit, path: c.name}
	if c.mode == submodule {
		k.secrets.inName(c.id, at)
	}
	if !c.isBlob() || done[c.id] {
		return nil
	}
	done[c.id] = true
	return k.repo.read(c.id, func(o object) error {
		substantial, err := k.scan(o, c.id, at)
		if substantial && k.hides(c.name) {
			k.hidden.copies = append(k.hidden.copies, exactCopy{k.host(c.name), c.id, at})
		}
		return err
	})
}

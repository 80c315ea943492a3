package remote

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/git/command"
	"agent-supervisor/internal/git/history"
	"agent-supervisor/internal/text"
)

const (
	// maxCommits and maxParents bound the memory that one pack takes here, and allocation what git takes for one object.
	maxCommits = 2_000_000
	maxParents = 100
	allocation = "GIT_ALLOC_LIMIT=1g"
)

// graph is the commits of a push. The trip's repository borrows no object, since a unit could
// change that. It holds only the unit's pack, whose IDs git has worked out from the content.
type graph struct {
	parents map[string][]string
	// tips are those of the remote's branches, and remotes the commits that they are shown to reach.
	tips    []string
	remotes map[string]bool
}

// offline is git for the trip's repository, with nothing of the user's.
func (t *trip) offline(ctx context.Context, args ...string) (*exec.Cmd, error) {
	git, err := command.InScratch(t.dir, t.writable)
	if err != nil {
		return nil, err
	}
	return git.With(allocation).Command(ctx, args...), nil
}

func (t *trip) takePack(ctx context.Context, needs []need, refs map[string]string) (*graph, error) {
	if err := t.indexPack(ctx); err != nil {
		return nil, err
	}
	tips := branchTips(refs)
	starts := slices.Clone(tips)
	for _, n := range needs {
		starts = append(starts, n.ID)
	}
	g := &graph{parents: map[string][]string{}, tips: tips}
	err := t.reading(ctx, func(o objects) error { return g.load(o, starts) })
	g.remotes = g.reach(tips...)
	return g, err
}

func branchTips(refs map[string]string) (tips []string) {
	for ref, id := range refs {
		if strings.HasPrefix(ref, heads) {
			tips = append(tips, id)
		}
	}
	slices.Sort(tips)
	return slices.Compact(tips)
}

func (t *trip) indexPack(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = t.unit.socket.SetReadDeadline(time.Now()) })()
	cmd, err := t.offline(ctx, "index-pack", "--stdin")
	if err != nil {
		return err
	}
	limit := t.server.Limits.Pack
	pack := &io.LimitedReader{R: t.unit, N: limit + 1}
	var broken error
	cmd.Stdin = readerFunc(func(p []byte) (n int, err error) {
		if n, err = pack.Read(p); err != nil && !errors.Is(err, io.EOF) {
			broken = err
		}
		return n, err
	})
	err = command.Run(cmd)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case broken != nil:
		return broken
	case pack.N == 0:
		return refuse(rulePack, "the pack is past the limit of %s", text.Bytes(limit))
	case err != nil:
		_, why, _ := strings.Cut(err.Error(), "fatal: ")
		return refuse(rulePack, "the pack is malformed: %s", cmp.Or(why, err.Error()))
	}
	return nil
}

// objects reads the trip's repository.
type objects struct {
	questions io.Writer
	answers   *bufio.Reader
}

func (t *trip) reading(ctx context.Context, use func(objects) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	cmd, err := t.offline(ctx, "cat-file", "--batch")
	if err != nil {
		return err
	}
	questions, errIn := cmd.StdinPipe()
	answers, errOut := cmd.StdoutPipe()
	if err := errors.Join(errIn, errOut); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	err = use(objects{questions, bufio.NewReader(answers)})
	cancel()
	_ = cmd.Wait() // It only reads.
	return err
}

// start returns an object's type, which is "missing" for none, and at most limit bytes of it.
func (o objects) start(id string, limit int64) (kind, content string, err error) {
	if _, err := fmt.Fprintln(o.questions, id); err != nil {
		return "", "", err
	}
	header, err := o.answers.ReadString('\n')
	var size int64
	if n, _ := fmt.Sscan(header, &id, &kind, &size); err != nil || n < 3 {
		return kind, "", err
	}
	kept := make([]byte, min(size, limit))
	if _, err := io.ReadFull(o.answers, kept); err != nil {
		return "", "", err
	}
	_, err = io.CopyN(io.Discard, o.answers, size-int64(len(kept))+1)
	return kind, string(kept), err
}

// load reads the commits that the starts reach, as far as the pack has them.
func (g *graph) load(o objects, starts []string) error {
	const headerLine = len("parent \n") + 64
	for len(starts) > 0 {
		id := starts[len(starts)-1]
		starts = starts[:len(starts)-1]
		if _, loaded := g.parents[id]; loaded {
			continue
		}
		kind, content, err := o.start(id, int64((maxParents+2)*headerLine))
		if err != nil {
			return err
		} else if kind != "commit" {
			continue
		}
		var parents []string
		// Git takes only the lines that follow the tree's.
		for _, line := range strings.Split(content, "\n")[1:] {
			parent, ok := strings.CutPrefix(line, "parent ")
			if !ok {
				break
			}
			if !history.IsID(parent) || len(parents) == maxParents {
				return refuse(rulePack, "commit %.12s is malformed, or has over %d parents", id, maxParents)
			}
			parents = append(parents, strings.Clone(parent))
		}
		g.parents[id], starts = parents, append(starts, parents...)
		if len(g.parents)+len(starts) > maxCommits {
			return refuse(rulePack, "the pack has over %d commits", maxCommits)
		}
	}
	return nil
}

// walk returns the starts and their ancestors. It goes no further from a commit for which stop is true.
func (g *graph) walk(starts []string, stop map[string]bool) map[string]bool {
	reached := map[string]bool{}
	for next := slices.Clone(starts); len(next) > 0; {
		id := next[len(next)-1]
		next = next[:len(next)-1]
		if !reached[id] && !stop[id] {
			next = append(next, g.parents[id]...)
		}
		reached[id] = true
	}
	return reached
}

func (g *graph) reach(starts ...string) map[string]bool { return g.walk(starts, nil) }

// boundary returns the remote's commits that a tip builds on. It fails unless the pack has those, and all between.
func (g *graph) boundary(tip string) (known []string, err error) {
	for _, id := range slices.Sorted(maps.Keys(g.walk([]string{tip}, g.remotes))) {
		if _, present := g.parents[id]; !present && id == tip {
			return nil, refuse(rulePack, "%.12s is not a commit that the pack has", id)
		} else if !present {
			return nil, refuse(rulePack, "it builds on commit %.12s, which is neither in the pack nor on a branch of the remote; fetch, and try again", id)
		}
		if g.remotes[id] {
			known = append(known, id)
		}
	}
	return known, nil
}
